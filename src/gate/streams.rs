//! The idempotent producers' streams on one connection: a partition, a producer id and an epoch each.

use std::collections::HashMap;

use kafka_protocol::ResponseError;

use super::decision::{Decision, Fate, Target};
use super::track::{Sent, Track};
use crate::wire::batch::Sequence;

/// A connection serves one producer and the partitions that one broker leads.
const STREAMS_MAX: usize = 10_000;

#[derive(Debug, Default)]
pub struct Streams {
    tracks: HashMap<(Target, i64, i16), Track>,
    unmet: Track,
}

impl Streams {
    pub(super) fn track(&self, target: &Target, sequence: Sequence) -> &Track {
        self.tracks.get(&(target.clone(), sequence.producer_id, sequence.epoch)).unwrap_or(&self.unmet)
    }

    pub(super) fn retry_code(&self, target: &Target, sequence: Option<Sequence>) -> ResponseError {
        sequence.map_or(ResponseError::NotEnoughReplicas, |sequence| self.track(target, sequence).retry_code())
    }

    /// Notes a request that is about to be forwarded. Returns false if too many streams are held, in
    /// which case only closing the connection keeps them in order.
    #[must_use]
    pub fn note_request(&mut self, decisions: &mut [Decision]) -> bool {
        if self.tracks.len() > STREAMS_MAX {
            // The rest are met afresh, which costs a look at the ledger.
            self.tracks.retain(|_, track| track.is_held());
        }
        let has_room = self.tracks.len() <= STREAMS_MAX;
        for decision in decisions {
            let Some(sequence) = decision.sequence else { continue };
            let sent = match decision.fate {
                Fate::Defer(code, _) => Sent::Deferred(code),
                Fate::Refuse(..) => Sent::Refused,
                _ => Sent::Forwarded(decision.mapping.take()),
            };
            self.track_mut(&decision.target, sequence).note_sent(sequence.base, decision.count, sent);
        }
        has_room
    }

    pub fn note_reply(&mut self, decisions: &[Decision]) {
        for decision in decisions {
            match decision.sequence {
                Some(sequence) if decision.is_written() => self.track_mut(&decision.target, sequence).note_success(),
                Some(sequence) if !decision.broker_agreed() => {
                    self.track_mut(&decision.target, sequence).note_failure(sequence.base)
                }
                _ => {}
            }
        }
    }

    fn track_mut(&mut self, target: &Target, sequence: Sequence) -> &mut Track {
        self.tracks.entry((target.clone(), sequence.producer_id, sequence.epoch)).or_default()
    }
}
