//! What a topic's settings and content mean for a replay to it.

use std::collections::HashMap;
use std::hash::{BuildHasher, RandomState};
use std::ops::RangeInclusive;

use anyhow::Context;

use super::reading::{Span, persist};
use super::shelf::{Choice, Shelf, Shelved};
use super::{Auditor, Journal};
use crate::kafka::now_ms;
use crate::quarantine::Entry;

pub struct Target {
    spans: Vec<Span>,
    pub batch_bytes_max: usize,
    /// A record of another age would be refused, or deleted before it is read.
    ages_ms: RangeInclusive<i64>,
    /// If it is compacted.
    keys: Option<Keys>,
}

struct Keys {
    hasher: RandomState,
    /// By each entry's partition and key. Two that share a hash can only make an entry wait.
    writes: HashMap<u64, Writes>,
    /// A tombstone from before this can be gone.
    deletes_known_from_ms: i64,
}

#[derive(Default, Clone, Copy)]
struct Writes {
    /// The latest timestamp of a producer's own record.
    produced_ms: Option<i64>,
    /// When and where the latest entry that was replayed had been stored. Its timestamp may have been renewed.
    replayed: Option<(i64, i64)>,
}

impl Auditor {
    pub(super) async fn target(&self, topic: &str) -> anyhow::Result<Target> {
        let spans = self.spans(topic).await?.with_context(|| format!("there is no topic {topic}"))?;
        let settings = persist(async || self.cluster.topic_settings(topic).await).await;
        let settings = settings.with_context(|| format!("cannot read the settings of {topic}"))?;
        let limit = |name: &str| settings.get(name).and_then(|text| text.parse().ok()).filter(|&limit| limit >= 0);
        let limit = |name| limit(name).unwrap_or(i64::MAX);
        let has_policy = |name| settings.get("cleanup.policy").is_some_and(|policy| policy.contains(name));

        let [before_ms, after_ms] = ["message.timestamp.before.max.ms", "message.timestamp.after.max.ms"]
            .map(|name| limit(name).min(limit("message.timestamp.difference.max.ms")));
        let retention_ms = if has_policy("delete") { limit("retention.ms") } else { i64::MAX };
        let deletes_known_from_ms = now_ms() - limit("delete.retention.ms");
        Ok(Target {
            spans,
            batch_bytes_max: limit("max.message.bytes") as usize,
            ages_ms: -after_ms / 2..=before_ms.min(retention_ms) / 2,
            keys: has_policy("compact").then(|| Keys {
                hasher: RandomState::new(),
                writes: HashMap::new(),
                deletes_known_from_ms,
            }),
        })
    }
}

impl Target {
    /// Reads a compacted topic for the keys of the entries.
    pub async fn read_keys(&mut self, auditor: &Auditor, shelf: &Shelf<'_>, journal: &Journal) -> anyhow::Result<()> {
        let Some(Keys { hasher, writes, .. }) = &mut self.keys else { return Ok(()) };
        let want = async |Shelved { id, entry, stored_ms, offset, .. }: Shelved<'_>| {
            let Writes { replayed, .. } = writes.entry(hasher.hash_one((entry.partition, entry.key))).or_default();
            *replayed = journal.has_sent(id).then_some((stored_ms, offset)).max(*replayed);
            Ok(())
        };
        shelf.visit(&Choice::default(), want).await?;
        let spans = if writes.is_empty() { &[] } else { &self.spans[..] };
        auditor
            .read(spans, async |span, stored| {
                let hash = hasher.hash_one((span.partition, stored.record.key.map(|key| key.bytes())));
                if let Some(Writes { produced_ms, .. }) = writes.get_mut(&hash)
                    && !journal.has_producer(stored.batch.header.sequence.producer_id)
                {
                    *produced_ms = Some(stored.batch.timestamp_of(&stored.record)).max(*produced_ms);
                }
                Ok(())
            })
            .await
    }

    pub fn has_place_for(&self, entry: &Entry) -> bool {
        (0..self.spans.len() as i32).contains(&entry.partition) && (self.keys.is_none() || entry.key.is_some())
    }

    /// Whether an entry could put an old value over a newer one. A tie counts, and so does a key that
    /// is absent now but may have been deleted since.
    pub fn may_have_newer_than(&self, Shelved { entry, stored_ms, offset, .. }: &Shelved) -> bool {
        let Some(Keys { hasher, writes, deletes_known_from_ms }) = &self.keys else { return false };
        let Writes { produced_ms, replayed } =
            writes.get(&hasher.hash_one((entry.partition, entry.key))).copied().unwrap_or_default();
        let since_ms = entry.timestamp_ms.min(*stored_ms);
        replayed > Some((*stored_ms, *offset))
            || produced_ms.map_or(stored_ms < deletes_known_from_ms, |produced_ms| produced_ms >= since_ms)
    }

    pub fn timestamp_for(&self, entry: &Entry) -> i64 {
        let now_ms = now_ms();
        let is_kept = entry.timestamp_ms >= 0 && self.ages_ms.contains(&(now_ms - entry.timestamp_ms));
        if is_kept { entry.timestamp_ms } else { now_ms }
    }
}
