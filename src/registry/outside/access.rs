//! Whom the proxy trusts to be the registry, and how it logs in there.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use reqwest::header::HeaderMap;
use reqwest::{Certificate, Client, ClientBuilder, Request, RequestBuilder};
use rustls::ClientConfig;

use super::aws::Signer;
use crate::kafka::{Grant, Token};
use crate::registry::Credentials;

const REQUEST_TIME_MAX: Duration = Duration::from_secs(5);
/// Short enough to leave time for another URL while a record waits.
const CONNECT_TIME_MAX: Duration = Duration::from_secs(2);

pub struct Access {
    pub(super) client: Client,
    proof: Proof,
}

pub enum Login {
    None,
    Basic(Credentials),
    Bearer(Token),
    /// With the credentials that AWS's tools would find.
    Aws {
        region: String,
    },
}

#[derive(Default)]
pub struct Trust {
    /// In place of the system's authorities and no certificate.
    pub tls: Option<Arc<ClientConfig>>,
    /// The private authority in `tls`, as PEM. It may vouch for the token server too.
    pub authority: Option<String>,
}

enum Proof {
    None,
    Basic(Credentials),
    Given(String),
    /// With the client that asks for it.
    Granted(Box<Grant>, Client),
    Signed(Box<Signer>),
}

impl Access {
    pub fn new(login: Login, trust: Trust, headers: HeaderMap) -> anyhow::Result<Self> {
        let proof = match login {
            Login::None => Proof::None,
            Login::Basic(credentials) => Proof::Basic(credentials),
            Login::Bearer(Token::Given(token)) => Proof::Given(token),
            Login::Bearer(Token::Granted(grant)) => {
                let authorities = Certificate::from_pem_bundle(trust.authority.unwrap_or_default().as_bytes())?;
                Proof::Granted(grant, builder().tls_certs_merge(authorities).build()?)
            }
            Login::Aws { region } => Proof::Signed(Box::new(Signer::new(&region, builder().build()?))),
        };
        let client = match trust.tls {
            Some(tls) => builder().tls_backend_preconfigured(Arc::unwrap_or_clone(tls)),
            None => builder(),
        };
        Ok(Self { client: client.default_headers(headers).build()?, proof })
    }

    pub(super) async fn authorize(&self, request: RequestBuilder) -> anyhow::Result<Request> {
        let request = match &self.proof {
            Proof::None | Proof::Signed(_) => request,
            Proof::Basic(Credentials { username, password }) => request.basic_auth(username, Some(password)),
            Proof::Given(token) => request.bearer_auth(token),
            Proof::Granted(grant, client) => request
                .bearer_auth(grant.token_from(client).await.context("cannot get a token from registry.token_url")?),
        };
        let mut request = request.build().map_err(reqwest::Error::without_url)?;
        if let Proof::Signed(signer) = &self.proof {
            signer.sign(&mut request).await.context("cannot sign the request with AWS credentials")?;
        }
        Ok(request)
    }

    /// Drops a token that the registry refused. Returns whether there will be another.
    pub(super) async fn forget_token(&self) -> bool {
        let Proof::Granted(grant, _) = &self.proof else { return false };
        grant.held.lock().await.take();
        true
    }
}

fn builder() -> ClientBuilder {
    Client::builder()
        .user_agent(concat!("schemagate/", env!("CARGO_PKG_VERSION")))
        .timeout(REQUEST_TIME_MAX)
        .connect_timeout(CONNECT_TIME_MAX)
}
