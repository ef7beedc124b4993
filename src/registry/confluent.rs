//! A registry that speaks Confluent's REST API.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use async_trait::async_trait;
use reqwest::{StatusCode, Url};
use serde::Deserialize;
use serde::de::DeserializeOwned;
use tokio::time::Instant;

use super::{Credentials, Document, Outage, Pace, Reference, Source};
use crate::rate::RateLimit;
use crate::schema::SCHEMA_BYTES_MAX;
use crate::schema::framing::SchemaId;

const REQUEST_TIME_MAX: Duration = Duration::from_secs(5);
/// A schema is escaped inside its reply.
const REPLY_BYTES_MAX: usize = 4 * SCHEMA_BYTES_MAX;
const BURST_SECONDS: u32 = 4;
/// No such subject, version and schema. Any other 404 may come from a wrong URL or a gateway.
const NOT_FOUND_CODES: [u32; 3] = [40401, 40402, 40403];

pub struct Confluent {
    http: reqwest::Client,
    url: Url,
    credentials: Option<Credentials>,
    pace: Pace,
}

impl Confluent {
    pub fn new(url: Url, credentials: Option<Credentials>, requests_per_second: u32) -> anyhow::Result<Self> {
        let http = reqwest::Client::builder()
            .user_agent(concat!("schemagate/", env!("CARGO_PKG_VERSION")))
            .timeout(REQUEST_TIME_MAX)
            .build()?;
        let pace = Pace::new(RateLimit::new(requests_per_second, requests_per_second.saturating_mul(BURST_SECONDS)));
        Ok(Self { http, url, credentials, pace })
    }

    async fn get<T: DeserializeOwned>(&self, path: &[&str], with_deleted: bool) -> Result<Option<T>, Outage> {
        let delay = self.pace.lock().spend(Instant::now());
        if !delay.is_zero() {
            tokio::time::sleep(delay).await;
        }
        self.request(path, with_deleted).await.map_err(|error| Outage(format!("GET /{}: {error:#}", path.join("/"))))
    }

    async fn request<T: DeserializeOwned>(&self, path: &[&str], with_deleted: bool) -> anyhow::Result<Option<T>> {
        let mut url = self.url.clone();
        url.path_segments_mut().ok().context("the URL has no path")?.pop_if_empty().extend(path);
        url.set_query(with_deleted.then_some("deleted=true"));
        let mut request =
            self.http.get(url).header("accept", "application/vnd.schemaregistry.v1+json, application/json");
        if let Some(Credentials { username, password }) = &self.credentials {
            request = request.basic_auth(username, Some(password));
        }
        // The URL can hold a password.
        let mut reply = request.send().await.map_err(reqwest::Error::without_url)?;
        let mut body = Vec::new();
        while let Some(chunk) = reply.chunk().await.map_err(reqwest::Error::without_url)? {
            ensure!(body.len() + chunk.len() <= REPLY_BYTES_MAX, "the reply is over {} MiB", REPLY_BYTES_MAX >> 20);
            body.extend_from_slice(&chunk);
        }
        match reply.status() {
            StatusCode::OK => Ok(Some(serde_json::from_slice(&body).context("the reply is not a schema registry's")?)),
            StatusCode::NOT_FOUND if says_not_found(&body) => Ok(None),
            status => bail!("HTTP {status}"),
        }
    }
}

fn says_not_found(body: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Failure {
        error_code: u32,
    }
    serde_json::from_slice(body).is_ok_and(|failure: Failure| NOT_FOUND_CODES.contains(&failure.error_code))
}

#[async_trait]
impl Source for Confluent {
    async fn schema(&self, id: SchemaId) -> Result<Option<Document>, Outage> {
        self.get(&["schemas", "ids", &id.to_string()], false).await
    }

    async fn versions(&self, id: SchemaId, with_deleted: bool) -> Result<Option<Vec<(Arc<str>, i32)>>, Outage> {
        #[derive(Deserialize)]
        struct Listed {
            subject: Arc<str>,
            version: i32,
        }
        let listed: Option<Vec<Listed>> =
            self.get(&["schemas", "ids", &id.to_string(), "versions"], with_deleted).await?;
        Ok(listed.map(|listed| listed.into_iter().map(|entry| (entry.subject, entry.version)).collect()))
    }

    async fn referenced(&self, reference: &Reference) -> Result<Option<Document>, Outage> {
        self.get(&["subjects", &reference.subject, "versions", &reference.version.to_string()], true).await
    }

    fn pace(&self) -> Option<&Pace> {
        Some(&self.pace)
    }
}
