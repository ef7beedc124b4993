//! The second look at a batch, once its [`Route`](super::passage::Route) is being found.

use sha2::{Digest, Sha256};

use super::ledger::Indexes;
use super::{Judge, NoRegistry, Verdict, Violation};
use crate::wire::batch::{Batch, Sequence};
use crate::wire::codec::Inflater;
use crate::wire::message_set::MessageSet;
use crate::wire::produce::FIRST_VERSION_WITH_BATCHES;
use crate::wire::record::{Record, RecordSet};

/// A batch or a message set, decompressed.
pub struct Opened<'a> {
    set: Set<'a>,
    plain: Plain<'a>,
}

enum Plain<'a> {
    AsSent(&'a [u8]),
    Inflated(Inflater, usize),
}

enum Set<'a> {
    Batch(Batch<'a>),
    Messages(MessageSet<'a>),
}

/// A bad record on its way to the quarantine.
pub struct SetAside<'a> {
    pub record: Record<'a>,
    pub index: i32,
    pub timestamp_ms: i64,
    pub violation: Violation,
}

impl<'a> Opened<'a> {
    /// `None` if it cannot be read, or decompresses to more than `room_bytes`.
    pub fn new(bytes: &'a [u8], version: i16, room_bytes: usize) -> Option<Self> {
        fn plain<'a>(set: &impl RecordSet, as_sent: &'a [u8], room_bytes: usize) -> Option<Plain<'a>> {
            set.verify().ok()?;
            if !set.is_compressed() {
                return Some(Plain::AsSent(as_sent));
            }
            let mut inflater = Inflater::new(room_bytes);
            let len = set.inflate(&mut inflater).ok()?.len();
            Some(Plain::Inflated(inflater, len))
        }
        if version < FIRST_VERSION_WITH_BATCHES && MessageSet::is_one(bytes) {
            let set = MessageSet::open(bytes).ok()?;
            return Some(Self { plain: plain(&set, bytes, room_bytes)?, set: Set::Messages(set) });
        }
        let batch = Batch::only(bytes).ok()?;
        Some(Self { plain: plain(&batch, batch.payload, room_bytes)?, set: Set::Batch(batch) })
    }

    pub fn plain_bytes(&self) -> usize {
        self.plain().len()
    }

    /// A cut is applied on the strength of this, so it must be hard to forge.
    pub fn digest(&self) -> String {
        let digest = self.records().fold(Sha256::new(), |digest, (_, record)| digest.chain_update(record.content()));
        hex::encode(&digest.finalize()[..16])
    }

    pub fn has_more_than(&self, removed: &Indexes) -> bool {
        self.records().any(|(index, _)| !removed.contains(index))
    }

    /// The batch without some records, at another sequence.
    pub fn without(&self, removed: &Indexes, sequence: Option<Sequence>) -> Vec<u8> {
        self.made_of(self.records().filter(|(index, _)| !removed.contains(*index)).map(|(_, record)| record), sequence)
    }

    /// The same with its smallest other record in the place of each.
    pub fn padded(&self, replaced: &Indexes, sequence: Option<Sequence>) -> Vec<u8> {
        let others = self.records().filter(|(index, _)| !replaced.contains(*index)).map(|(_, record)| record);
        let filler = others.min_by_key(|record| record.content().len());
        self.made_of(
            self.records().filter_map(|(index, record)| if replaced.contains(index) { filler } else { Some(record) }),
            sequence,
        )
    }

    /// The records that `judge` found bad. It remembers every id, so the verdicts are the same.
    pub(super) fn set_aside(&self, judge: &mut Judge, bad: &Indexes) -> impl Iterator<Item = SetAside<'_>> {
        self.records().filter(|(index, _)| bad.contains(*index)).filter_map(move |(index, record)| {
            let Verdict::Invalid(failure) = judge.judge(&record, &NoRegistry) else { return None };
            let timestamp_ms = match &self.set {
                Set::Batch(batch) => batch.timestamp_of(&record),
                Set::Messages(_) => record.timestamp_delta,
            };
            Some(SetAside { violation: judge.explain(failure, &record), record, index, timestamp_ms })
        })
    }

    fn made_of<'b>(&self, records: impl Iterator<Item = Record<'b>>, sequence: Option<Sequence>) -> Vec<u8> {
        match &self.set {
            Set::Batch(batch) => batch.at(sequence.unwrap_or(batch.header.sequence)).with_only(records),
            Set::Messages(set) => set.with_only(records),
        }
    }

    fn plain(&self) -> &[u8] {
        match &self.plain {
            Plain::AsSent(plain) => plain,
            Plain::Inflated(inflater, len) => inflater.output(*len),
        }
    }

    fn records(&self) -> impl Iterator<Item = (i32, Record<'_>)> {
        let plain = self.plain();
        let mut read: Box<dyn FnMut() -> _> = match &self.set {
            Set::Batch(batch) => Box::new(batch.reader(plain)),
            Set::Messages(set) => Box::new(set.reader(plain)),
        };
        (0..).zip(std::iter::from_fn(move || read().ok().flatten()))
    }
}
