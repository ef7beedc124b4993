//! A batch whose fate waits on the quarantine or on the ledger.

use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::decision::{Fate, Target, Why};
use super::ledger::{Indexes, Snapshot, StreamId, advance};
use super::passage::{Passage, Route, Situation, Step};
use super::track::Mapping;
use super::{Judge, Opened, Plan, SetAside, Streams};
use crate::wire::batch::{Batch, Sequence};

#[derive(Debug)]
pub struct Diversion {
    /// Its place among the request's entries.
    pub entry: usize,
    pub passage: Passage,
    pub topic: Arc<str>,
    /// Where its bad records go, if they go anywhere.
    pub quarantine: Option<Arc<str>>,
    /// The size of its records after decompression, if they were read.
    pub plain_bytes: Option<usize>,
    pub sequence: Option<Sequence>,
    /// `None` if the ledger has no say.
    pub stream: Option<StreamId>,
    pub(super) target: Target,
    pub(super) judge: Option<Box<Judge>>,
}

/// What a [`Diversion`] came to.
pub struct Conclusion {
    entry: usize,
    fate: Fate,
    mapping: Option<Mapping>,
}

impl Diversion {
    pub fn partition(&self) -> i32 {
        self.target.partition
    }

    pub fn next(&self, streams: &Streams, snapshot: &Snapshot, now_ms: i64, is_stale: bool) -> Step {
        let track = streams.track(&self.target, self.sequence.unwrap_or(Sequence::NONE));
        self.passage.next(&Situation { track, snapshot, now_ms, is_stale })
    }

    pub fn bad_records<'a>(&'a mut self, opened: &'a Opened) -> impl Iterator<Item = SetAside<'a>> {
        self.judge.iter_mut().flat_map(|judge| opened.set_aside(judge, self.passage.bad()))
    }

    /// `opened` is needed for a route that takes records out.
    pub fn conclude(
        &self,
        route: Route,
        bytes: &[u8],
        opened: Option<&Opened>,
        snapshot: Arc<Snapshot>,
        streams: &Streams,
    ) -> Conclusion {
        let shifted =
            |shift: i32| self.sequence.map(|sequence| Sequence { base: advance(sequence.base, -shift), ..sequence });
        let batch = Batch::only(bytes).ok();
        let fate = match (route, opened) {
            (Route::Whole { shift }, _) => match batch.zip(shifted(shift)) {
                // The broker refuses a damaged batch as it is.
                Some((batch, sequence)) if shift != 0 && batch.crc_matches() => {
                    Fate::Renumber(batch.at(sequence).header_bytes())
                }
                _ => Fate::Forward,
            },
            (Route::Without { removed, shift }, Some(opened)) => {
                let rest = opened.has_more_than(&removed).then(|| opened.without(&removed, shifted(shift)));
                Fate::Divert { rest, quarantined: removed.count() as u32, removed }
            }
            (Route::Padded { replaced, shift }, Some(opened)) => {
                let rest = Some(opened.padded(&replaced, shifted(shift)));
                Fate::Divert { rest, removed: Indexes::default(), quarantined: replaced.count() as u32 }
            }
            (Route::Reject, _) => Fate::Refuse(ResponseError::InvalidRecord, Why::Violations),
            (Route::Fail(code), _) if !code.is_retriable() => Fate::Refuse(code, Why::Sequence),
            (Route::Fail(code), _) => Fate::Defer(code, Why::Quarantine),
            _ => Fate::Defer(streams.retry_code(&self.target, self.sequence), Why::Quarantine),
        };
        let mapping = self.stream.is_some().then(|| Mapping { snapshot, found_level: self.passage.found_level() });
        Conclusion { entry: self.entry, fate, mapping }
    }
}

impl Plan {
    pub fn adopt(&mut self, Conclusion { entry, fate, mapping }: Conclusion) {
        (self.decisions[entry].fate, self.decisions[entry].mapping) = (fate, mapping);
    }
}
