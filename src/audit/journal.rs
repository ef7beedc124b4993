//! What `quarantine replay` has sent, so that nothing is sent twice.
//!
//! Each batch is claimed here first, under a producer id of its own, and settled when it is written.
//! It has sequence 0, so a broker writes at most one batch for a claim, whoever sends it and however often.

use std::collections::{HashMap, HashSet};

use anyhow::{Context, anyhow};
use serde::{Deserialize, Serialize};

use super::Auditor;
use super::reading::{Span, persist};
use crate::kafka::{Partition, now_ms};
use crate::quarantine::{EntryId, REPLAYS_TOPIC as TOPIC};
use crate::stored::{self, Unreadable};
use crate::wire::batch::{BatchBuilder, Sequence};
use crate::wire::codec::Codec;
use crate::wire::record::Field;

const FORMAT: u32 = 1;
/// It has to outlive every entry, and some quarantines are kept for ever.
const SETTINGS: [(&str, &str); 3] = [("cleanup.policy", "delete"), ("retention.ms", "-1"), ("retention.bytes", "-1")];

/// A record's value. Users' data is in this format, and every later release must read it.
#[derive(Serialize, Deserialize)]
struct Line {
    format: u32,
    topic: String,
    producer_id: i64,
    #[serde(flatten)]
    event: Event,
}

#[derive(Debug, Clone, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Event {
    Claimed(Claim),
    /// Only these of the claim's entries will be sent, since the others can no longer be.
    Narrowed(Vec<EntryId>),
    /// The claim's batch has this many records. Those entries are in their topic, and the rest are free again.
    Settled(usize),
}

#[derive(Debug, Clone, Serialize, Deserialize)]
pub struct Claim {
    pub partition: i32,
    pub epoch: i16,
    /// The batch can only be at or after this.
    pub from_offset: i64,
    pub entries: Vec<EntryId>,
    /// Each is shorter than the one before, so the size of a batch tells which it is.
    #[serde(skip)]
    pub narrowings: Vec<Vec<EntryId>>,
}

impl Claim {
    /// What may be sent now.
    pub fn latest(&self) -> &[EntryId] {
        self.narrowings.last().unwrap_or(&self.entries)
    }
}

/// The journal of one topic, up to some offset.
#[derive(Debug, Default)]
pub struct Journal {
    topic: String,
    next_offset: i64,
    sent: HashSet<EntryId>,
    /// By producer id.
    open: HashMap<i64, Claim>,
    claimed: HashSet<EntryId>,
    producers: HashSet<i64>,
}

impl Journal {
    pub fn has_sent(&self, id: EntryId) -> bool {
        self.sent.contains(&id)
    }

    /// Whether a batch with this producer id is a replay's.
    pub(super) fn has_producer(&self, producer_id: i64) -> bool {
        self.producers.contains(&producer_id)
    }

    pub(super) fn open_claims(&self) -> &HashMap<i64, Claim> {
        &self.open
    }

    /// A claim on any entry that is taken is void as a whole.
    fn apply(&mut self, producer_id: i64, event: Event) {
        match event {
            Event::Claimed(claim) => {
                if !claim.entries.iter().any(|id| self.sent.contains(id) || self.claimed.contains(id)) {
                    self.claimed.extend(&claim.entries);
                    self.producers.insert(producer_id);
                    self.open.insert(producer_id, claim);
                }
            }
            Event::Narrowed(entries) => {
                let Some(claim) = self.open.get_mut(&producer_id) else { return };
                let latest: HashSet<_> = claim.latest().iter().collect();
                if entries.len() < latest.len() && entries.iter().all(|id| latest.contains(id)) {
                    claim.narrowings.push(entries);
                }
            }
            Event::Settled(records) => {
                let Some(Claim { entries, narrowings, .. }) = self.open.remove(&producer_id) else { return };
                entries.iter().for_each(|id| _ = self.claimed.remove(id));
                self.sent.extend(narrowings.into_iter().chain([entries]).filter(|ids| ids.len() == records).flatten());
            }
        }
    }
}

impl Auditor {
    pub async fn journal(&self, topic: &str) -> anyhow::Result<Journal> {
        let mut journal = Journal { topic: topic.into(), ..Journal::default() };
        if let Some(span) = self.spans(TOPIC).await?.into_iter().flatten().next() {
            journal.next_offset = span.offsets.start;
            self.read_journal(&mut journal, span.offsets.end).await?;
        }
        Ok(journal)
    }

    pub(super) async fn ensure_journal(&self) -> anyhow::Result<()> {
        let advice = SETTINGS.map(|(name, value)| format!("{name}={value}")).join(" ");
        let settings = persist(async || {
            self.cluster.ensure_topic(TOPIC, &SETTINGS).await?;
            self.cluster.topic_settings(TOPIC).await
        });
        let settings =
            settings.await.with_context(|| format!("cannot find or create {TOPIC}; create it with {advice}"))?;
        let is_fit = SETTINGS.iter().all(|&(name, value)| settings.get(name).is_some_and(|set| set == value));
        is_fit.then_some(()).with_context(|| format!("{TOPIC} would forget what was sent; set {advice} on it"))
    }

    /// Appends an event, and reads up to it.
    pub(super) async fn note(&self, journal: &mut Journal, producer_id: i64, event: Event) -> anyhow::Result<()> {
        let line = serde_json::to_vec(&Line { format: FORMAT, topic: journal.topic.clone(), producer_id, event })?;
        let batch = BatchBuilder::new(now_ms()).push(None, Some(&line), &[]).build(Codec::None, Sequence::NONE);
        let mut partition = Partition::new(self.cluster.clone(), TOPIC, 0);
        let offset = persist(async || partition.append(batch.clone()).await).await.context(TOPIC)?;
        self.read_journal(journal, offset + 1).await
    }

    async fn read_journal(&self, journal: &mut Journal, end: i64) -> anyhow::Result<()> {
        let offsets = std::mem::replace(&mut journal.next_offset, end)..end;
        self.read(&[Span { topic: TOPIC.into(), partition: 0, offsets }], async |_, stored| {
            match stored::decode::<Line>(stored.record.value.map_or(&[], Field::bytes), FORMAT) {
                Ok(line) if line.topic == journal.topic => journal.apply(line.producer_id, line.event),
                Ok(_) | Err(Unreadable::Foreign) => {}
                Err(newer) => return Err(anyhow!("the record at offset {} of {TOPIC}: {newer}", stored.offset)),
            }
            Ok(())
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Never change this text: it is what users' topics hold.
    const STORED_V1: [&str; 6] = [
        r#"{"format":1,"topic":"orders","producer_id":7,"claimed":{"partition":3,"epoch":0,"from_offset":90,"entries":["000000000000000000000000000000aa","000000000000000000000000000000bb"]}}"#,
        r#"{"format":1,"topic":"orders","producer_id":8,"claimed":{"partition":3,"epoch":0,"from_offset":90,"entries":["000000000000000000000000000000bb","000000000000000000000000000000cc"]}}"#,
        r#"{"format":1,"topic":"orders","producer_id":7,"narrowed":["000000000000000000000000000000aa"]}"#,
        r#"{"format":1,"topic":"orders","producer_id":7,"narrowed":["000000000000000000000000000000bb"]}"#,
        r#"{"format":1,"topic":"orders","producer_id":7,"settled":1}"#,
        r#"{"format":1,"topic":"orders","producer_id":9,"claimed":{"partition":3,"epoch":0,"from_offset":91,"entries":["000000000000000000000000000000bb"]}}"#,
    ];

    #[test]
    fn format_1_is_read_and_written_and_the_first_claim_or_narrowing_wins() {
        let (mut journal, mut open) = (Journal::default(), Vec::new());
        for text in STORED_V1 {
            let line: Line = stored::decode(text.as_bytes(), FORMAT).unwrap();
            assert_eq!(serde_json::to_string(&line).unwrap(), text);
            journal.apply(line.producer_id, line.event);
            open.push(journal.open.keys().copied().collect::<Vec<_>>());
        }
        assert_eq!(open, [&[7][..], &[7], &[7], &[7], &[], &[9]]);
        assert_eq!(journal.sent.iter().map(EntryId::to_string).collect::<Vec<_>>(), [format!("{:032x}", 0xaa)]);
    }
}
