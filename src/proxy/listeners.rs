//! A port for bootstrapping and one for each broker, and the addresses that clients are given.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow};
use backon::Retryable;
use parking_lot::Mutex;
use tokio::net::{TcpListener, TcpSocket};
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use super::hangup::Hangup;
use super::{ListenSettings, Proxy, connection};
use crate::kafka::{is_misconfigured, retry};
use crate::telemetry::Peer;
use crate::wire::addresses::{Address, AddressBook};

/// A client can hear of a new broker from another replica, and then expects this one to serve it.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const NEW_BROKER_AWAITED_FOR: Duration = Duration::from_millis(1500);
const BACKLOG: u32 = 4096;
/// Accepting fails when file descriptors run out, and would fail again at once.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub struct Listeners {
    pub settings: ListenSettings,
    /// Until it is served.
    bootstrap: Mutex<Option<TcpListener>>,
    /// Each broker's address for clients, or why it has no port.
    brokers: Mutex<BTreeMap<i32, Result<Address, String>>>,
    looked: Notify,
}

impl Listeners {
    pub fn bind(mut settings: ListenSettings) -> anyhow::Result<Self> {
        let bootstrap = listen(settings.address)?;
        settings.address = bootstrap.local_addr()?;
        Ok(Self { settings, bootstrap: Mutex::new(Some(bootstrap)), brokers: Mutex::default(), looked: Notify::new() })
    }

    fn bind_broker(&self, node: i32) -> anyhow::Result<(Option<TcpListener>, Address)> {
        let (port, advertised) = self.settings.route(node).map_err(anyhow::Error::msg)?;
        Ok((port.map(|port| listen(SocketAddr::new(self.settings.address.ip(), port))).transpose()?, advertised))
    }
}

impl Proxy {
    /// What clients put in `bootstrap.servers`.
    pub fn bootstrap_address(&self) -> Address {
        Address { host: self.listeners.settings.advertise.clone(), port: self.listeners.settings.address.port() }
    }

    /// Waits for the cluster.
    pub async fn find_brokers(&self) -> anyhow::Result<Vec<i32>> {
        let backoff = retry::backoff(Duration::from_secs(5)).with_min_delay(Duration::from_millis(250));
        let report = |error: &anyhow::Error, _| tracing::warn!(error = format!("{error:#}"), "no broker answers yet");
        (|| self.cluster.discover()).retry(backoff).when(|error| !is_misconfigured(error)).notify(report).await
    }

    /// Starts serving clients.
    pub fn start(self: &Arc<Self>, nodes: Vec<i32>) -> anyhow::Result<()> {
        for node in nodes.into_iter().chain(self.listeners.settings.brokers.keys().copied()) {
            self.serve_broker(node).map_err(|problem| anyhow!(problem))?;
        }
        // Only now, so that a proxy that is its own seed by mistake does not connect to itself for ever.
        let bootstrap = self.listeners.bootstrap.lock().take().context("the proxy was started twice")?;
        tokio::spawn(self.clone().accept(bootstrap, None));
        Ok(())
    }

    /// Follows brokers that join or move. It never returns.
    pub async fn follow_brokers(self: &Arc<Self>) {
        let mut was_answered = true;
        loop {
            sleep(if was_answered { LOOK_EVERY } else { 3 * LOOK_EVERY }).await;
            let discovered = self.cluster.discover().await;
            match (&discovered, std::mem::replace(&mut was_answered, discovered.is_ok())) {
                (Err(error), true) => tracing::warn!(error = format!("{error:#}"), "no broker answers"),
                (Ok(_), false) => tracing::info!("a broker answers again"),
                _ => {}
            }
            if let Ok(nodes) = discovered {
                // A broker that had no port and has left is no longer a problem.
                self.listeners.brokers.lock().retain(|node, served| served.is_ok() || nodes.contains(node));
                nodes.into_iter().for_each(|node| _ = self.serve_broker(node));
                let unserved = self.listeners.brokers.lock().values().filter(|served| served.is_err()).count();
                self.telemetry.metrics.unserved_brokers.set(unserved as i64);
                self.listeners.looked.notify_waiters();
            }
        }
    }

    /// Waits a moment for a broker that may only just have joined.
    pub(super) async fn await_broker(&self, node: i32) -> Result<(), Hangup> {
        let is_known = async {
            while !self.cluster.knows(node) {
                self.listeners.looked.notified().await;
            }
        };
        timeout(NEW_BROKER_AWAITED_FOR, is_known)
            .await
            .map_err(|_| Hangup::BrokerUnreachable(anyhow!("the cluster has no broker {node} that is up")))
    }

    fn serve_broker(self: &Arc<Self>, node: i32) -> Result<Address, String> {
        let mut brokers = self.listeners.brokers.lock();
        if let Some(Ok(advertised)) = brokers.get(&node) {
            return Ok(advertised.clone());
        }
        let served = match self.listeners.bind_broker(node) {
            Ok((listener, advertised)) => {
                tracing::info!(node, advertised = %advertised, "serving a broker");
                if let Some(listener) = listener {
                    tokio::spawn(self.clone().accept(listener, Some(node)));
                }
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
        while let Some(accepted) = self.stopping.run_until_cancelled(listener.accept()).await {
            match accepted {
                Ok((_, address)) if self.connections.len() >= self.limits.count => {
                    let hangup = &Hangup::TooManyConnections(self.limits.count);
                    self.telemetry.note_hangup(Peer { address, principal: None }, hangup.into(), hangup);
                }
                Ok((stream, peer)) => _ = self.connections.spawn(connection::serve(self.clone(), stream, peer, node)),
                Err(error) => {
                    self.telemetry.note_hangup(
                        Peer { address: self.listeners.settings.address, principal: None },
                        "accept_failed",
                        &error,
                    );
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
