//! The ledger's topic, and a replica's place in it.

use std::sync::Arc;

use schemagate::gate::ledger::{Snapshot, Snapshots, StreamId};

#[derive(Debug, Clone)]
pub struct Line {
    pub epoch: i16,
    pub writer: usize,
    pub snapshot: Snapshot,
}

/// Compaction leaves gaps.
#[derive(Default)]
pub struct Ledger(pub Vec<Option<Line>>);

#[derive(Default)]
pub struct Follower {
    snapshots: Snapshots,
    read: usize,
}

impl Ledger {
    /// Keeps the last line of each key.
    pub fn compact(&mut self, key_names_writer: bool) {
        let mut seen = Vec::new();
        for line in self.0.iter_mut().rev() {
            let key = line.as_ref().map(|line| (line.epoch, key_names_writer.then_some(line.writer)));
            line.take_if(|_| seen.contains(&key));
            seen.push(key);
        }
    }
}

impl Follower {
    pub fn catch_up(&mut self, ledger: &Ledger) {
        ledger.0[self.read..].iter().flatten().for_each(|line| self.apply(line));
        self.read = ledger.0.len();
    }

    pub fn apply(&mut self, line: &Line) {
        self.snapshots.apply(stream(line.epoch), line.snapshot.clone());
    }

    pub fn snapshot(&self, epoch: i16) -> Arc<Snapshot> {
        self.snapshots.get(&stream(epoch), 0)
    }
}

fn stream(epoch: i16) -> StreamId {
    StreamId { topic: "orders".into(), partition: 0, producer_id: 1, epoch }
}
