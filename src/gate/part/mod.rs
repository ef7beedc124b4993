//! The verdict on a record's key, or on its value.

use super::inquiry::{Inquiry, Seen, Standing};
use super::judge::{Body, Failure, Verdict};
use super::rules::{Nulls, PartRule};
use super::{Cause, Knowledge, Lookup, Violation};
use crate::schema::framing::{
    self, Framing, MapEntries, Part, Place, Reading, SchemaId, Unframed, Unopened, WireId, Zlib,
};
use crate::schema::{Payload, Root, Schema};
use crate::wire::record::{Field, Record};

/// Distinct schemas in one batch's keys, or in its values. Real batches have a few.
const IDS_MAX: usize = 1000;

#[derive(Debug)]
pub(super) struct PartJudge {
    pub inquiry: Inquiry,
    /// Sorted by id and root; for bare bodies, newest first.
    pub seen: Vec<Seen>,
    /// The previous record's place in `seen`, which is nearly always the next one's too.
    last: usize,
    /// The id at `last`, if a record with that Confluent prefix needs at most its body checked.
    usual: Option<SchemaId>,
    /// Once it is known: the standing of every record, where an optional subject is missing.
    without_subject: Option<Option<Standing>>,
    /// For bare bodies, the answer that `seen` comes from.
    candidates: Option<Lookup>,
    pub zlib: Zlib,
}

impl PartJudge {
    pub fn new(inquiry: Inquiry) -> Self {
        let without_subject = (!inquiry.rule.is_subject_optional).then_some(None);
        Self { inquiry, seen: vec![], last: 0, usual: None, without_subject, candidates: None, zlib: Zlib::default() }
    }

    #[inline(always)]
    pub fn judge(&mut self, field: Option<Field>, record: &Record, knowledge: &dyn Knowledge) -> Verdict {
        if let Some((id, body)) = field.and_then(|field| framing::split(payload(field)))
            && (self.usual == Some(id) || self.make_usual(id))
            && !(record.has_headers() && has_id_header(record, self.inquiry.part))
            && match &self.seen[self.last] {
                Seen { standing: Standing::Checked, schema: Some(compiled), .. } => {
                    compiled.schema.check(Root::default(), body, self.rule().policy).is_ok()
                }
                _ => true,
            }
        {
            return Verdict::Valid;
        }
        self.judge_in_full(*record, knowledge)
    }

    /// Counts the key or value, not null, that was just found valid.
    #[inline(always)]
    pub fn count_valid(&mut self) {
        self.seen[self.last].valid_records += 1;
    }

    /// Points `last` at an id that was seen before, if it can be the usual one.
    #[inline(never)]
    fn make_usual(&mut self, id: SchemaId) -> bool {
        let takes_prefix = matches!(self.rule().framing, Framing::Confluent(Place::Any | Place::Prefix));
        let Some(Ok(place)) = takes_prefix.then(|| self.place_of(id.into(), None)) else { return false };
        let is_usual = match (&self.seen[place].standing, &self.seen[place].schema) {
            (Standing::Checked, Some(compiled)) => !matches!(compiled.schema, Schema::Protobuf(_)),
            (standing, _) => matches!(standing, Standing::Admitted),
        };
        if is_usual {
            (self.last, self.usual) = (place, Some(id));
        }
        is_usual
    }

    #[inline(never)]
    fn judge_in_full(&mut self, record: Record, knowledge: &dyn Knowledge) -> Verdict {
        let Some(framed) = self.framed(&record) else {
            return if self.rule().nulls == Nulls::Allow { Verdict::Valid } else { self.invalid(Cause::Null, false) };
        };
        self.usual = None;
        if let Some(standing) = self.without_subject.get_or_insert_with(|| self.inquiry.without_subject(knowledge)) {
            return verdict(standing, self.inquiry.part);
        }
        if self.rule().framing == Framing::None {
            return self.judge_bare(framed, knowledge);
        }
        let reading = match self.read(framed, &record) {
            Ok(reading) => reading,
            Err(unframed) => return self.invalid(Cause::Unframed(unframed), false),
        };
        // The rival goes first, so that `last` ends at the schema that the record is counted under.
        let rival = self.rule().framing.rival(&reading).filter(|rival| self.is_registered(rival.id, knowledge));
        let rival = rival.map(|rival| self.judge_reading(&rival, knowledge));
        match (self.judge_reading(&reading, knowledge), rival) {
            (Verdict::Invalid(Failure { cause: Cause::UnknownId, .. }), _)
                if let Some(unframed) = reading.as_unframed() =>
            {
                self.invalid(Cause::Unframed(unframed), false)
            }
            (own @ Verdict::Invalid(_), _) => own,
            (_, Some(Verdict::Invalid(Failure { cause, .. }))) => self.invalid(Cause::Rival(cause.into()), true),
            (Verdict::Valid, Some(rival)) | (_, Some(rival @ Verdict::Undecided)) => rival,
            (own, _) => own,
        }
    }

    fn judge_reading(&mut self, reading: &Reading, knowledge: &dyn Knowledge) -> Verdict {
        if !self.turn_to(reading.id, None, knowledge) {
            return self.invalid(Cause::TooManyIds(IDS_MAX), false);
        }
        if let Seen { standing: Standing::ByMessage, schema: Some(compiled), .. } = &self.seen[self.last] {
            match reading.open(&compiled.schema, self.inquiry.rule.map_entries, &mut self.zlib).map(|(root, _)| root) {
                Ok(root) if self.turn_to(reading.id, Some(root), knowledge) => {}
                Ok(_) => return self.invalid(Cause::TooManyIds(IDS_MAX), false),
                Err(unopened) => return self.invalid(Cause::Unopened(unopened), true),
            }
        }
        let Seen { standing: Standing::Checked, schema: Some(compiled), .. } = &self.seen[self.last] else {
            return verdict(&self.seen[self.last].standing, self.inquiry.part);
        };
        let PartRule { policy, map_entries, .. } = self.inquiry.rule;
        let opened =
            reading.open(&compiled.schema, self.inquiry.rule.map_entries, &mut self.zlib).map_err(Cause::Unopened);
        let check = |(root, body)| {
            let check = |root| compiled.schema.check(root, body, policy);
            check(root).map_err(|flaw| Cause::Payload(flaw.into()))?;
            let other = (map_entries == MapEntries::Both).then(|| reading.other_root(&compiled.schema, root)).flatten();
            other.map_or(Ok(()), check).map_err(|_| Cause::TwoMessages)
        };
        opened.and_then(check).map_or_else(|cause| self.invalid(cause, true), |()| Verdict::Valid)
    }

    /// A body with no id is valid if it fits any version that the rule allows.
    fn judge_bare(&mut self, body: Payload, knowledge: &dyn Knowledge) -> Verdict {
        let lookup = self.candidates.get_or_insert_with(|| {
            let (candidates, lookup) = self.inquiry.candidates(knowledge);
            self.seen = candidates;
            lookup
        });
        let (seen, part, policy) = (&self.seen, self.inquiry.part, self.inquiry.rule.policy);
        let check = |seen: &Seen| Some(seen.schema.as_ref()?.schema.check(seen.root?, body, policy));
        let is_allowed = |seen: &Seen| matches!(seen.standing, Standing::Checked);
        let mut places = (self.last..seen.len()).chain(0..self.last);
        if let Some(place) = places.find(|&place| is_allowed(&seen[place]) && check(&seen[place]) == Some(Ok(()))) {
            self.last = place;
            return Verdict::Valid;
        }
        if !lookup.is_current {
            return verdict(&self.inquiry.wait_for_candidates(lookup), part);
        }
        // The version that says most about it: one that it might fit, one that it does, or the newest allowed.
        let is_unusable =
            |seen: &Seen| matches!(seen.standing, Standing::Excused | Standing::Refused(Cause::Unusable(_)));
        let telling = (seen.iter().position(is_unusable))
            .or_else(|| seen.iter().position(|seen| !is_allowed(seen) && check(seen) == Some(Ok(()))))
            .or_else(|| seen.iter().position(is_allowed));
        self.last = telling.unwrap_or(0);
        match seen.get(self.last).map(|seen| (seen, check(seen))) {
            Some((seen, Some(Err(flaw)))) if is_allowed(seen) => self.invalid(Cause::Payload(flaw.into()), true),
            Some((seen, _)) => verdict(&seen.standing, part),
            None => self.invalid(Cause::NoSubject, false),
        }
    }

    /// Points `last` at a schema, unless that is one too many.
    fn turn_to(&mut self, id: WireId, root: Option<Root>, knowledge: &dyn Knowledge) -> bool {
        if self.seen.get(self.last).is_some_and(|seen| (seen.id, seen.root) == (Some(id), root)) {
            return true;
        }
        self.last = match self.place_of(id, root) {
            Ok(place) => place,
            Err(_) if self.seen.len() == IDS_MAX => return false,
            Err(place) => {
                self.seen.insert(place, self.inquiry.about_id(id, root, knowledge));
                place
            }
        };
        true
    }

    fn is_registered(&mut self, id: WireId, knowledge: &dyn Knowledge) -> bool {
        match self.place_of(id, None) {
            Ok(place) => self.seen[place].is_registered,
            // With no room to remember the answer, a second look at the record could come out differently.
            Err(_) if self.seen.len() == IDS_MAX => true,
            Err(_) => self.inquiry.is_registered(id, knowledge),
        }
    }

    fn place_of(&self, id: WireId, root: Option<Root>) -> Result<usize, usize> {
        self.seen.binary_search_by_key(&(Some(id), root), |seen| (seen.id, seen.root))
    }

    /// For the record that was judged last.
    pub fn explain(&self, Failure { part, cause, has_schema }: Failure, record: &Record) -> Violation {
        let Some(seen) = self.seen.get(self.last).filter(|_| has_schema) else {
            return Violation { part, subject: self.inquiry.fixed_subject.clone(), version: None, id: None, cause };
        };
        let cause = self.find_better(&cause, seen, record).unwrap_or(cause);
        let version = seen.version.as_ref().map(|version| version.version);
        Violation { part, subject: seen.subject.clone(), version, id: seen.id, cause }
    }

    /// A cause with the same reason, and with the path to the field or a guess at the mistake.
    fn find_better(&self, cause: &Cause, seen: &Seen, record: &Record) -> Option<Cause> {
        let (framed, policy) = (self.framed(record)?, self.rule().policy);
        let reading = seen.id.and_then(|_| self.read(framed, record).ok());
        if *cause == Cause::UnknownId {
            return reading?.looks_wider().then_some(Cause::HalfAnId);
        }
        let schema = &seen.schema.as_ref()?.schema;
        let mistake = || match reading {
            Some(reading) => reading.diagnose(schema, policy),
            None => framing::is_prefixed(framed, schema, policy).then_some(Unopened::Prefixed),
        };
        match cause {
            Cause::Payload(fault) if fault.flaw.is_limit() => {}
            Cause::Payload(_) | Cause::Unopened(Unopened::NoIndex | Unopened::NoZigzag | Unopened::NoSuchIndex) => {
                if let Some(mistake) = mistake() {
                    return Some(Cause::Unopened(mistake));
                }
            }
            _ => return None,
        }
        let Body { root, bytes, .. } = self.body(record)?;
        schema.explain(root, &bytes, policy).map(Cause::Payload)
    }

    /// For the record that was judged last.
    pub fn body(&self, record: &Record) -> Option<Body> {
        let (framed, mut zlib) = (self.framed(record)?, Zlib::default());
        let (compiled, (root, body)) = if self.rule().framing == Framing::None {
            let seen = self.seen.get(self.last)?;
            (seen.schema.as_ref()?, (seen.root?, framed))
        } else {
            let reading = self.read(framed, record).ok()?;
            let compiled = self.seen[self.place_of(reading.id, None).ok()?].schema.as_ref()?;
            (compiled, reading.open(&compiled.schema, self.inquiry.rule.map_entries, &mut zlib).ok()?)
        };
        Some(Body { schema: compiled.clone(), root, bytes: body.bytes().to_vec() })
    }

    fn read<'a>(&self, framed: Payload<'a>, record: &Record<'a>) -> Result<Reading<'a>, Unframed> {
        self.rule().framing.read(self.inquiry.part, framed, || record.headers())
    }

    fn framed<'a>(&self, record: &Record<'a>) -> Option<Payload<'a>> {
        if self.inquiry.part == Part::Key { record.key } else { record.value }.map(payload)
    }

    fn invalid(&self, cause: Cause, has_schema: bool) -> Verdict {
        Verdict::Invalid(Failure { part: self.inquiry.part, cause, has_schema })
    }

    #[inline(always)]
    fn rule(&self) -> &PartRule {
        &self.inquiry.rule
    }
}

/// For a standing that the body has no say in.
fn verdict(standing: &Standing, part: Part) -> Verdict {
    match standing {
        Standing::Admitted => Verdict::Valid,
        Standing::Refused(cause) => Verdict::Invalid(Failure { part, cause: cause.clone(), has_schema: true }),
        Standing::Excused => Verdict::Excused,
        Standing::Undecided | Standing::Checked | Standing::ByMessage => Verdict::Undecided,
    }
}

#[inline(always)]
fn payload(field: Field) -> Payload {
    Payload::at_start_of(field.onwards, field.len)
}

fn has_id_header(record: &Record, part: Part) -> bool {
    record.headers().any(|(name, _)| name == framing::header_name(part))
}

#[cfg(test)]
pub(super) mod tests;
