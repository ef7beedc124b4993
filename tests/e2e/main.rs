//! The built binary in front of a real three-broker Kafka cluster.

#[path = "../lab/mod.rs"]
mod lab;

mod addresses;
mod builtin_registry;
mod clients;
mod commands;
#[cfg(feature = "demo")]
mod demo;
mod disguised_broker;
mod evasion;
mod formats;
mod kills;
mod limits;
mod outside_registry;
mod produce;
mod quarantine;
mod registry_access;
mod reload;
mod replay;
mod restarts;
mod rule_settings;
mod scan;
mod security;
mod validate;

use lab::kafka::{Cluster, KAFKA, Topic};
use lab::orders;
use lab::proxy::Proxy;

const OK: (i16, String) = (0, String::new());
const INVALID_RECORD: i16 = 87;

fn quarantine_everything() -> serde_json::Value {
    serde_json::json!({"topics": [{"match": "*", "action": "quarantine"}]})
}

/// A proxy, and a new topic whose subject holds the order schema.
struct Shop {
    proxy: Proxy,
    topic: Topic,
    id: i32,
}

impl Shop {
    fn open() -> Self {
        Self::behind(Proxy::start(), 1)
    }

    fn quarantining() -> Self {
        Self::behind(Proxy::with(quarantine_everything()), 1)
    }

    fn behind(proxy: Proxy, partitions: i32) -> Self {
        Self::on(&KAFKA, proxy, partitions)
    }

    fn on(cluster: &Cluster, proxy: Proxy, partitions: i32) -> Self {
        let topic = cluster.topic(partitions);
        Self { id: proxy.register(&format!("{}-value", topic.name), orders::SCHEMA), proxy, topic }
    }

    fn good(&self, number: usize) -> Vec<u8> {
        orders::good(self.id, number)
    }

    fn bad(&self) -> Vec<u8> {
        orders::bad(self.id, 0)
    }

    /// The message for [`Shop::bad`].
    fn complaint(&self) -> String {
        format!("invalid_payload: {}-value v1 (id {}): {}", self.topic.name, self.id, orders::COMPLAINT)
    }

    fn stored(&self) -> Vec<Vec<u8>> {
        KAFKA.values(&self.topic)
    }
}
