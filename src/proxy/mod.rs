//! The proxy: one connection to a broker for each connection from a client.

mod check;
mod connection;
mod hangup;
mod inbox;
mod listeners;
mod memory;
mod pending;
mod pipe;
mod replies;
mod requests;
mod topic_names;

use std::sync::Arc;

pub use listeners::{BrokerPort, ListenSettings, listen};
pub use memory::MemoryLimits;

use crate::gate::rules::Rules;
use crate::kafka::Cluster;
use crate::registry::Cache;
use crate::telemetry::Telemetry;

pub struct Settings {
    pub listen: ListenSettings,
    pub rules: Rules,
    pub limits: MemoryLimits,
}

/// What all connections share.
pub struct Proxy {
    rules: Rules,
    cluster: Arc<Cluster>,
    cache: Arc<Cache>,
    telemetry: Arc<Telemetry>,
    listeners: listeners::Listeners,
    memory: memory::Memory,
    topic_names: topic_names::TopicNames,
}

impl Proxy {
    /// Takes the bootstrap port. Clients are served once [`Proxy::start`] has found the brokers.
    pub fn bind(
        settings: Settings,
        cluster: Arc<Cluster>,
        cache: Arc<Cache>,
        telemetry: Arc<Telemetry>,
    ) -> anyhow::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            rules: settings.rules,
            cluster,
            cache,
            telemetry,
            listeners: listeners::Listeners::bind(settings.listen)?,
            memory: memory::Memory::new(settings.limits),
            topic_names: topic_names::TopicNames::default(),
        }))
    }
}
