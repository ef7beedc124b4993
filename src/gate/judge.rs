//! The verdict on one record.

use std::sync::Arc;

use super::inquiry::{Inquiry, Standing};
use super::part::PartJudge;
use super::rules::{PartRule, Rule};
use super::{Cause, Compiled, Knowledge, Part, Stake, SubjectVersion, Violation, Wanted};
use crate::schema::Root;
use crate::schema::framing::Framing;
use crate::wire::record::Record;

pub enum Verdict {
    Valid,
    /// The producer's fault.
    Invalid(Failure),
    /// Not the producer's fault: the same record may pass later.
    Undecided,
    /// It has no verdict, and the rule lets it pass.
    Excused,
}

/// What [`Judge::explain`] needs to make a [`Violation`].
pub struct Failure {
    pub part: Part,
    pub cause: Cause,
    /// Whether it got as far as an id or a version.
    pub(super) has_schema: bool,
}

/// A key or a value without its framing, and what it is read as.
pub struct Body {
    pub schema: Arc<Compiled>,
    pub root: Root,
    pub bytes: Vec<u8>,
}

/// Judges the records of one batch. It looks each id up once, so they all see the same registry.
#[derive(Debug)]
pub struct Judge {
    key: Option<PartJudge>,
    value: Option<PartJudge>,
}

impl Judge {
    pub fn new(topic: &Arc<str>, rule: &Rule) -> Self {
        let judge = |part, part_rule: &Option<PartRule>| {
            Some(PartJudge::new(Inquiry::new(topic, part, part_rule.clone()?, rule.on_outage)))
        };
        Self { key: judge(Part::Key, &rule.key), value: judge(Part::Value, &rule.value) }
    }

    #[inline(always)]
    pub fn judge(&mut self, record: &Record, knowledge: &dyn Knowledge) -> Verdict {
        let key = match &mut self.key {
            Some(judge) => judge.judge(record.key, record, knowledge),
            None => Verdict::Valid,
        };
        let value = match &mut self.value {
            Some(judge) if !matches!(key, Verdict::Invalid(_)) => judge.judge(record.value, record, knowledge),
            _ => return key,
        };
        if matches!((&key, &value), (_, Verdict::Valid) | (Verdict::Undecided, Verdict::Excused)) { key } else { value }
    }

    /// Counts the record that was just found valid under its schema versions.
    #[inline(always)]
    pub fn count_valid(&mut self, record: &Record) {
        for (judge, field) in [(&mut self.key, record.key), (&mut self.value, record.value)] {
            if let (Some(judge), Some(_)) = (judge, field) {
                judge.count_valid();
            }
        }
    }

    /// For the record that was judged last.
    pub fn explain(&self, failure: Failure, record: &Record) -> Violation {
        self.part(failure.part).expect("only a part that has a judge can fail").explain(failure, record)
    }

    /// How a part of the record that was judged last is read, whatever its verdict. `None` if its
    /// schema is not known or its framing is broken, and for the value behind a bad key.
    pub fn body(&self, part: Part, record: &Record) -> Option<Body> {
        self.part(part)?.body(record)
    }

    /// What the registry has to be asked, with `stake` where a record has no verdict without it.
    pub fn unanswered(&self, stake: Stake) -> impl Iterator<Item = Wanted> {
        let of_kind = move |is_needed, stake| {
            let all = self.parts().flat_map(|judge| &judge.inquiry.unanswered);
            all.filter(move |open| open.is_needed == is_needed).map(move |open| Wanted {
                query: open.query.clone(),
                subject: open.subject.clone(),
                stake,
            })
        };
        of_kind(true, stake).chain(of_kind(false, Stake::Report))
    }

    pub fn met_outage(&self) -> bool {
        self.parts().flat_map(|judge| &judge.inquiry.unanswered).any(|open| open.is_needed && open.is_outage)
    }

    /// How many ids the registry has said that it lacks, and how many it has yet to be asked about.
    pub(super) fn strange_ids(&self) -> (usize, usize) {
        let strange = || self.parts().flat_map(|judge| &judge.seen).filter(|seen| !seen.is_registered);
        let unknown = strange().filter(|seen| matches!(seen.standing, Standing::Refused(_))).count();
        (unknown, strange().count() - unknown)
    }

    pub(super) fn giving_up(mut self) -> Self {
        self.key.iter_mut().chain(&mut self.value).for_each(|judge| judge.inquiry.gives_up = true);
        self
    }

    pub fn versions_used(&self) -> Vec<(SubjectVersion, u32)> {
        let used = self.parts().flat_map(|judge| &judge.seen).filter(|seen| seen.valid_records > 0);
        used.filter_map(|seen| Some((seen.version.clone()?, seen.valid_records))).collect()
    }

    /// Whether single records can be compressed.
    pub(super) fn may_inflate(&self) -> bool {
        self.parts().any(|judge| judge.inquiry.rule.framing == Framing::Glue)
    }

    /// Runs `work` with a limit on what records decompress to, and returns how much that was.
    pub(super) fn within<T>(&mut self, allowed_bytes: usize, work: impl FnOnce(&mut Self) -> T) -> (T, usize) {
        self.key.iter_mut().chain(&mut self.value).for_each(|judge| judge.zlib.allow(allowed_bytes));
        let result = work(self);
        (result, self.key.iter_mut().chain(&mut self.value).map(|judge| judge.zlib.settle()).sum())
    }

    fn part(&self, part: Part) -> Option<&PartJudge> {
        if part == Part::Key { &self.key } else { &self.value }.as_ref()
    }

    fn parts(&self) -> impl Iterator<Item = &PartJudge> {
        self.key.iter().chain(&self.value)
    }
}
