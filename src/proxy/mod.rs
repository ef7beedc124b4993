//! The proxy: one connection to a broker for each connection from a client.

mod arrival;
mod check;
mod connection;
mod departure;
mod divert;
mod hangup;
mod inbox;
mod listeners;
mod memory;
mod pending;
mod permission;
mod pipe;
mod replies;
mod requests;
mod routes;
mod topic_names;

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwap;
pub use listeners::listen;
pub use memory::MemoryLimits;
pub use routes::{BrokerPort, ListenSettings, Sni};
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;

use crate::gate::rules::Rules;
use crate::kafka::Cluster;
use crate::quarantine::Quarantine;
use crate::registry::Cache;
use crate::telemetry::Telemetry;

/// Kubernetes kills a pod 30 seconds after it asks it to stop.
const DRAIN_TIME_MAX: Duration = Duration::from_secs(20);

/// What stays the same while the proxy runs.
#[derive(Debug, Clone, PartialEq)]
pub struct Settings {
    pub listen: ListenSettings,
    pub memory: MemoryLimits,
    pub connections: ConnectionLimits,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct ConnectionLimits {
    pub count: usize,
    /// For the PROXY header, TLS and the login together.
    pub handshake: Duration,
    pub idle: Duration,
    /// For a frame before the login.
    pub login_frame_bytes: usize,
}

/// What a reload replaces. Rules apply from the next request on, and certificates to new connections.
pub struct Live {
    pub rules: Rules,
    pub tls: Option<Arc<rustls::ServerConfig>>,
}

/// What all connections share.
pub struct Proxy {
    pub live: ArcSwap<Live>,
    limits: ConnectionLimits,
    cluster: Arc<Cluster>,
    cache: Arc<Cache>,
    quarantine: Arc<Quarantine>,
    telemetry: Arc<Telemetry>,
    listeners: listeners::Listeners,
    memory: memory::Memory,
    topic_names: topic_names::TopicNames,
    connections: TaskTracker,
    stopping: CancellationToken,
}

impl Proxy {
    /// Takes the bootstrap port. Clients are served once [`Proxy::start`] has found the brokers.
    pub fn bind(
        settings: Settings,
        live: Live,
        cluster: Arc<Cluster>,
        cache: Arc<Cache>,
        quarantine: Arc<Quarantine>,
        telemetry: Arc<Telemetry>,
    ) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            live: ArcSwap::from_pointee(live),
            limits: ConnectionLimits { count: afford_connections(settings.connections.count)?, ..settings.connections },
            cluster,
            cache,
            quarantine,
            telemetry,
            listeners: listeners::Listeners::bind(settings.listen)?,
            memory: memory::Memory::new(settings.memory),
            topic_names: topic_names::TopicNames::default(),
            connections: TaskTracker::new(),
            stopping: CancellationToken::new(),
        }))
    }

    /// Takes no more connections, and closes each open one between two requests. Returns how many
    /// were still open when the time for that ran out.
    pub async fn drain(&self) -> usize {
        self.stopping.cancel();
        self.connections.close();
        _ = tokio::time::timeout(DRAIN_TIME_MAX, self.connections.wait()).await;
        self.connections.len()
    }
}

/// Raises the limit on open files, which is often 1,024, and returns how many connections fit in it.
fn afford_connections(wanted: usize) -> std::io::Result<usize> {
    const FILES_FOR_THE_REST: u64 = 256;
    let files = rlimit::increase_nofile_limit(2 * wanted as u64 + FILES_FOR_THE_REST)?;
    let affordable = (files.saturating_sub(FILES_FOR_THE_REST) / 2) as usize;
    if affordable < wanted {
        tracing::info!(
            connections = affordable,
            files,
            "the limit on open files allows fewer than `limits.connections`"
        );
    }
    Ok(affordable.min(wanted))
}
