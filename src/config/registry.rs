//! The `registry` section.

use std::collections::BTreeMap;
use std::sync::Arc;

use reqwest::Url;
use reqwest::header::{HeaderMap, HeaderName, HeaderValue};

use super::file::{self, Kind, List};
use super::resolve::local_address;
use super::scalar::Scalar;
use super::security::{Secrets, at};
use super::{REGISTRY_PORT, Result, given, problem};
use crate::kafka::{Grant, Token, tls};
use crate::registry::outside::{Access, Api, Login, Outside, Release, Trust};
use crate::registry::{Credentials, Settings};

pub const REQUIRED: &str = "it is required; add `registry: { url: URL }` or `registry: { kind: builtin }`";
const GLUE_REGISTRY: &str = "default-registry";

impl file::Registry {
    pub(super) fn resolve(mut self, requests_per_second: u32, secrets: &mut Secrets) -> Result<Settings> {
        let kind = self.kind.as_ref().map_or(Kind::default(), |kind| kind.0);
        let mut settings = self.given_settings().peekable();
        if self.kind.is_none() && settings.peek().is_none() {
            return Ok(Settings::None);
        }
        if let Some((name, kinds)) = settings.find(|(_, kinds)| !kinds.contains(&kind)) {
            let text = format!("it is no setting of `kind: {kind}`; remove it, or set `kind: {}`", kinds[0]);
            return problem(format!("registry.{name}"), text);
        }
        let (api, urls) = match (kind, self.url.take()) {
            (Kind::Builtin, _) => return self.builtin(),
            (Kind::Glue, _) => self.glue()?,
            (Kind::Confluent, Some(List(urls))) if !urls.is_empty() => (Api::Confluent, urls),
            (Kind::Apicurio, Some(List(urls))) if !urls.is_empty() => apicurio(urls)?,
            _ => return problem("registry.url", "it is required; add the registry's URL, or a list of them"),
        };
        let login = match &api {
            Api::Glue { region, .. } => Login::Aws { region: region.clone() },
            _ => self.login(secrets)?,
        };
        let trust = match self.tls {
            Some(_) if urls.iter().any(|url| url.scheme() != "https") => {
                return problem("registry.tls", "it has no effect on a URL that starts with http://; use https://");
            }
            Some(settings) => trust(settings, secrets)?,
            None => Trust::default(),
        };
        let access = Arc::new(at("registry", Access::new(login, trust, headers(self.headers.unwrap_or_default())?))?);
        let is_stored = given(self.cache).unwrap_or(true);
        Ok(Settings::Outside(Outside { api, urls, requests_per_second, is_stored, access }))
    }

    /// Each with the kinds that take it.
    fn given_settings(&self) -> impl Iterator<Item = (&'static str, &'static [Kind])> + use<> {
        use Kind::*;
        let settings: [(_, _, &[Kind]); _] = [
            (self.url.is_some(), "url", &[Confluent, Apicurio]),
            (self.address.is_some(), "address", &[Builtin]),
            (self.region.is_some(), "region", &[Glue]),
            (self.name.is_some(), "name", &[Glue]),
            (self.endpoint.is_some(), "endpoint", &[Glue]),
            (self.username.is_some(), "username", &[Confluent, Apicurio, Builtin]),
            (self.password.is_some(), "password", &[Confluent, Apicurio, Builtin]),
            (self.token.is_some(), "token", &[Confluent, Apicurio]),
            (self.token_file.is_some(), "token_file", &[Confluent, Apicurio]),
            (self.token_url.is_some(), "token_url", &[Confluent, Apicurio]),
            (self.scope.is_some(), "scope", &[Confluent, Apicurio]),
            (self.headers.is_some(), "headers", &[Confluent, Apicurio]),
            (self.tls.is_some(), "tls", &[Confluent, Apicurio, Glue]),
            (self.cache.is_some(), "cache", &[Confluent, Apicurio, Glue]),
        ];
        settings.into_iter().filter_map(|(is_given, name, kinds)| is_given.then_some((name, kinds)))
    }

    fn builtin(mut self) -> Result<Settings> {
        let writer = self.credentials()?;
        match local_address("registry.address", self.address, REGISTRY_PORT)? {
            address if address.ip().is_loopback() || writer.is_some() => Ok(Settings::Builtin { address, writer }),
            _ => problem(
                "registry.address",
                "off loopback, anyone could register schemas; set `registry.username` and `registry.password`",
            ),
        }
    }

    fn glue(&mut self) -> Result<(Api, Vec<Url>)> {
        let is_region = |text: &String| {
            text.contains('-') && text.chars().all(|letter| matches!(letter, 'a'..='z' | '0'..='9' | '-'))
        };
        let Some(region) = given(self.region.take()).filter(is_region) else {
            return problem("registry.region", "Glue needs its region, such as `region: eu-west-1`");
        };
        let domain = if region.starts_with("cn-") { "amazonaws.com.cn" } else { "amazonaws.com" };
        let usual =
            || at("registry.region", Url::parse(&format!("https://glue.{region}.{domain}")).map_err(Into::into));
        let url = given(self.endpoint.take()).map_or_else(usual, Ok)?;
        Ok((Api::Glue { region, name: given(self.name.take()).unwrap_or(GLUE_REGISTRY.into()) }, vec![url]))
    }

    fn login(&mut self, secrets: &mut Secrets) -> Result<Login> {
        let (token_url, scope) = (given(self.token_url.take()), given(self.scope.take()));
        let token = match (self.credentials()?, given(self.token.take()), given(self.token_file.take()), token_url) {
            (.., None) if scope.is_some() => return problem("registry.scope", "it goes with `token_url`"),
            (credentials, None, None, None) => return Ok(credentials.map_or(Login::None, Login::Basic)),
            (Some(Credentials { username: client_id, password: client_secret }), None, None, Some(url)) => {
                let grant = Grant { url, client_id, client_secret, scope, held: None.into() };
                return Ok(Login::Bearer(Token::Granted(Box::new(grant))));
            }
            (None, Some(token), None, None) => token,
            (None, None, Some(file), None) => secrets.read("registry.token_file", &file)?,
            _ => {
                return problem(
                    "registry",
                    "give one login: `username` and `password`, `token`, `token_file`, or `token_url` with the client's id as `username` and its secret as `password`",
                );
            }
        };
        match token.trim() {
            token if token.is_empty() || token.contains(char::is_control) => {
                problem("registry.token", "a token is one line, and not empty")
            }
            token => Ok(Login::Bearer(Token::Given(token.into()))),
        }
    }

    fn credentials(&mut self) -> Result<Option<Credentials>> {
        match (given(self.username.take()), given(self.password.take())) {
            (Some(username), Some(password)) if !password.is_empty() => Ok(Some(Credentials { username, password })),
            (None, None) => Ok(None),
            _ => problem("registry.password", "`username` and a `password` that is not empty go together"),
        }
    }
}

/// A URL that names no API gets v2, which 2.x and 3.x both serve.
fn apicurio(mut urls: Vec<Url>) -> Result<(Api, Vec<Url>)> {
    let mut releases = Vec::new();
    for url in &mut urls {
        let path = url.path().trim_end_matches('/').to_owned();
        if path.contains("/apis/ccompat") {
            return problem("registry.url", "that is Apicurio's Confluent API; set `kind: confluent`");
        }
        if !path.ends_with("/v2") && !path.ends_with("/v3") {
            url.set_path(&format!("{}/apis/registry/v2", path.trim_end_matches("/apis/registry")));
        }
        releases.push(if path.ends_with("/v3") { Release::V3 } else { Release::V2 });
    }
    releases.dedup();
    let [release] = releases[..] else { return problem("registry.url", "all must end in /v2, or all in /v3") };
    Ok((Api::Apicurio(release), urls))
}

fn trust(settings: file::RegistryTls, secrets: &mut Secrets) -> Result<Trust> {
    let identity = match (&settings.cert, &settings.key) {
        (Some(cert), Some(key)) => Some(secrets.identity("registry.tls", cert, key)?),
        (None, None) => None,
        _ => return problem("registry.tls", "`cert` and `key` go together"),
    };
    let authority = given(settings.ca).map(|file| secrets.read("registry.tls.ca", &file)).transpose()?;
    let authorities = at("registry.tls.ca", tls::authorities(authority.as_deref()))?;
    Ok(Trust { tls: Some(at("registry.tls", tls::client(authorities, identity))?), authority })
}

fn headers(written: BTreeMap<Scalar<String>, Scalar<String>>) -> Result<HeaderMap> {
    let header = |(Scalar(name), Scalar(value)): (Scalar<String>, Scalar<String>)| match (
        HeaderName::try_from(&name),
        HeaderValue::try_from(value),
    ) {
        (Ok(name), Ok(value)) => Ok((name, value)),
        _ => problem("registry.headers", "a name or a value has characters that HTTP does not allow"),
    };
    written.into_iter().map(header).collect()
}
