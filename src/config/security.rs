//! The settings for TLS and for logins, with the files that they name.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use rustls::{RootCertStore, ServerConfig};

use super::scalar::Scalar;
use super::{Files, Optional, Result, file, given, problem};
use crate::kafka::tls::{self, BrokerTls, Identity};
use crate::kafka::{Grant, Sasl, Security, Token};
use crate::wire::sasl::Mechanism;

pub struct Secrets<'a> {
    pub files: &'a mut Files,
    /// Each certificate's setting, and when it expires.
    pub certificates: Vec<(String, Duration)>,
}

pub fn at<T>(path: &str, result: anyhow::Result<T>) -> Result<T> {
    result.or_else(|error| problem(path, format!("{error:#}")))
}

impl Secrets<'_> {
    pub fn listener(&mut self, settings: &file::ListenTls) -> Result<Arc<ServerConfig>> {
        let identity = self.identity("listen.tls", &settings.cert, &settings.key)?;
        let client_ca =
            settings.client_ca.is_some().then(|| self.authorities("listen.tls.client_ca", &settings.client_ca));
        at("listen.tls", tls::server(identity, client_ca.transpose()?))
    }

    /// `asks_for_certificates` is whether the proxy asks its own clients for them.
    pub fn brokers(&mut self, kafka: file::Kafka, asks_for_certificates: bool) -> Result<Security> {
        let sasl = kafka.account.sasl.map(|sasl| self.sasl(sasl)).transpose()?;
        let Some(settings) = kafka.tls else {
            if kafka.account.tls.is_some() || !kafka.identities.is_empty() {
                return problem("kafka.tls", "certificates for the brokers need it; add `tls: { ca: FILE }`");
            }
            return Ok(Security { tls: None, sasl });
        };
        if !kafka.identities.is_empty() && !asks_for_certificates {
            return problem("kafka.identities", "clients show no certificate to map; add `listen.tls.client_ca`");
        }
        let authorities = self.authorities("kafka.tls.ca", &settings.ca)?;
        let connector = |path: &str, identity| at(path, tls::client(authorities.clone(), identity));

        let account =
            kafka.account.tls.map(|own| self.identity("kafka.account.tls", &own.cert, &own.key)).transpose()?;
        let mut identities = HashMap::new();
        for (index, mapping) in kafka.identities.iter().enumerate() {
            let path = format!("kafka.identities[{index}]");
            let identity = self.identity(&path, &mapping.cert, &mapping.key)?;
            if account.as_ref().is_some_and(|account| account.about.subject == identity.about.subject) {
                return problem(path, "that is the identity of `kafka.account`, which no client may borrow");
            }
            if identities.insert(tidy_subject(&mapping.client.0), connector(&path, Some(identity))?).is_some() {
                return problem(path, "this client is mapped twice; remove one");
            }
        }
        let account = account.map(|account| connector("kafka.account.tls", Some(account))).transpose()?;
        Ok(Security { tls: Some(BrokerTls { anonymous: connector("kafka.tls", None)?, account, identities }), sasl })
    }

    fn sasl(&mut self, sasl: file::Sasl) -> Result<Sasl> {
        const PATH: &str = "kafka.account.sasl";
        let extensions = sasl.extensions.into_iter().map(|(Scalar(key), Scalar(value))| (key, value)).collect();
        let token = match (
            sasl.mechanism.0,
            given(sasl.username).zip(given(sasl.password)),
            given(sasl.token_file),
            given(sasl.token_url),
        ) {
            (Mechanism::OAuthBearer, None, Some(file), None) => Token::Given(self.read(PATH, &file)?.trim().into()),
            (Mechanism::OAuthBearer, Some((client_id, client_secret)), None, Some(url)) => {
                Token::Granted(Box::new(Grant {
                    url,
                    client_id,
                    client_secret,
                    scope: given(sasl.scope),
                    held: None.into(),
                }))
            }
            (Mechanism::OAuthBearer, ..) => {
                return problem(
                    PATH,
                    "give `token_file`, or else `token_url` with the client's id as `username` and its secret as `password`",
                );
            }
            (mechanism, Some((username, password)), None, None) => {
                return Ok(Sasl::Password { mechanism, username, password });
            }
            _ => return problem(PATH, "this mechanism takes `username` and `password`"),
        };
        Ok(Sasl::Bearer { token, extensions })
    }

    pub fn identity(
        &mut self,
        path: &str,
        Scalar(cert): &Scalar<String>,
        Scalar(key): &Scalar<String>,
    ) -> Result<Identity> {
        let (cert, key) = (self.read(&format!("{path}.cert"), cert)?, self.read(&format!("{path}.key"), key)?);
        let identity = at(path, Identity::from_pem(&cert, &key))?;
        self.certificates.push((path.into(), identity.about.expires));
        Ok(identity)
    }

    fn authorities(&mut self, path: &str, file: &Optional<String>) -> Result<Arc<RootCertStore>> {
        let pem = file.as_ref().map(|Scalar(file)| self.read(path, file)).transpose()?;
        at(path, tls::authorities(pem.as_deref()))
    }

    pub fn read(&mut self, path: &str, file: &str) -> Result<String> {
        if file.contains("-----BEGIN") {
            return problem(path, "it takes the name of a file, not its content");
        }
        self.files.read(file).or_else(|error| problem(path, error))
    }
}

/// A certificate's subject or a login name as the proxy sees it, from how tools and ACLs spell it:
/// `User:CN=billing, O=Acme` is `CN=billing,O=Acme`.
pub fn tidy_subject(text: &str) -> String {
    let pieces = text.strip_prefix("User:").unwrap_or(text).split_inclusive(',');
    let tidy = pieces.scan(false, |follows_escape, piece| {
        let is_inside_value = std::mem::replace(follows_escape, piece.ends_with("\\,"));
        Some(if is_inside_value { piece.into() } else { piece.trim_start().replacen(" = ", "=", 1) })
    });
    tidy.collect()
}
