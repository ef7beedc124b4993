//! What one connection knows of one idempotent producer's stream.

use std::sync::Arc;

use kafka_protocol::ResponseError;

use super::ledger::{Snapshot, advance, is_later};

#[derive(Debug, Default)]
pub struct Track {
    held: Option<Held>,
    /// Whether any batch was written through this connection.
    is_proven: bool,
    /// The last batch that was answered, if the broker failed it.
    failed: Option<i32>,
    /// While nothing has gone wrong: where the next batch starts, and what the last was mapped by.
    follows: Option<(i32, Arc<Snapshot>)>,
    /// Whether the broker was found waiting for a batch of this run, which is then past its retries.
    is_level: bool,
}

/// Batches that were told to try again, and have not all come back.
#[derive(Debug, Clone, Copy)]
struct Held {
    /// A batch that starts later is held back. Its own retry is not, in case the client gave up on the others.
    base: i32,
    /// Where the last of them ends.
    end: i32,
    code: ResponseError,
}

/// What the proxy did with a batch.
#[derive(Debug, Clone)]
pub enum Sent {
    /// With what it was mapped by, if the ledger had a say.
    Forwarded(Option<Mapping>),
    Deferred(ResponseError),
    Refused,
}

#[derive(Debug, Clone)]
pub struct Mapping {
    pub snapshot: Arc<Snapshot>,
    pub found_level: bool,
}

impl Track {
    /// The code for a batch that would overtake one that was told to try again.
    ///
    /// A broker takes any sequence from a producer that it has not seen. If batch 2 were written while
    /// batch 1 waits for its retry, librdkafka would report both as delivered, and batch 1 would be lost.
    pub fn holds_back(&self, base: i32) -> Option<ResponseError> {
        self.held.filter(|held| is_later(base, held.base)).map(|held| held.code)
    }

    pub fn is_held(&self) -> bool {
        self.held.is_some()
    }

    /// NOT_ENOUGH_REPLICAS promises that the batch was not written. On a new connection it could be
    /// the retry of one that was, and REQUEST_TIMED_OUT leaves that open.
    pub fn retry_code(&self) -> ResponseError {
        if self.is_proven { ResponseError::NotEnoughReplicas } else { ResponseError::RequestTimedOut }
    }

    pub fn note_sent(&mut self, base: i32, count: i32, sent: Sent) {
        let (is_level, next) = (self.is_level_at(base), advance(base, count));
        let rest = self.held.filter(|held| is_later(held.end, next));
        (self.held, self.follows, self.is_level) = (rest.map(|held| Held { base: next, ..held }), None, false);
        match sent {
            Sent::Forwarded(Some(Mapping { snapshot, found_level })) => {
                (self.follows, self.is_level) = (Some((next, snapshot)), is_level || found_level);
            }
            Sent::Forwarded(None) => {}
            Sent::Deferred(code) => {
                (self.held, self.failed) = (Some(Held { base, end: rest.map_or(next, |held| held.end), code }), None);
            }
            // A final refusal holds nothing back: that would stall Java and hang librdkafka.
            Sent::Refused => self.held = None,
        }
    }

    pub fn note_success(&mut self) {
        (self.is_proven, self.failed) = (true, None);
    }

    /// For an error of the broker's own.
    pub fn note_failure(&mut self, base: i32) {
        (self.failed, self.follows) = (Some(base), None);
    }

    /// What the last batch was mapped by, if this one follows right behind it.
    pub(super) fn mapping_before(&self, base: i32) -> Option<&Arc<Snapshot>> {
        self.follows.as_ref().filter(|(next, _)| *next == base).map(|(_, snapshot)| snapshot)
    }

    pub(super) fn is_level_at(&self, base: i32) -> bool {
        self.is_level && self.mapping_before(base).is_some()
    }

    pub(super) fn has_failure_before(&self, base: i32) -> bool {
        self.failed.is_some_and(|failed| is_later(base, failed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_new_batch_is_held_back_until_every_deferred_one_has_come_again() {
        let (mut track, code) = (Track::default(), ResponseError::RequestTimedOut);
        [0, 10].into_iter().for_each(|base| track.note_sent(base, 10, Sent::Deferred(code)));
        track.note_sent(0, 10, Sent::Forwarded(None));
        assert_eq!([10, 20].map(|base| track.holds_back(base)), [None, Some(code)]);
        track.note_sent(10, 10, Sent::Forwarded(None));
        assert_eq!(track.holds_back(20), None);
    }
}
