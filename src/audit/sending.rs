//! Writing replayed records to their partition, under the claims of the [`Journal`].

use anyhow::{Context, bail};
use kafka_protocol::ResponseError;

use super::journal::{Claim, Event};
use super::reading::{Span, persist};
use super::{Auditor, Journal};
use crate::kafka::retry::has_code;
use crate::kafka::{Partition, Stored};
use crate::quarantine::EntryId;
use crate::wire::batch::{BatchBuilder, Sequence};
use crate::wire::codec::Codec;

/// What a record takes in a batch besides its content, at most.
const RECORD_OVERHEAD_BYTES: usize = 21;
const RIVAL: &str = "another replay is sending the same entries; run this one again when it has ended";

/// Records for one batch.
#[derive(Default)]
pub struct Parcel {
    pub ids: Vec<EntryId>,
    records: Vec<(i64, Vec<u8>)>,
    pub bytes: usize,
}

/// What became of the batch of a claim that was never settled.
pub enum Trace {
    /// With this many records.
    Written(usize),
    NotWritten,
    /// Retention has removed the place where it would be.
    Unclear,
}

pub struct Sender<'a> {
    pub auditor: &'a Auditor,
    pub topic: &'a str,
    pub journal: Journal,
    pub batch_bytes_max: usize,
}

impl Parcel {
    pub fn push(&mut self, id: EntryId, timestamp_ms: i64, content: Vec<u8>) {
        self.bytes += content.len() + RECORD_OVERHEAD_BYTES;
        self.ids.push(id);
        self.records.push((timestamp_ms, content));
    }

    /// It is compressed only if it has to be, and then so that every consumer can read it.
    pub fn build(&self, sequence: Sequence, bytes_max: usize) -> Option<Vec<u8>> {
        let mut batch = BatchBuilder::new(self.records.first()?.0);
        self.records.iter().for_each(|(timestamp_ms, content)| _ = batch.push_content(*timestamp_ms, content));
        [Codec::None, Codec::Gzip]
            .into_iter()
            .map(|codec| batch.build(codec, sequence))
            .find(|built| built.len() <= bytes_max)
    }
}

impl Sender<'_> {
    pub async fn send(&mut self, partition: i32, parcel: Parcel) -> anyhow::Result<()> {
        let Sequence { producer_id, epoch, .. } = persist(async || self.auditor.cluster.new_producer().await).await?;
        let from_offset = self.auditor.span(self.topic, partition).await?.offsets.end;
        let claim = Claim { partition, epoch, from_offset, entries: parcel.ids.clone(), narrowings: Vec::new() };
        self.auditor.note(&mut self.journal, producer_id, Event::Claimed(claim)).await?;
        self.fulfil(producer_id, parcel).await
    }

    /// Sends those of a claim's entries that are in the parcel, and frees the rest.
    pub async fn fulfil(&mut self, producer_id: i64, parcel: Parcel) -> anyhow::Result<()> {
        if self.journal.open_claims().get(&producer_id).is_some_and(|claim| claim.latest() != parcel.ids) {
            self.auditor.note(&mut self.journal, producer_id, Event::Narrowed(parcel.ids.clone())).await?;
        }
        let claim = self.journal.open_claims().get(&producer_id).filter(|claim| claim.latest() == parcel.ids);
        let claim = claim.context(RIVAL)?;
        let sequence = Sequence { producer_id, epoch: claim.epoch, base: 0 };
        let batch = parcel.build(sequence, self.batch_bytes_max).context("the topic's max.message.bytes has shrunk")?;
        let mut partition = Partition::new(self.auditor.cluster.clone(), self.topic, claim.partition);
        match persist(async || partition.append(batch.clone()).await).await {
            Err(error) if has_code(&error, ResponseError::OutOfOrderSequenceNumber) => bail!(RIVAL),
            written => _ = written.with_context(|| format!("cannot write partition {}", claim.partition))?,
        }
        self.settle(producer_id, parcel.ids.len()).await
    }

    pub async fn settle(&mut self, producer_id: i64, records: usize) -> anyhow::Result<()> {
        self.auditor.note(&mut self.journal, producer_id, Event::Settled(records)).await
    }

    /// The broker forgets a producer after a day, so only the topic itself can tell.
    pub async fn trace(&self, producer_id: i64, claim: &Claim) -> anyhow::Result<Trace> {
        let held = self.auditor.span(self.topic, claim.partition).await?;
        let mut trace = if held.offsets.start > claim.from_offset { Trace::Unclear } else { Trace::NotWritten };
        let since = Span { offsets: held.offsets.start.max(claim.from_offset)..held.offsets.end, ..held };
        let look = async |_: &Span, stored: Stored<'_>| {
            let header = stored.batch.header;
            if header.sequence.producer_id == producer_id {
                // Compaction lowers the count, and keeps this.
                trace = Trace::Written(header.last_offset_delta as usize + 1);
            }
            Ok(())
        };
        self.auditor.read(&[since], look).await?;
        Ok(trace)
    }
}
