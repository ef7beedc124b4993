//! Where the brokers are.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use arc_swap::ArcSwap;
use futures_util::StreamExt;
use futures_util::future::OptionFuture;
use futures_util::stream::FuturesUnordered;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::metadata_response::MetadataResponseBroker;
use kafka_protocol::messages::{ApiKey, MetadataRequest, MetadataResponse};
use parking_lot::Mutex;
use rustls::ClientConfig;
use tokio::time::timeout;

use super::connection::Connection;
use super::{Security, Socket, is_misconfigured, topic_name};
use crate::wire::addresses::Address;
use crate::wire::api::Upstream;

/// How long one address has to itself before the next is tried beside it.
const HEAD_START: Duration = Duration::from_millis(250);
/// A broker that takes longer over Metadata is passed over for another.
const KEPT_CONNECTION_TIME_MAX: Duration = Duration::from_secs(2);

pub struct Cluster {
    seeds: Vec<Address>,
    pub upstream: Upstream,
    pub security: ArcSwap<Security>,
    /// The brokers that are up. One that has left is forgotten, since its address can go to another cluster.
    brokers: Mutex<BTreeMap<i32, Address>>,
    /// The connection that last gave metadata.
    informant: Mutex<Option<Connection>>,
    /// Idle connections to each broker.
    pub(super) spares: Mutex<HashMap<i32, Vec<Connection>>>,
    describes_producers: AtomicBool,
    turn: AtomicUsize,
}

impl Cluster {
    pub fn new(seeds: Vec<Address>, upstream: Upstream, security: Security) -> Self {
        let security = ArcSwap::from_pointee(security);
        Self {
            seeds,
            upstream,
            security,
            brokers: Mutex::default(),
            informant: Mutex::default(),
            spares: Mutex::default(),
            describes_producers: AtomicBool::new(false),
            turn: AtomicUsize::new(0),
        }
    }

    pub fn note_broker(&self, node: i32, address: Address) {
        self.brokers.lock().insert(node, address);
    }

    pub fn knows(&self, node: i32) -> bool {
        self.brokers.lock().contains_key(&node)
    }

    /// Opens a socket for a client's traffic, to one broker or to any. It has no rights but those of `tls`.
    pub async fn connect(&self, node: Option<i32>, tls: Option<Arc<ClientConfig>>) -> anyhow::Result<Socket> {
        let tls = &tls;
        let connect = |address| async move { Socket::connect(&address, tls.clone()).await };
        match node {
            Some(node) => connect(self.address_of(node)?).await,
            None => self.first_to_answer(connect).await,
        }
    }

    /// Kafka does from 2.8 on.
    pub fn describes_producers(&self) -> bool {
        self.describes_producers.load(Ordering::Relaxed)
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
        let ask = |mut connection: Connection| async move {
            let metadata = connection.call(request).await?;
            ensure!(!metadata.brokers.is_empty(), "the cluster lists no brokers yet");
            Ok((connection, metadata))
        };
        let security = &self.security.load_full();
        let ask_afresh = |address: Address| async move {
            let asked = ask(Connection::open(address.clone(), self.upstream, security).await?).await;
            if asked.is_err() && security.sasl.is_none() {
                Connection::ensure_no_login(address, self.upstream, security).await?;
            }
            asked
        };

        let kept = self.informant.lock().take().filter(Connection::is_usable);
        let (informant, metadata) =
            match OptionFuture::from(kept.map(|kept| timeout(KEPT_CONNECTION_TIME_MAX, ask(kept)))).await {
                Some(Ok(Ok(answer))) => answer,
                _ => self.first_to_answer(ask_afresh).await?,
            };
        self.describes_producers.store(informant.offers(ApiKey::DescribeProducers), Ordering::Relaxed);
        *self.informant.lock() = Some(informant);
        let address = |broker: &MetadataResponseBroker| {
            Ok((broker.node_id.0, Address { host: broker.host.to_string(), port: broker.port.try_into()? }))
        };
        *self.brokers.lock() = metadata.brokers.iter().map(address).collect::<anyhow::Result<_>>()?;
        Ok(metadata)
    }

    /// Fails if the brokers refuse `security` and take what is in force. Any other trouble is not the
    /// change's fault, and must not keep an operator from changing rules.
    pub async fn try_out(&self, security: &Security) -> anyhow::Result<()> {
        let refusal = async |security| {
            let opened = timeout(
                KEPT_CONNECTION_TIME_MAX,
                self.first_to_answer(|address| Connection::open(address, self.upstream, security)),
            )
            .await;
            opened.ok()?.err().filter(is_misconfigured)
        };
        let in_force = self.security.load_full();
        match security.tls.is_some() || security.sasl.is_some() {
            true if let Some(error) = refusal(security).await
                && refusal(&in_force).await.is_none() =>
            {
                Err(error)
            }
            _ => Ok(()),
        }
    }

    /// Opens a connection of the proxy's own.
    pub(super) async fn open(&self, node: i32) -> anyhow::Result<Connection> {
        Connection::open(self.address_of(node)?, self.upstream, &self.security.load_full()).await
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
            match timeout(HEAD_START, running.next()).await {
                Ok(Some(Ok(answer))) => return Ok(answer),
                // That says more than a broker that is down.
                Ok(Some(Err(_))) if is_misconfigured(&failure) => {}
                Ok(Some(Err(error))) => failure = error,
                Ok(None) => return Err(failure),
                Err(_still_waiting) => {}
            }
        }
    }
}
