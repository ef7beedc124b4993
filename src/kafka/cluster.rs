//! Where the brokers are.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use parking_lot::Mutex;

use super::connection::Connection;
use super::{Socket, topic_name};
use crate::wire::addresses::Address;
use crate::wire::api::Upstream;

/// How long one address has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);

pub struct Cluster {
    seeds: Vec<Address>,
    pub upstream: Upstream,
    /// Every broker that was ever seen. One that is down keeps its last address.
    brokers: Mutex<BTreeMap<i32, Address>>,
    turn: AtomicUsize,
}

impl Cluster {
    pub fn new(seeds: Vec<Address>, upstream: Upstream) -> Self {
        Self { seeds, upstream, brokers: Mutex::default(), turn: AtomicUsize::new(0) }
    }

    pub fn note_broker(&self, node: i32, address: Address) {
        self.brokers.lock().insert(node, address);
    }

    /// Opens a socket for a client's traffic, to one broker or to any.
    pub async fn connect(&self, node: Option<i32>) -> anyhow::Result<Socket> {
        match node {
            Some(node) => Socket::connect(&self.address_of(node)?).await,
            None => self.first_to_answer(|address| async move { Socket::connect(&address).await }).await,
        }
    }

    /// Asks which brokers are up.
    pub async fn discover(&self) -> anyhow::Result<Vec<i32>> {
        Ok(self.metadata(None).await?.brokers.iter().map(|broker| broker.node_id.0).collect())
    }

    pub(super) async fn metadata(&self, topic: Option<&str>) -> anyhow::Result<MetadataResponse> {
        let topics = topic.map(|topic| MetadataRequestTopic::default().with_name(Some(topic_name(topic))));
        let request = &MetadataRequest::default()
            .with_topics(Some(topics.into_iter().collect()))
            .with_allow_auto_topic_creation(false);
        let ask = |address| async move {
            let metadata = Connection::open(address, self.upstream).await?.call(request).await?;
            ensure!(!metadata.brokers.is_empty(), "the cluster lists no brokers yet");
            Ok(metadata)
        };
        let metadata = self.first_to_answer(ask).await?;
        for broker in &metadata.brokers {
            self.note_broker(
                broker.node_id.0,
                Address { host: broker.host.to_string(), port: broker.port.try_into()? },
            );
        }
        Ok(metadata)
    }

    /// Opens a connection of the proxy's own.
    pub(super) async fn open(&self, node: i32) -> anyhow::Result<Connection> {
        Connection::open(self.address_of(node)?, self.upstream).await
    }

    fn address_of(&self, node: i32) -> anyhow::Result<Address> {
        self.brokers.lock().get(&node).cloned().with_context(|| format!("broker {node} is not known"))
    }

    /// Tries the known brokers in turn and then the seeds. A silent one costs only [`HEAD_START`].
    async fn first_to_answer<T, F>(&self, attempt: impl Fn(Address) -> F) -> anyhow::Result<T>
    where
        F: Future<Output = anyhow::Result<T>>,
    {
        let mut addresses: Vec<_> = self.brokers.lock().values().cloned().collect();
        let turn = self.turn.fetch_add(1, Ordering::Relaxed).checked_rem(addresses.len());
        addresses.rotate_left(turn.unwrap_or(0));
        let seeds: Vec<_> = self.seeds.iter().filter(|seed| !addresses.contains(seed)).cloned().collect();
        let mut untried = addresses.into_iter().chain(seeds);

        let (mut running, mut failure) = (FuturesUnordered::new(), anyhow!("no broker is configured"));
        loop {
            running.extend(untried.next().map(&attempt));
            match tokio::time::timeout(HEAD_START, running.next()).await {
                Ok(Some(Ok(answer))) => return Ok(answer),
                Ok(Some(Err(error))) => failure = error,
                Ok(None) => return Err(failure),
                Err(_still_waiting) => {}
            }
        }
    }
}
