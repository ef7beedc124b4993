//! Reads every byte of one batch and sums up the verdicts on its records.

use super::judge::{Judge, Verdict};
use super::{Cause, Part, Reason, SubjectVersion, Violation};
use crate::wire::Malformed;
use crate::wire::batch::Batch;
use crate::wire::codec::{Codec, InflateError, Inflater};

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
    /// How many violations there were of each kind.
    pub kinds: Vec<(Part, Reason, u32)>,
    /// The first violations, in the order of `listed`. A fault of the whole batch is not listed.
    pub explained: Vec<Violation>,
    /// The index of each bad record.
    pub(super) listed: Vec<(i32, Reason)>,
    /// How many valid records used each schema version.
    pub versions: Vec<(SubjectVersion, u32)>,
    /// The batch without its bad records, if that was asked for and it has good ones too.
    pub(super) survivors: Option<Vec<u8>>,
}

/// The batch needs a greater [`Effort`].
pub struct NeedsRoom;

pub fn inspect(bytes: &[u8], judge: &mut Judge, effort: &mut Effort, salvage: bool) -> Result<Findings, NeedsRoom> {
    let batch = match Batch::only(bytes) {
        Ok(batch) => batch,
        Err(malformed) => return Ok(Findings::of_bad_batch(1, Cause::Malformed(malformed))),
    };
    // The count is only a claim until the records were read, and it must not swamp the metrics.
    let claimed = batch.header.count.clamp(1, LISTED_MAX as i32) as u32;
    let bad_batch = |cause| Ok(Findings::of_bad_batch(claimed, cause));
    if !batch.crc_matches() {
        return bad_batch(Cause::WrongCrc);
    }
    if let Err(malformed) = batch.check_produced() {
        return bad_batch(Cause::Malformed(malformed));
    }

    let is_compressed = batch.codec != Codec::None;
    if is_compressed && effort.inflate_bytes_left == 0 {
        // Earlier batches used up the request's share, which is not this one's fault.
        return if effort.is_utmost {
            Ok(Findings { undecided: claimed, ..Findings::default() })
        } else {
            Err(NeedsRoom)
        };
    }
    let room_bytes = effort.inflater.room_bytes();
    let inflated = effort.inflater.inflate(batch.codec, batch.payload);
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
    let mut findings = match judge_records(&batch, plain, judge, effort.listed_left, explained_max) {
        Ok(findings) => findings,
        Err(malformed) => return bad_batch(Cause::Malformed(malformed)),
    };
    effort.listed_left -= findings.listed.len();
    effort.explained_left -= findings.explained.len();
    if salvage && findings.invalid > 0 && findings.invalid < findings.records() {
        let mut records = batch.records(plain);
        let all = std::iter::from_fn(|| records.read().ok().flatten());
        findings.survivors =
            Some(batch.with_only(all.filter(|record| !matches!(judge.judge(record), Verdict::Invalid(_)))));
    }
    Ok(findings)
}

fn judge_records(
    batch: &Batch,
    plain: &[u8],
    judge: &mut Judge,
    listed_max: usize,
    explained_max: usize,
) -> Result<Findings, Malformed> {
    let mut findings = Findings::default();
    let mut records = batch.records(plain);
    let mut index = 0;
    while let Some(record) = records.read()? {
        if record.offset_delta != index {
            return Err(Malformed::Invalid("its offset deltas do not count up from 0"));
        }
        match judge.judge(&record) {
            Verdict::Valid => {
                findings.valid += 1;
                judge.count_valid(&record);
            }
            Verdict::Undecided => findings.undecided += 1,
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
        self.valid + self.invalid + self.undecided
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
