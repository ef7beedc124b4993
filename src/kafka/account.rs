//! What the proxy logs in with, on its own connections only.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use reqwest::{StatusCode, Url};
use rsasl::prelude::{Mechname, SASLClient, SASLConfig, Session};
use rustls::ClientConfig;
use serde::Deserialize;
use tokio::sync::Mutex;
use tokio::time::Instant;

use super::Misconfigured;
use super::tls::BrokerTls;
use crate::wire::sasl::Mechanism;

const TOKEN_REQUEST_TIME_MAX: Duration = Duration::from_secs(10);

/// How brokers are reached. It is replaced when the config is reloaded.
#[derive(Default)]
pub struct Security {
    pub tls: Option<BrokerTls>,
    /// Where this is set, brokers ask every client for a login too.
    pub sasl: Option<Sasl>,
}

pub enum Sasl {
    Password { mechanism: Mechanism, username: String, password: String },
    Bearer { token: Token, extensions: BTreeMap<String, String> },
}

pub enum Token {
    Given(String),
    /// From an OAuth server, by the client-credentials grant.
    Granted(Box<Grant>),
}

pub struct Grant {
    pub url: Url,
    pub client_id: String,
    pub client_secret: String,
    pub scope: Option<String>,
    /// The last token, and when to get another.
    pub held: Mutex<Option<(String, Instant)>>,
}

/// The client's side of one login.
pub enum Dialogue {
    Password(Box<Session>),
    Bearer(String),
}

impl Security {
    pub(super) fn own_tls(&self) -> Option<Arc<ClientConfig>> {
        self.tls.as_ref().map(|tls| tls.account.as_ref().unwrap_or(&tls.anonymous).clone())
    }
}

impl Sasl {
    pub(super) async fn start(&self) -> anyhow::Result<(Mechanism, Dialogue)> {
        match self {
            Self::Password { mechanism, username, password } => {
                let client = SASLClient::new(SASLConfig::with_credentials(None, username.clone(), password.clone())?);
                let session = client.start_suggested(&[Mechname::parse(<&str>::from(mechanism).as_bytes())?])?;
                Ok((*mechanism, Dialogue::Password(Box::new(session))))
            }
            Self::Bearer { token, extensions } => {
                let token = match token {
                    Token::Given(token) => token.clone(),
                    Token::Granted(grant) => {
                        grant.token().await.context("cannot get a token from kafka.account.sasl.token_url")?
                    }
                };
                let extensions: String = extensions.iter().map(|(key, value)| format!("{key}={value}\x01")).collect();
                Ok((
                    Mechanism::OAuthBearer,
                    Dialogue::Bearer(format!("n,,\x01auth=Bearer {token}\x01{extensions}\x01")),
                ))
            }
        }
    }
}

impl Dialogue {
    /// The answer to the broker's last challenge. With SCRAM's final one, it checks the broker's proof.
    pub(super) fn step(&mut self, challenge: Option<&[u8]>) -> anyhow::Result<Vec<u8>> {
        let mut answer = Vec::new();
        match (self, challenge) {
            (Self::Password(session), None | Some([_, ..])) => _ = session.step(challenge, &mut answer)?,
            (Self::Bearer(first), None) => answer.extend(first.bytes()),
            // Acknowledges a complaint, after which the broker sends its error.
            _ => answer.push(1),
        }
        Ok(answer)
    }
}

impl Grant {
    async fn token(&self) -> anyhow::Result<String> {
        self.token_from(&reqwest::Client::builder().timeout(TOKEN_REQUEST_TIME_MAX).build()?).await
    }

    pub async fn token_from(&self, http: &reqwest::Client) -> anyhow::Result<String> {
        #[derive(Deserialize)]
        struct Granted {
            access_token: String,
            /// Some servers send it as text.
            #[serde(default)]
            expires_in: serde_json::Value,
        }
        let mut held = self.held.lock().await;
        if let Some((token, _)) = held.as_ref().filter(|(_, renew_at)| Instant::now() < *renew_at) {
            return Ok(token.clone());
        }
        let form = [("grant_type", "client_credentials")]
            .into_iter()
            .chain(self.scope.as_deref().map(|scope| ("scope", scope)));
        let request = http.post(self.url.clone());
        let request = request.basic_auth(&self.client_id, Some(&self.client_secret)).form(&form.collect::<Vec<_>>());
        let reply = request.send().await.map_err(reqwest::Error::without_url)?;
        let is_refused = [StatusCode::BAD_REQUEST, StatusCode::UNAUTHORIZED].contains(&reply.status());
        ensure!(
            !is_refused,
            Misconfigured(format!("it refused the id, the secret or the scope with HTTP {}", reply.status()))
        );
        ensure!(reply.status().is_success(), "HTTP {}", reply.status());
        let Granted { access_token, expires_in } =
            reply.json().await.ok().context("the reply holds no `access_token`")?;
        let expires_in: u32 = expires_in.to_string().trim_matches('"').parse().unwrap_or(0);
        *held = Some((access_token.clone(), Instant::now() + Duration::from_secs(expires_in.into()) / 2));
        Ok(access_token)
    }
}
