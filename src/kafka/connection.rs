//! One connection of the proxy's own, with one request at a time.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, ensure};
use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use kafka_protocol::protocol::{Request, VersionRange};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{Socket, check};
use crate::wire::addresses::Address;
use crate::wire::api::Upstream;
use crate::wire::frame::{self, REPLY_START_BYTES, Reply, ReplyStart};

const REPLY_TIME_MAX: Duration = Duration::from_secs(10);
const REPLY_BYTES_MAX: usize = 100 << 20;
/// Later versions of Produce and Fetch name topics by id.
const LAST_VERSION_WITH_NAMES: i16 = 12;

/// After an error, or a call that was cancelled, it must be dropped.
pub struct Connection {
    socket: Socket,
    address: Address,
    upstream: Upstream,
    offered: HashMap<i16, VersionRange>,
    correlation_id: i32,
}

impl Connection {
    pub async fn open(address: Address, upstream: Upstream) -> anyhow::Result<Self> {
        let socket = Socket::connect(&address).await?;
        let mut connection = Self { socket, address, upstream, offered: HashMap::new(), correlation_id: 0 };
        let offer = connection.call_as(&ApiVersionsRequest::default(), 0).await?;
        check(offer.error_code)?;
        let ranges =
            offer.api_keys.iter().map(|api| (api.api_key, VersionRange { min: api.min_version, max: api.max_version }));
        connection.offered = ranges.collect();
        Ok(connection)
    }

    /// Sends a request at the newest version that both sides have.
    pub async fn call<R: Request>(&mut self, request: &R) -> anyhow::Result<R::Response> {
        let key = ApiKey::try_from(R::KEY).expect("every request type has a key");
        let newest = self.upstream.newest_version(key).unwrap_or(0).min(LAST_VERSION_WITH_NAMES);
        let shared = self.offered.get(&R::KEY).map(|offered| offered.intersect(&R::VERSIONS));
        let shared = shared
            .map(|shared| shared.intersect(&VersionRange { min: 0, max: newest }))
            .filter(|shared| !shared.is_empty());
        let version = shared.with_context(|| format!("{} has no usable version of {key:?}", self.address))?.max;
        self.call_as(request, version).await
    }

    async fn call_as<R: Request>(&mut self, request: &R, version: i16) -> anyhow::Result<R::Response> {
        self.correlation_id = self.correlation_id.wrapping_add(1);
        let request = frame::encode_request(request, version, self.correlation_id)?;
        let reply =
            tokio::time::timeout(REPLY_TIME_MAX, self.exchange(&request)).await.unwrap_or_else(|late| Err(late.into()));
        Ok(Reply::decode(&reply.with_context(|| format!("no reply from {}", self.address))?, version)?.body)
    }

    async fn exchange(&mut self, request: &[u8]) -> anyhow::Result<Vec<u8>> {
        let Socket { reader, writer } = &mut self.socket;
        writer.write_all(request).await?;
        let mut reply = vec![0; REPLY_START_BYTES];
        reader
            .read_exact(&mut reply)
            .await
            .context("it closed the connection, as it does where it expects TLS or a login")?;
        let start = ReplyStart::read(&reply)?;
        ensure!(
            start.correlation_id == self.correlation_id && start.frame_bytes <= REPLY_BYTES_MAX,
            "it does not speak plain Kafka"
        );
        reply.resize(start.frame_bytes, 0);
        reader.read_exact(&mut reply[REPLY_START_BYTES..]).await?;
        Ok(reply)
    }
}
