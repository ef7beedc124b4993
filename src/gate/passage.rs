//! One batch's way past the quarantine and the ledger, as a state machine.
//!
//! [`Passage::next`] says what to do, the caller does it and reports back, and so on up to
//! [`Step::Done`]. The proxy and the simulation in `tests/simulation` both drive this code.

use kafka_protocol::ResponseError;

use super::ledger::{Cut, Indexes, Snapshot, advance, is_later};
use super::track::Track;
use crate::wire::batch::Sequence;

#[derive(Debug)]
pub struct Passage {
    /// `None` if the ledger has no say, as for a producer without idempotence.
    sequence: Option<Sequence>,
    count: i32,
    bad: Indexes,
    handling: Handling,
    is_permitted: bool,
    has_read_ledger: bool,
    has_awaited_earlier: bool,
    digest: Option<String>,
    storing: Storing,
    sighting: Option<Sighting>,
    found_level: bool,
    ending: Option<Route>,
}

/// What becomes of a batch with bad records, unless the ledger has a cut for it.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Handling {
    Cut,
    /// It is refused, and they are copied to the quarantine.
    Copy,
    /// It is refused, whichever they are.
    Refuse,
}

#[derive(Debug, PartialEq)]
enum Storing {
    NotStarted,
    Started,
    Durable,
}

/// Where the broker stood, and what the ledger said when it was asked.
#[derive(Debug)]
struct Sighting {
    position: Position,
    version: u64,
    has_read_ledger_since: bool,
}

/// Where a partition's leader stands with a producer.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Position {
    Unknown,
    Expects { epoch: i16, sequence: i32 },
}

pub struct Situation<'a> {
    pub track: &'a Track,
    pub snapshot: &'a Snapshot,
    pub now_ms: i64,
    /// Whether the client may have given up on the request, and sent the batch again elsewhere.
    pub is_stale: bool,
}

#[derive(Debug, Clone, PartialEq, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Step {
    /// Have the broker show that the client may write the partition.
    Permit,
    /// Read the ledger to its end.
    ReadLedger,
    /// Wait for the answers to the connection's earlier requests.
    AwaitEarlier,
    Digest,
    /// Start writing the bad records to the quarantine.
    Store(Disposition),
    AwaitStored,
    /// Ask the partition's leader for its [`Position`].
    Locate,
    /// Append this to the ledger and read up to it. Whether it won then shows in the snapshot.
    Record(Snapshot),
    /// Forward nothing, and close the connection.
    Abandon,
    Done(Route),
}

/// What came of a [`Step`].
#[derive(Debug, Clone, PartialEq)]
pub enum Report {
    Permitted,
    LedgerRead,
    EarlierAnswered,
    Digest(String),
    StoreStarted,
    Stored,
    /// With the version of the snapshot that the step was chosen by.
    Located(Position, u64),
    Recorded,
    /// The step failed, and the batch ends so.
    Failed(Route),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::IntoStaticStr, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub enum Disposition {
    /// Taken out of its batch.
    Diverted,
    /// Its batch was refused, or is in the topic already, so replay leaves it alone.
    Copied,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Route {
    /// Forward it with its sequence lowered by `shift`.
    Whole {
        shift: i32,
    },
    /// The same without these records. If that leaves none, answer success.
    Without {
        removed: Indexes,
        shift: i32,
    },
    /// The same with a good record in the place of each of these. The broker has seen these
    /// sequences, so it writes nothing and answers "duplicate" or an error.
    Padded {
        replaced: Indexes,
        shift: i32,
    },
    /// Refuse it for its bad records.
    Reject,
    /// Answer as the broker would.
    Fail(ResponseError),
    TryAgain,
}

#[derive(PartialEq)]
enum Standing {
    Level,
    Ahead,
    Behind,
    Fenced,
}

impl Passage {
    pub fn new(sequence: Option<Sequence>, count: i32, bad: Indexes, handling: Handling) -> Self {
        Self {
            sequence,
            count,
            bad,
            handling,
            is_permitted: false,
            has_read_ledger: false,
            has_awaited_earlier: false,
            digest: None,
            storing: Storing::NotStarted,
            sighting: None,
            found_level: false,
            ending: None,
        }
    }

    pub fn next(&self, situation: &Situation) -> Step {
        let step = match (&self.ending, self.sequence) {
            (Some(route), _) => Step::Done(route.clone()),
            (None, Some(sequence)) => self.next_in_stream(sequence, situation),
            (None, None) if self.handling == Handling::Cut => {
                self.once_stored(Disposition::Diverted, Step::Done(self.without_bad(0)))
            }
            (None, None) => self.refusal(),
        };
        match step {
            Step::Record(_) | Step::Done(_) if situation.is_stale && self.sequence.is_some() => Step::Abandon,
            // Otherwise anyone could fill the quarantine, and corrupt other producers' shifts.
            Step::Store(_) | Step::Locate | Step::Record(_) if !self.is_permitted => Step::Permit,
            step => step,
        }
    }

    pub fn learn(&mut self, report: Report) {
        match report {
            Report::Permitted => self.is_permitted = true,
            Report::LedgerRead => {
                self.has_read_ledger = true;
                self.sighting.iter_mut().for_each(|sighting| sighting.has_read_ledger_since = true);
            }
            Report::EarlierAnswered => self.has_awaited_earlier = true,
            Report::Digest(digest) => self.digest = Some(digest),
            Report::StoreStarted => self.storing = Storing::Started,
            Report::Stored => self.storing = Storing::Durable,
            Report::Located(position, version) => {
                self.sighting = Some(Sighting { position, version, has_read_ledger_since: false })
            }
            Report::Recorded => self.found_level |= self.sighting.is_some(),
            Report::Failed(route) => self.ending = Some(route),
        }
    }

    /// Whether the broker was waiting for this very batch.
    pub fn found_level(&self) -> bool {
        self.found_level
    }

    pub fn bad(&self) -> &Indexes {
        &self.bad
    }

    fn next_in_stream(&self, sequence: Sequence, situation: &Situation) -> Step {
        let (base, &Situation { track, snapshot, now_ms, .. }) = (sequence.base, situation);
        match track.mapping_before(base) {
            // Whatever its sequence: 0 can be a retry, and the leader can have been away and back.
            None if !self.has_read_ledger => return Step::ReadLedger,
            // A replica that the client had left has cut a batch that went through here whole. Once the
            // broker has confirmed that, the ledger is put right, unless it is this connection that was left behind.
            Some(used)
                if used.version < snapshot.version
                    && snapshot.shift_at(base).is_some_and(|shift| used.shift_at(base) != Some(shift)) =>
            {
                return self
                    .in_turn(base, track)
                    .unwrap_or_else(|| Step::Record(used.succeeding(snapshot, base, now_ms)));
            }
            _ if snapshot.is_wearing_out(base, now_ms) => {
                return Step::Record(snapshot.succeeding(snapshot, base, now_ms));
            }
            _ => {}
        }
        let Some(shift) = snapshot.shift_at(base) else { return Step::Done(OUT_OF_ORDER) };
        match snapshot.cut_over(base, self.count) {
            Some(cut) => self.next_over_cut(cut, sequence, situation),
            None if self.bad.is_empty() && self.handling != Handling::Refuse => Step::Done(Route::Whole { shift }),
            None if self.handling != Handling::Cut => self.refusal(),
            None => self.next_to_cut(shift, sequence, situation),
        }
    }

    /// A recorded cut outranks any new verdict. Another batch in its place withdraws it, if its
    /// survivors never arrived: a client splits a batch that was too large, or uses its sequences again.
    fn next_over_cut(&self, cut: &Cut, sequence: Sequence, situation: &Situation) -> Step {
        let &Situation { track, snapshot, now_ms, .. } = situation;
        if let Some(step) = self.in_turn(sequence.base, track) {
            return step;
        }
        let (Some(digest), Some(shift)) = (&self.digest, snapshot.shift_at(cut.base)) else { return Step::Digest };
        if (cut.base, cut.count, &cut.digest) == (sequence.base, self.count, digest) {
            return Step::Done(Route::Without { removed: cut.removed.clone(), shift });
        }
        match self.standing(sequence.epoch, advance(cut.base, -shift), snapshot) {
            Err(step) => step,
            Ok(Standing::Level) => Step::Record(snapshot.without(cut, now_ms)),
            Ok(Standing::Fenced) => Step::Done(FENCED),
            Ok(Standing::Ahead | Standing::Behind) => Step::Done(OUT_OF_ORDER),
        }
    }

    /// A clean verdict leaves no trace in the ledger, so only the broker knows whether an earlier
    /// attempt at this batch went in whole.
    fn next_to_cut(&self, shift: i32, sequence: Sequence, situation: &Situation) -> Step {
        let &Situation { track, snapshot, now_ms, .. } = situation;
        if self.storing == Storing::NotStarted && track.is_level_at(sequence.base) {
            // This is no retry, so the write can overlap the questions below.
            return Step::Store(Disposition::Diverted);
        }
        if let Some(step) = self.in_turn(sequence.base, track) {
            return step;
        }
        let Some(digest) = self.digest.clone() else { return Step::Digest };
        match self.standing(sequence.epoch, advance(sequence.base, -shift), snapshot) {
            Err(step) => step,
            Ok(Standing::Level) => {
                let cut = Cut { base: sequence.base, count: self.count, digest, removed: self.bad.clone() };
                self.once_stored(Disposition::Diverted, Step::Record(snapshot.with_cut(cut, now_ms)))
            }
            Ok(Standing::Ahead) => Step::Done(OUT_OF_ORDER),
            Ok(Standing::Fenced) => Step::Done(FENCED),
            // The bad bytes are not forwarded even now: the broker can forget the producer at any moment.
            Ok(Standing::Behind) => {
                let is_all_bad = self.bad.count() == self.count;
                let route = if is_all_bad {
                    self.without_bad(shift)
                } else {
                    Route::Padded { replaced: self.bad.clone(), shift }
                };
                self.once_stored(Disposition::Copied, Step::Done(route))
            }
        }
    }

    /// Changed batches go one at a time. Otherwise one with no survivors could succeed ahead of one
    /// that failed, and librdkafka would report both as delivered.
    fn in_turn(&self, base: i32, track: &Track) -> Option<Step> {
        if self.has_awaited_earlier {
            track.has_failure_before(base).then_some(Step::Done(Route::TryAgain))
        } else {
            Some(Step::AwaitEarlier)
        }
    }

    /// Where a batch with this epoch and shifted sequence stands with the broker, or the step to find out.
    fn standing(&self, epoch: i16, base: i32, snapshot: &Snapshot) -> Result<Standing, Step> {
        let sighting =
            self.sighting.as_ref().filter(|sighting| sighting.version == snapshot.version).ok_or(Step::Locate)?;
        let standing = match sighting.position {
            Position::Unknown => Standing::Level,
            Position::Expects { epoch: known, .. } if known > epoch => Standing::Fenced,
            Position::Expects { epoch: known, sequence } => match if known == epoch { sequence } else { 0 } {
                expected if expected == base => Standing::Level,
                expected if known == epoch && is_later(expected, base) => Standing::Behind,
                _ => Standing::Ahead,
            },
        };
        // The broker can be where it is because of a cut that this replica has not read yet.
        if standing == Standing::Level || sighting.has_read_ledger_since { Ok(standing) } else { Err(Step::ReadLedger) }
    }

    fn refusal(&self) -> Step {
        let refusal = Step::Done(Route::Reject);
        if self.handling == Handling::Copy { self.once_stored(Disposition::Copied, refusal) } else { refusal }
    }

    fn once_stored(&self, disposition: Disposition, step: Step) -> Step {
        match self.storing {
            Storing::NotStarted => Step::Store(disposition),
            Storing::Started => Step::AwaitStored,
            Storing::Durable => step,
        }
    }

    fn without_bad(&self, shift: i32) -> Route {
        Route::Without { removed: self.bad.clone(), shift }
    }
}

const OUT_OF_ORDER: Route = Route::Fail(ResponseError::OutOfOrderSequenceNumber);
const FENCED: Route = Route::Fail(ResponseError::InvalidProducerEpoch);
