//! Requests to a registry: at its pace, with its login, to whichever of its servers answers.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::{Duration, SystemTime};

use anyhow::{Context, anyhow, ensure};
use arc_swap::ArcSwap;
use axum_extra::headers::{Date, Header};
use parking_lot::Mutex;
use reqwest::header::{HeaderValue, RETRY_AFTER};
use reqwest::{Client, RequestBuilder, StatusCode, Url};
use serde::de::DeserializeOwned;
use tokio::time::{Instant, sleep};

use super::{Access, Outside};
use crate::rate::RateLimit;
use crate::registry::{Outage, Pace};
use crate::schema::SCHEMA_BYTES_MAX;

/// A schema is escaped inside its reply.
const REPLY_BYTES_MAX: usize = 4 * SCHEMA_BYTES_MAX;
const BURST_SECONDS: u32 = 4;
/// The pause after a 429 that names none, and the least one.
const PAUSE_MIN: Duration = Duration::from_secs(1);
const PAUSE_MAX: Duration = Duration::from_secs(300);
/// A request sits out a pause up to this long, and fails at once during a longer one.
const PAUSE_AWAITED_MAX: Duration = Duration::from_secs(2);

pub struct Http {
    urls: Vec<Url>,
    /// The place in `urls` of the one that answered last.
    preferred: AtomicUsize,
    pub access: ArcSwap<Access>,
    pub pace: Pace,
    paused_until: Mutex<Instant>,
}

pub struct Reply {
    pub status: StatusCode,
    pub body: Vec<u8>,
}

impl Http {
    pub fn new(settings: &Outside) -> Self {
        let rate = settings.requests_per_second;
        Self {
            urls: settings.urls.clone(),
            preferred: 0.into(),
            access: settings.access.clone().into(),
            pace: Pace::new(RateLimit::new(rate, rate.saturating_mul(BURST_SECONDS))),
            paused_until: Instant::now().into(),
        }
    }

    /// The reply to a GET, through `read`. An error names the request.
    pub async fn get<T>(
        &self,
        accept: &str,
        path: &[&str],
        query: &[(&str, &str)],
        read: impl FnOnce(Reply) -> anyhow::Result<T>,
    ) -> Result<T, Outage> {
        let request = |client: &Client, mut url: Url| {
            _ = url.path_segments_mut().map(|mut segments| _ = segments.pop_if_empty().extend(path));
            client.get(url).query(query).header("accept", accept)
        };
        let reply = self.send(request).await;
        reply.and_then(read).map_err(|error| {
            // What a record seems to name as its id can be bytes of its payload.
            let is_id = |segment: &str| segment.parse::<i64>().is_ok() || uuid::Uuid::try_parse(segment).is_ok();
            let route: Vec<_> = path.iter().map(|&segment| if is_id(segment) { "*" } else { segment }).collect();
            Outage(format!("GET /{}: {error:#}", route.join("/").escape_debug()))
        })
    }

    /// It tries once more after a short pause that the registry asks for, and with a new token.
    pub async fn send(&self, request: impl Fn(&Client, Url) -> RequestBuilder) -> anyhow::Result<Reply> {
        let access = self.access.load_full();
        let reply = self.send_to_any(&access, &request).await?;
        match reply.status {
            StatusCode::TOO_MANY_REQUESTS => self.send_to_any(&access, &request).await,
            StatusCode::UNAUTHORIZED if access.forget_token().await => self.send_to_any(&access, &request).await,
            _ => Ok(reply),
        }
    }

    /// Sends nothing for a while, as the registry has asked.
    pub fn pause(&self, asked: Option<Duration>) {
        let mut until = self.paused_until.lock();
        *until = (Instant::now() + asked.unwrap_or_default().clamp(PAUSE_MIN, PAUSE_MAX)).max(*until);
    }

    async fn send_to_any(
        &self,
        access: &Arc<Access>,
        request: &impl Fn(&Client, Url) -> RequestBuilder,
    ) -> anyhow::Result<Reply> {
        self.await_turn().await?;
        let (first, mut failure) = (self.preferred.load(Ordering::Relaxed), anyhow!("it has no URL"));
        for place in (first..self.urls.len()).chain(0..first) {
            let request = access.authorize(request(&access.client, self.urls[place].clone())).await?;
            failure = match self.exchange(&access.client, request).await {
                Ok(reply) if reply.status.is_server_error() => reply.unexpected(),
                Ok(reply) => {
                    self.preferred.store(place, Ordering::Relaxed);
                    return Ok(reply);
                }
                Err(error) => error,
            };
        }
        Err(failure)
    }

    async fn await_turn(&self) -> anyhow::Result<()> {
        let mut delay = self.pause_left()?.max(self.pace.lock().spend(Instant::now()));
        while !delay.is_zero() {
            sleep(delay).await;
            delay = self.pause_left()?;
        }
        Ok(())
    }

    fn pause_left(&self) -> anyhow::Result<Duration> {
        let left = self.paused_until.lock().saturating_duration_since(Instant::now());
        ensure!(left <= PAUSE_AWAITED_MAX, "HTTP 429 asked for a pause, which lasts {} s more", left.as_secs());
        Ok(left)
    }

    async fn exchange(&self, client: &Client, request: reqwest::Request) -> anyhow::Result<Reply> {
        // The URL can hold a password.
        let mut reply = client.execute(request).await.map_err(reqwest::Error::without_url)?;
        if reply.status() == StatusCode::TOO_MANY_REQUESTS {
            self.pause(reply.headers().get(RETRY_AFTER).and_then(retry_after));
        }
        let mut body = Vec::new();
        while let Some(chunk) = reply.chunk().await.map_err(reqwest::Error::without_url)? {
            ensure!(body.len() + chunk.len() <= REPLY_BYTES_MAX, "the reply is over {} MiB", REPLY_BYTES_MAX >> 20);
            body.extend_from_slice(&chunk);
        }
        Ok(Reply { status: reply.status(), body })
    }
}

impl Reply {
    /// The body of a success.
    pub fn json<T: DeserializeOwned>(&self) -> anyhow::Result<T> {
        ensure!(self.status == StatusCode::OK, self.unexpected());
        serde_json::from_slice(&self.body).context("the reply is not a schema registry's")
    }

    /// The body of a failure with this status, if it has that shape.
    pub fn failure<T: DeserializeOwned>(&self, status: StatusCode) -> Option<T> {
        serde_json::from_slice(&self.body).ok().filter(|_| self.status == status)
    }

    pub fn unexpected(&self) -> anyhow::Error {
        anyhow!("HTTP {}", self.status)
    }
}

/// It is in seconds, or a date.
fn retry_after(value: &HeaderValue) -> Option<Duration> {
    let seconds = value.to_str().ok()?.parse().map(Duration::from_secs).ok();
    seconds.or_else(|| {
        SystemTime::from(Date::decode(&mut [value].into_iter()).ok()?).duration_since(SystemTime::now()).ok()
    })
}
