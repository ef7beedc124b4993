//! Reads every byte of one batch and sums up the verdicts on its records.

use super::judge::{Judge, Verdict};
use super::{Cause, Knowledge, Part, Reason, SubjectVersion, Violation};
use crate::wire::Malformed;
use crate::wire::batch::Batch;
use crate::wire::codec::{InflateError, Inflater};
use crate::wire::message_set::MessageSet;
use crate::wire::produce::FIRST_VERSION_WITH_BATCHES;
use crate::wire::record::{Record, RecordSet};

/// Bad records in a request that get their own entry in the reply. Clients take the unlisted ones
/// for innocent, so this is above what their largest default batches hold.
const LISTED_MAX: usize = 100_000;
/// Bad records in a batch, and in a request, whose entry has a full message.
const EXPLAINED_IN_BATCH_MAX: usize = 100;
const EXPLAINED_MAX: usize = 1000;

/// The work that one request may still cause.
pub struct Effort<'a> {
    inflater: &'a mut Inflater,
    /// Whether this is all the room there is, so that a batch that needs more is too large.
    is_utmost: bool,
    inflate_bytes_left: usize,
    listed_left: usize,
    explained_left: usize,
}

impl<'a> Effort<'a> {
    /// A request may decompress `rooms` times the inflater's room in all.
    pub fn new(inflater: &'a mut Inflater, rooms: usize, is_utmost: bool) -> Self {
        let inflate_bytes_left = inflater.room_bytes().saturating_mul(rooms);
        Self { inflater, is_utmost, inflate_bytes_left, listed_left: LISTED_MAX, explained_left: EXPLAINED_MAX }
    }
}

#[derive(Debug, Default)]
pub struct Findings {
    pub valid: u32,
    pub invalid: u32,
    pub undecided: u32,
    /// Undecided too, but the rule lets them pass.
    pub excused: u32,
    /// The size of the records after decompression, if they were read.
    pub(super) plain_bytes: usize,
    /// How many violations there were of each kind.
    pub kinds: Vec<(Part, Reason, u32)>,
    /// The first violations, in the order of `listed`. A fault of the whole batch is not listed.
    pub explained: Vec<Violation>,
    /// The index of each bad record.
    pub(super) listed: Vec<(i32, Reason)>,
    /// How many valid records used each schema version.
    pub versions: Vec<(SubjectVersion, u32)>,
    /// The records that may pass, if that was asked for and the batch has both those and bad ones.
    pub(super) survivors: Option<Vec<u8>>,
}

/// The batch needs a greater [`Effort`].
pub struct NeedsRoom;

/// With `salvage`, it also rebuilds the batch without its bad records.
pub fn inspect(
    bytes: &[u8],
    version: i16,
    judge: &mut Judge,
    knowledge: &dyn Knowledge,
    effort: &mut Effort,
    salvage: bool,
) -> Result<Findings, NeedsRoom> {
    // Brokers check no magic in the early versions, so those can hold either kind.
    let inspected = if version < FIRST_VERSION_WITH_BATCHES && MessageSet::is_one(bytes) {
        MessageSet::open(bytes).map(|set| inspect_set(&set, judge, knowledge, effort, salvage))
    } else {
        Batch::only(bytes).map(|batch| inspect_set(&batch, judge, knowledge, effort, salvage))
    };
    inspected.unwrap_or_else(|malformed| Ok(Findings::of_bad_batch(1, Cause::Malformed(malformed))))
}

fn inspect_set(
    batch: &impl RecordSet,
    judge: &mut Judge,
    knowledge: &dyn Knowledge,
    effort: &mut Effort,
    salvage: bool,
) -> Result<Findings, NeedsRoom> {
    // The count is only a claim until the records were read, and it must not swamp the metrics.
    let claimed = batch.claimed_count().clamp(1, LISTED_MAX as i32) as u32;
    let bad_batch = |cause| Ok(Findings::of_bad_batch(claimed, cause));
    if let Err(malformed) = batch.verify() {
        return bad_batch(Cause::Malformed(malformed));
    }

    let is_compressed = batch.is_compressed();
    if effort.inflate_bytes_left == 0 && (is_compressed || judge.may_inflate()) {
        // Earlier batches used up the request's share, which is not this one's fault.
        return if effort.is_utmost {
            Ok(Findings { undecided: claimed, ..Findings::default() })
        } else {
            Err(NeedsRoom)
        };
    }
    let room_bytes = effort.inflater.room_bytes();
    let inflated = batch.inflate(effort.inflater);
    if is_compressed {
        effort.inflate_bytes_left = effort.inflate_bytes_left.saturating_sub(inflated.map_or(room_bytes, <[u8]>::len));
    }
    let plain = match inflated {
        Ok(plain) => plain,
        Err(InflateError::NoRoom) if effort.is_utmost => return bad_batch(Cause::InflatesPast(room_bytes)),
        Err(InflateError::NoRoom) => return Err(NeedsRoom),
        Err(InflateError::Malformed(malformed)) => return bad_batch(Cause::Malformed(malformed)),
    };

    let explained_max = effort.explained_left.min(EXPLAINED_IN_BATCH_MAX);
    // Records that are compressed one by one share the room that their batch has left.
    let spare_bytes = room_bytes - if is_compressed { plain.len() } else { 0 };
    let (judged, inflated_bytes) = judge.within(spare_bytes, |judge| {
        judge_records(batch.reader(plain), judge, knowledge, effort.listed_left, explained_max)
    });
    effort.inflate_bytes_left = effort.inflate_bytes_left.saturating_sub(inflated_bytes);
    let mut findings = match judged {
        _ if inflated_bytes > spare_bytes && effort.is_utmost => return bad_batch(Cause::InflatesPast(room_bytes)),
        _ if inflated_bytes > spare_bytes => return Err(NeedsRoom),
        Ok(findings) => findings,
        Err(malformed) => return bad_batch(Cause::Malformed(malformed)),
    };
    findings.plain_bytes = plain.len() + inflated_bytes;
    effort.listed_left -= findings.listed.len();
    effort.explained_left -= findings.explained.len();
    if salvage && findings.invalid > 0 && findings.valid + findings.excused > 0 {
        let mut read = batch.reader(plain);
        let all = std::iter::from_fn(|| read().ok().flatten());
        findings.survivors = Some(batch.with_only(
            all.filter(|record| matches!(judge.judge(record, knowledge), Verdict::Valid | Verdict::Excused)),
        ));
    }
    Ok(findings)
}

fn judge_records<'a>(
    mut read: impl FnMut() -> Result<Option<Record<'a>>, Malformed>,
    judge: &mut Judge,
    knowledge: &dyn Knowledge,
    listed_max: usize,
    explained_max: usize,
) -> Result<Findings, Malformed> {
    let mut findings = Findings::default();
    let mut index = 0;
    while let Some(record) = read()? {
        match judge.judge(&record, knowledge) {
            Verdict::Valid => {
                findings.valid += 1;
                judge.count_valid(&record);
            }
            Verdict::Undecided => findings.undecided += 1,
            Verdict::Excused => findings.excused += 1,
            Verdict::Invalid(failure) => {
                let reason = failure.cause.reason();
                findings.count_violation(failure.part, reason);
                if findings.listed.len() < listed_max {
                    findings.listed.push((index, reason));
                    if findings.explained.len() < explained_max {
                        findings.explained.push(judge.explain(failure, &record));
                    }
                }
            }
        }
        index += 1;
    }
    findings.versions = judge.versions_used();
    Ok(findings)
}

impl Findings {
    pub fn records(&self) -> u32 {
        self.valid + self.invalid + self.undecided + self.excused
    }

    pub(super) fn of_bad_batch(records: u32, cause: Cause) -> Self {
        let kinds = vec![(Part::Value, cause.reason(), 1)];
        Self { invalid: records, kinds, explained: vec![Violation::of_batch(cause)], ..Self::default() }
    }

    fn count_violation(&mut self, part: Part, reason: Reason) {
        self.invalid += 1;
        match self.kinds.iter_mut().find(|kind| (kind.0, kind.1) == (part, reason)) {
            Some((.., count)) => *count += 1,
            None => self.kinds.push((part, reason, 1)),
        }
    }
}
