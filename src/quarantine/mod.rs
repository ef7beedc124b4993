//! Where bad records are kept, and the ledger of what was taken out of idempotent producers' streams.

mod entry;
mod ledger;
mod writer;

use std::sync::Arc;

use backon::Retryable;
use dashmap::DashMap;
pub use entry::{Entry, EntryId, Provenance};
use kafka_protocol::ResponseError;
pub use ledger::{Ledger, TOPIC as LEDGER_TOPIC};
pub use writer::Storing;
use writer::Writer;

use crate::gate::ledger::StreamId;
use crate::gate::passage::Position;
use crate::kafka::{Cluster, retry};

pub const REPLAYS_TOPIC: &str = "_schemagate.replays";

pub struct Quarantine {
    cluster: Arc<Cluster>,
    pub ledger: Arc<Ledger>,
    /// One for each quarantine topic, and so at most one for each topic that exists.
    writers: DashMap<Arc<str>, Writer>,
}

impl Quarantine {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { ledger: Ledger::new(cluster.clone()), cluster, writers: DashMap::new() }
    }

    /// Starts writing entries to `topic`, which is created after the pattern of `source` if need be.
    pub fn store(&self, topic: Arc<str>, source: Arc<str>, entries: Vec<Vec<u8>>) -> Storing {
        self.writers
            .entry(topic.clone())
            .or_insert_with(|| Writer::start(self.cluster.clone(), topic, source))
            .store(entries)
    }

    /// Where the broker `node`, or else the leader, stands with a stream.
    pub async fn locate(&self, node: Option<i32>, stream: &StreamId) -> anyhow::Result<Position> {
        // If the leader has moved, the client has to follow it.
        let is_passing = |error: &anyhow::Error| {
            retry::is_passing(error) && !retry::has_code(error, ResponseError::NotLeaderOrFollower)
        };
        (|| self.cluster.locate(node, stream)).retry(retry::briefly()).when(is_passing).await
    }
}
