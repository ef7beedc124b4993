//! A port for bootstrapping and one for each broker, and the addresses that clients are given.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use backon::{ExponentialBuilder, Retryable};
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::{Proxy, connection};
use crate::wire::addresses::{Address, AddressBook};

/// Clients' own Metadata replies show changes sooner.
const LOOK_EVERY: Duration = Duration::from_secs(30);
const LOOK_AT_MOST_EVERY: Duration = Duration::from_secs(1);
const BACKLOG: u32 = 4096;
/// Accepting fails when file descriptors run out, and would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

#[derive(Debug, Clone)]
pub struct ListenSettings {
    /// Broker N is served on this port + 1 + N.
    pub address: SocketAddr,
    /// The host that clients are given.
    pub advertise: String,
    pub brokers: BTreeMap<i32, BrokerPort>,
}

#[derive(Debug, Clone, Default)]
pub struct BrokerPort {
    pub port: Option<u16>,
    pub advertise: Option<Address>,
}

pub struct Listeners {
    settings: ListenSettings,
    /// Until it is served.
    bootstrap: Mutex<Option<TcpListener>>,
    /// Each broker's address for clients, or why it has no port.
    brokers: Mutex<BTreeMap<i32, Result<Address, String>>>,
    doubt: Notify,
}

impl Listeners {
    pub fn bind(mut settings: ListenSettings) -> anyhow::Result<Self> {
        let bootstrap = listen(settings.address)?;
        settings.address = bootstrap.local_addr()?;
        Ok(Self { settings, bootstrap: Mutex::new(Some(bootstrap)), brokers: Mutex::default(), doubt: Notify::new() })
    }

    /// Has the brokers' addresses checked soon.
    pub fn look_again(&self) {
        self.doubt.notify_one();
    }

    fn bind_broker(&self, node: i32) -> anyhow::Result<(TcpListener, Address)> {
        let ListenSettings { address, advertise: host, brokers } = &self.settings;
        let BrokerPort { port, advertise } = brokers.get(&node).cloned().unwrap_or_default();
        let counted = || u16::try_from(node).ok()?.checked_add(address.port())?.checked_add(1);
        let port =
            port.or_else(counted).with_context(|| format!("port {} + 1 + {node} does not exist", address.port()))?;
        Ok((
            listen(SocketAddr::new(address.ip(), port))?,
            advertise.unwrap_or_else(|| Address { host: host.clone(), port }),
        ))
    }
}

impl Proxy {
    /// What clients put in `bootstrap.servers`.
    pub fn bootstrap_address(&self) -> Address {
        Address { host: self.listeners.settings.advertise.clone(), port: self.listeners.settings.address.port() }
    }

    /// Why not every broker is served, if that is so.
    pub fn unserved(&self) -> Option<String> {
        self.listeners.brokers.lock().values().find_map(|served| served.as_ref().err().cloned())
    }

    /// Waits for the cluster, and starts serving every broker of it.
    pub async fn start(self: &Arc<Self>) -> anyhow::Result<()> {
        let backoff =
            ExponentialBuilder::new().with_min_delay(Duration::from_millis(250)).with_max_delay(Duration::from_secs(5));
        let report = |error: &anyhow::Error, _| tracing::warn!(error = format!("{error:#}"), "no broker answers yet");
        let nodes = (|| self.cluster.discover()).retry(backoff.without_max_times()).notify(report).await?;
        for node in nodes {
            self.serve_broker(node).map_err(|problem| anyhow!(problem))?;
        }
        // Only now, so that a proxy that is its own seed by mistake does not connect to itself for ever.
        let bootstrap = self.listeners.bootstrap.lock().take().context("the proxy was started twice")?;
        tokio::spawn(self.clone().accept(bootstrap, None));
        Ok(())
    }

    /// Follows brokers that join or move. It never returns.
    pub async fn follow_brokers(self: &Arc<Self>) {
        loop {
            sleep(LOOK_AT_MOST_EVERY).await;
            _ = timeout(LOOK_EVERY, self.listeners.doubt.notified()).await;
            match self.cluster.discover().await {
                Ok(nodes) => {
                    // A broker that had no port and has left is no longer a problem.
                    self.listeners.brokers.lock().retain(|node, served| served.is_ok() || nodes.contains(node));
                    nodes.into_iter().for_each(|node| _ = self.serve_broker(node));
                }
                Err(error) => tracing::warn!(error = format!("{error:#}"), "no broker answers"),
            }
        }
    }

    fn serve_broker(self: &Arc<Self>, node: i32) -> Result<Address, String> {
        let mut brokers = self.listeners.brokers.lock();
        if let Some(Ok(advertised)) = brokers.get(&node) {
            return Ok(advertised.clone());
        }
        let served = match self.listeners.bind_broker(node) {
            Ok((listener, advertised)) => {
                tracing::info!(node, advertised = %advertised, "serving a broker");
                tokio::spawn(self.clone().accept(listener, Some(node)));
                Ok(advertised)
            }
            Err(error) => Err(format!(
                "broker {node} has no port: {error:#}. Give it one, as in `listen.brokers: {{ {node}: {{ port: 19100 }} }}`"
            )),
        };
        if let (None, Err(problem)) = (brokers.insert(node, served.clone()), &served) {
            tracing::error!(node, problem, "cannot serve a broker");
        }
        served
    }

    async fn accept(self: Arc<Self>, listener: TcpListener, node: Option<i32>) {
        loop {
            match listener.accept().await {
                Ok((stream, peer)) => _ = tokio::spawn(connection::serve(self.clone(), stream, peer, node)),
                Err(error) => {
                    self.telemetry.note_hangup(self.listeners.settings.address, "accept_failed", &error);
                    sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }
}

impl AddressBook for Arc<Proxy> {
    /// The port listens before any client hears of it. A broker that cannot have one is given the
    /// bootstrap address, because its own would lead past the checks.
    fn substitute(&self, node: i32, actual: Address) -> Address {
        self.cluster.note_broker(node, actual);
        self.serve_broker(node).unwrap_or_else(|_| self.bootstrap_address())
    }
}

pub fn listen(address: SocketAddr) -> anyhow::Result<TcpListener> {
    let bind = || {
        let socket = if address.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
        socket.set_reuseaddr(true)?;
        socket.bind(address)?;
        socket.listen(BACKLOG)
    };
    bind().with_context(|| format!("cannot listen on {address}"))
}
