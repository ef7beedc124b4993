//! The verdict on one record.

use std::sync::Arc;

use super::rules::{Check, Nulls, OnOutage, PartRule, Rule};
use super::{Cause, Knowledge, Lookup, Part, SubjectVersion, Violation};
use crate::schema::framing::{self, SchemaId, Unframed};
use crate::schema::{Payload, Policy, Root, Schema};
use crate::wire::record::{Field, Record};

/// Distinct schema ids in one batch's keys, or in its values. Real batches have a few.
const IDS_MAX: usize = 1000;

pub enum Verdict {
    Valid,
    /// The producer's fault.
    Invalid(Failure),
    /// Not the producer's fault: the same record may pass later.
    Undecided,
    /// Undecided, and the rule lets it pass.
    Excused,
}

/// What [`Judge::explain`] needs to make a [`Violation`], found without allocating.
pub struct Failure {
    pub part: Part,
    id: Option<SchemaId>,
    pub cause: Cause,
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
            let (rule, on_outage) = (part_rule.clone()?, rule.on_outage);
            let fixed_subject = rule.subject_for(topic, part, None);
            Some(PartJudge { topic: topic.clone(), part, rule, fixed_subject, on_outage, ids: Vec::new(), last: 0 })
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
                judge.ids[judge.last].valid_records += 1;
            }
        }
    }

    pub fn explain(&self, failure: Failure, record: &Record) -> Violation {
        let (judge, field) = match failure.part {
            Part::Key => (&self.key, record.key),
            Part::Value => (&self.value, record.value),
        };
        judge.as_ref().expect("only a part that has a judge can fail").explain(failure, field)
    }

    /// The ids that the registry has to be asked about, each with its subject.
    pub fn unanswered(&self) -> impl Iterator<Item = (SchemaId, String)> {
        self.key.iter().chain(&self.value).flat_map(|judge| {
            let unanswered = judge.ids.iter().filter(|seen| matches!(seen.standing, Standing::Unanswered { .. }));
            unanswered.map(|seen| (seen.id, judge.fixed_subject.as_deref().unwrap_or(&judge.topic).to_owned()))
        })
    }

    pub fn met_outage(&self) -> bool {
        let mut ids = self.key.iter().chain(&self.value).flat_map(|judge| &judge.ids);
        ids.any(|seen| matches!(seen.standing, Standing::Unanswered { is_outage: true }))
    }

    pub fn versions_used(&self) -> Vec<(SubjectVersion, u32)> {
        let used =
            self.key.iter().chain(&self.value).flat_map(|judge| &judge.ids).filter(|seen| seen.valid_records > 0);
        used.filter_map(|seen| Some((seen.version.clone()?, seen.valid_records))).collect()
    }
}

#[derive(Debug)]
struct PartJudge {
    topic: Arc<str>,
    part: Part,
    rule: PartRule,
    /// `None` where the subject depends on the schema.
    fixed_subject: Option<String>,
    on_outage: OnOutage,
    /// Sorted by id.
    ids: Vec<SeenId>,
    /// The previous record's place in `ids`, which is nearly always the next one's too.
    last: usize,
}

#[derive(Debug)]
struct SeenId {
    id: SchemaId,
    standing: Standing,
    subject: Option<String>,
    version: Option<SubjectVersion>,
    valid_records: u32,
}

#[derive(Debug)]
enum Standing {
    /// Allowed here, if the body fits this schema.
    Checked(Arc<Schema>),
    /// Allowed here, with any body.
    Admitted,
    Refused(Cause),
    Unanswered {
        is_outage: bool,
    },
    /// Its schema cannot be loaded, and the rule lets such records pass.
    Excused,
}

impl PartJudge {
    #[inline(always)]
    fn judge(&mut self, field: Option<Field>, record: &Record, knowledge: &dyn Knowledge) -> Verdict {
        let part = self.part;
        let invalid = |id, cause| Verdict::Invalid(Failure { part, id, cause });
        let Some(field) = field else {
            return if self.rule.nulls == Nulls::Allow { Verdict::Valid } else { invalid(None, Cause::Null) };
        };
        if record.has_headers() && header_names_schema(record, part) {
            return invalid(None, Cause::Unframed(Unframed::InHeader));
        }
        let (id, body) = match framing::split(Payload::at_start_of(field.onwards, field.len)) {
            Ok(framed) => framed,
            Err(unframed) => return invalid(None, Cause::Unframed(unframed)),
        };
        if self.ids.get(self.last).is_none_or(|seen| seen.id != id) && !self.turn_to(id, knowledge) {
            return invalid(None, Cause::TooManyIds(IDS_MAX));
        }
        match &self.ids[self.last].standing {
            Standing::Checked(schema) => match schema.check(Root::default(), body, Policy::default()) {
                Ok(()) => Verdict::Valid,
                Err(flaw) => invalid(Some(id), Cause::Payload(flaw.into())),
            },
            Standing::Admitted => Verdict::Valid,
            Standing::Refused(cause) => invalid(Some(id), cause.clone()),
            Standing::Unanswered { is_outage: true } if self.on_outage == OnOutage::Pass => Verdict::Excused,
            Standing::Unanswered { .. } => Verdict::Undecided,
            Standing::Excused => Verdict::Excused,
        }
    }

    /// Points `last` at `id`, unless that is one id too many.
    #[inline(never)]
    fn turn_to(&mut self, id: SchemaId, knowledge: &dyn Knowledge) -> bool {
        self.last = match self.ids.binary_search_by_key(&id, |seen| seen.id) {
            Ok(place) => place,
            Err(_) if self.ids.len() == IDS_MAX => return false,
            Err(place) => {
                self.ids.insert(place, self.look_up(id, knowledge));
                place
            }
        };
        true
    }

    fn look_up(&self, id: SchemaId, knowledge: &dyn Knowledge) -> SeenId {
        let Lookup { registration, is_current, is_outage } =
            knowledge.schema(id, self.fixed_subject.as_deref().unwrap_or(&self.topic));
        let schema = registration.as_ref().map(|registration| &registration.schema);
        let record_name = schema.and_then(|schema| schema.as_ref().ok()?.record_name(Root::default()));
        let subject = self.rule.subject_for(&self.topic, self.part, record_name);
        let version =
            registration.as_ref().zip(subject.as_ref()).and_then(|(known, subject)| known.version_in(subject));

        // What was missing a moment ago may have been registered since.
        let missing = |cause| if is_current { Standing::Refused(cause) } else { Standing::Unanswered { is_outage } };
        let standing = match (schema, &subject, version) {
            (None, ..) => missing(Cause::UnknownId),
            (Some(Ok(_)), None, _) => Standing::Refused(Cause::Unnamed),
            (_, Some(_), None) => missing(Cause::NotInSubject),
            (.., Some(version)) if version.deleted => missing(Cause::Deleted),
            (.., Some(_)) if self.rule.check == Check::Id => Standing::Admitted,
            (Some(Ok(schema)), ..) if framing::takes_any_body(schema) => Standing::Admitted,
            (Some(Ok(schema)), ..) => Standing::Checked(schema.clone()),
            (Some(Err(_)), ..) if self.on_outage == OnOutage::Pass => Standing::Excused,
            (Some(Err(error)), ..) => Standing::Refused(Cause::Unusable(error.clone())),
        };
        SeenId { id, standing, version: version.cloned(), subject, valid_records: 0 }
    }

    fn explain(&self, Failure { part, id, mut cause }: Failure, field: Option<Field>) -> Violation {
        let Some(seen) = self.ids.get(self.last).filter(|seen| Some(seen.id) == id) else {
            return Violation { part, subject: self.fixed_subject.clone(), version: None, id, cause };
        };
        if let Standing::Checked(schema) = &seen.standing
            && let Some(Ok((_, body))) = field.map(|field| framing::split(field.bytes().into()))
            && let Some(fault) = schema.explain(Root::default(), body.bytes(), Policy::default())
        {
            cause = Cause::Payload(fault);
        }
        let version = seen.version.as_ref().map(|version| version.version);
        Violation { part, subject: seen.subject.clone(), version, id, cause }
    }
}

/// Newer Confluent consumers let this header overrule the prefix, and would read the record under a
/// schema that it was not checked against.
fn header_names_schema(record: &Record, part: Part) -> bool {
    let name: &[u8] = match part {
        Part::Key => b"__key_schema_id",
        Part::Value => b"__value_schema_id",
    };
    record.headers().any(|(key, value)| key == name && value.is_some())
}
