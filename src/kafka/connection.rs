//! One connection of the proxy's own, with one request at a time.

use std::collections::HashMap;
use std::time::Duration;

use anyhow::{Context, ensure};
use futures_util::FutureExt;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::{
    ApiKey, ApiVersionsRequest, BrokerId, ListOffsetsRequest, SaslAuthenticateRequest, SaslHandshakeRequest,
};
use kafka_protocol::protocol::{Request, VersionRange};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::Instant;

use super::account::{Sasl, Security};
use super::{Edge, Misconfigured, NO_ANSWER, Socket, check, topic_name};
use crate::wire::addresses::Address;
use crate::wire::api::Upstream;
use crate::wire::frame::{self, REPLY_START_BYTES, Reply, ReplyStart};

const REPLY_TIME_MAX: Duration = Duration::from_secs(10);
const REPLY_BYTES_MAX: usize = 100 << 20;
/// Later versions of Produce and Fetch name topics by id.
const LAST_VERSION_WITH_NAMES: i16 = 12;
const TLS_ALERT: [u8; 2] = [0x15, 0x03];
/// SCRAM takes two.
const LOGIN_STEPS_MAX: usize = 3;

/// After an error, or a call that was cancelled, it must be dropped.
pub struct Connection {
    socket: Socket,
    address: Address,
    upstream: Upstream,
    offered: HashMap<i16, VersionRange>,
    correlation_id: i32,
    /// Well before the broker ends the login's session.
    use_until: Option<Instant>,
}

impl Connection {
    pub async fn open(address: Address, upstream: Upstream, security: &Security) -> anyhow::Result<Self> {
        let mut connection = Self::greet(address, upstream, security).await?;
        if let Some(sasl) = &security.sasl {
            // Its HTTP client for tokens would make every caller's future large, and too deep for the compiler.
            connection.log_in(sasl).boxed().await?;
        }
        Ok(connection)
    }

    /// Fails if a broker would not serve without a login, which it shows only by hanging up.
    pub async fn ensure_no_login(
        address: Address,
        upstream: Upstream,
        security: &Security,
    ) -> Result<(), Misconfigured> {
        let ask =
            async { Self::greet(address, upstream, security).await?.call(&SaslHandshakeRequest::default()).await };
        match ask.await {
            Ok(reply) if check(reply.error_code) == Err(ResponseError::UnsupportedSaslMechanism) => {
                Err(Misconfigured(format!(
                    "the brokers ask for a login; add `kafka.account.sasl` with one of their mechanisms: {:?}",
                    reply.mechanisms
                )))
            }
            _ => Ok(()),
        }
    }

    pub fn offers(&self, key: ApiKey) -> bool {
        self.offered.contains_key(&(key as i16))
    }

    pub async fn offset(&mut self, topic: &str, partition: i32, edge: Edge) -> anyhow::Result<i64> {
        let partition = ListOffsetsPartition::default().with_partition_index(partition).with_timestamp(edge as i64);
        let topic = ListOffsetsTopic::default().with_name(topic_name(topic)).with_partitions(vec![partition]);
        let reply =
            self.call(&ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic])).await?;
        let partition = reply.topics.iter().flat_map(|topic| &topic.partitions).next().context(NO_ANSWER)?;
        check(partition.error_code)?;
        Ok(partition.offset)
    }

    pub fn is_usable(&self) -> bool {
        self.use_until.is_none_or(|until| Instant::now() < until)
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

    async fn greet(address: Address, upstream: Upstream, security: &Security) -> anyhow::Result<Self> {
        let socket = Socket::connect(&address, security.own_tls()).await?;
        let mut connection =
            Self { socket, address, upstream, offered: HashMap::new(), correlation_id: 0, use_until: None };
        let offer = connection.call_as(&ApiVersionsRequest::default(), 0).await?;
        check(offer.error_code)?;
        let ranges =
            offer.api_keys.iter().map(|api| (api.api_key, VersionRange { min: api.min_version, max: api.max_version }));
        connection.offered = ranges.collect();
        Ok(connection)
    }

    async fn log_in(&mut self, sasl: &Sasl) -> anyhow::Result<()> {
        let refusal = |why: &str| Misconfigured(format!("the broker refused `kafka.account.sasl`: {why}"));
        let (started, (mechanism, mut dialogue)) = (Instant::now(), sasl.start().await?);
        let agreed = self.call(&SaslHandshakeRequest::default().with_mechanism(<&str>::from(mechanism).into())).await?;
        match check(agreed.error_code) {
            Ok(()) => {}
            Err(ResponseError::IllegalSaslState) => Err(refusal("this listener has no SASL"))?,
            Err(_) => Err(refusal(&format!("its mechanisms are {:?}", agreed.mechanisms)))?,
        }
        let mut token = dialogue.step(None)?;
        for _ in 0..LOGIN_STEPS_MAX {
            let reply = self.call(&SaslAuthenticateRequest::default().with_auth_bytes(token.into())).await?;
            ensure!(reply.error_code == 0, refusal(reply.error_message.as_deref().unwrap_or("it gave no reason")));
            token = dialogue.step(Some(&reply.auth_bytes))?;
            if mechanism.is_complete(&reply.auth_bytes) {
                let lifetime = u64::try_from(reply.session_lifetime_ms).ok().filter(|&lifetime| lifetime > 0);
                self.use_until = lifetime.and_then(|lifetime| started.checked_add(Duration::from_millis(lifetime / 2)));
                return Ok(());
            }
        }
        Err(refusal("the login does not end").into())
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
        writer.flush().await?;
        let mut reply = vec![0; REPLY_START_BYTES];
        let read = reader.read_exact(&mut reply).await;
        ensure!(!reply.starts_with(&TLS_ALERT), Misconfigured("it expects TLS; add `kafka.tls`".into()));
        if let Some(rustls::Error::AlertReceived(alert)) =
            read.as_ref().err().and_then(|error| error.get_ref()?.downcast_ref())
        {
            Err(Misconfigured(format!(
                "it ended TLS with {alert:?}; if it asks for certificates, add `kafka.account.tls` with one that it trusts"
            )))?;
        }
        read?;
        let start = ReplyStart::read(&reply)?;
        ensure!(
            start.correlation_id == self.correlation_id && start.frame_bytes <= REPLY_BYTES_MAX,
            "it does not speak Kafka"
        );
        reply.resize(start.frame_bytes, 0);
        reader.read_exact(&mut reply[REPLY_START_BYTES..]).await?;
        Ok(reply)
    }
}
