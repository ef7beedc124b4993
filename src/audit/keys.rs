//! Whether replaying an entry to a compacted topic would put an old value over a newer one.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};

use super::Auditor;
use super::reading::Span;
use super::shelf::{Shelf, Shelved};
use crate::kafka::now_ms;

pub struct Keys {
    hasher: RandomState,
    /// The latest timestamp in the topic for each entry's partition and key. Two that share a hash
    /// can only make an entry wait.
    written_ms: HashMap<u64, Option<i64>>,
    /// A tombstone from before this can be gone.
    deletes_known_from_ms: i64,
}

impl Auditor {
    pub(super) async fn keys(
        &self,
        shelf: &Shelf<'_>,
        topic: &[Span],
        tombstones_kept_ms: i64,
    ) -> anyhow::Result<Keys> {
        let (hasher, mut written_ms) = (RandomState::new(), HashMap::new());
        let want = async |Shelved { entry, .. }: Shelved<'_>| {
            written_ms.insert(hasher.hash_one((entry.partition, entry.key)), None);
            Ok(())
        };
        shelf.visit(want).await?;
        self.read(if written_ms.is_empty() { &[] } else { topic }, async |span, stored| {
            let key = stored.record.key.map(|key| key.bytes());
            if let Some(latest) = written_ms.get_mut(&hasher.hash_one((span.partition, key))) {
                *latest = Some(stored.batch.timestamp_of(&stored.record)).max(*latest);
            }
            Ok(())
        })
        .await?;
        Ok(Keys { hasher, written_ms, deletes_known_from_ms: now_ms().saturating_sub(tombstones_kept_ms) })
    }
}

impl Keys {
    /// A tie counts, and so does a key that is absent now but may have been deleted since.
    pub fn may_be_written_since(&self, Shelved { entry, stored_ms, .. }: &Shelved) -> bool {
        match self.written_ms.get(&self.hasher.hash_one((entry.partition, entry.key))).copied().flatten() {
            Some(written_ms) => written_ms >= entry.timestamp_ms.min(*stored_ms),
            None => *stored_ms < self.deletes_known_from_ms,
        }
    }
}
