//! Keeps an idempotent producer's batches in order around a "try again".
//!
//! A broker takes any sequence from a producer that it has not seen. If batch 2 were written while
//! batch 1 waits for its retry, librdkafka would report both as delivered, and batch 1 would be lost.

use std::collections::{HashMap, HashSet};

use kafka_protocol::ResponseError;

use super::decision::{Decision, Fate, Target};
use crate::wire::batch::Sequence;

/// Per connection, which serves one producer and the partitions that one broker leads.
const STREAMS_MAX: usize = 10_000;

/// One connection's streams: a partition, a producer id and an epoch each.
#[derive(Debug, Default)]
pub struct Streams {
    /// The last batch that was told to try again, and its code.
    held: HashMap<Stream, (i32, ResponseError)>,
    /// Streams with a batch that was written through this connection.
    proven: HashSet<Stream>,
}

type Stream = (Target, i64, i16);

fn stream(target: &Target, sequence: Sequence) -> Stream {
    (target.clone(), sequence.producer_id, sequence.epoch)
}

impl Streams {
    /// The code for a batch that would overtake one that was told to try again.
    pub(super) fn holds_back(&self, target: &Target, sequence: Option<Sequence>) -> Option<ResponseError> {
        let sequence = sequence.filter(|_| !self.held.is_empty())?;
        let &(held_base, code) = self.held.get(&stream(target, sequence))?;
        // Sequences wrap at 2^31, so "later" means less than half of that ahead.
        let ahead = sequence.base.wrapping_sub(held_base) & i32::MAX;
        (1..1 << 30).contains(&ahead).then_some(code)
    }

    /// NOT_ENOUGH_REPLICAS promises that the batch was not written. On a new connection it could be
    /// the retry of one that was, and REQUEST_TIMED_OUT leaves that open.
    pub(super) fn retry_code(&self, target: &Target, sequence: Option<Sequence>) -> ResponseError {
        match sequence {
            Some(sequence) if !self.proven.contains(&stream(target, sequence)) => ResponseError::RequestTimedOut,
            _ => ResponseError::NotEnoughReplicas,
        }
    }

    /// Notes a request that is about to be forwarded. Returns false if too many streams are held, in
    /// which case only closing the connection keeps them in order.
    #[must_use]
    pub fn note_request(&mut self, decisions: &[Decision]) -> bool {
        for Decision { target, sequence, fate, .. } in decisions {
            let Some(sequence) = *sequence else { continue };
            if let Fate::Defer(code, _) = fate {
                self.held.insert(stream(target, sequence), (sequence.base, *code));
            } else if !self.held.is_empty() {
                // A final refusal holds nothing back: that would stall Java and hang librdkafka.
                self.held.remove(&stream(target, sequence));
            }
        }
        self.held.len() <= STREAMS_MAX
    }

    pub fn note_reply(&mut self, decisions: &[Decision]) {
        if self.proven.len() > STREAMS_MAX {
            // Forgetting only makes the retry code more cautious.
            self.proven.clear();
        }
        let written = decisions.iter().filter(|decision| decision.is_written());
        self.proven.extend(written.filter_map(|decision| Some(stream(&decision.target, decision.sequence?))));
    }
}
