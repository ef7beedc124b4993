//! What the registry's answers mean under one rule, and which answers are still lacking.

use std::sync::Arc;

use super::rules::{Check, Dialect, OnOutage, PartRule, Versions};
use super::{Cause, Compiled, IdQuery, Knowledge, Lookup, Part, Query, Registration, SubjectVersion};
use crate::schema::framing::{Unopened, WireId};
use crate::schema::{Root, Schema};

/// How many of a subject's live versions a bare body is tried against, from the newest down.
const BARE_VERSIONS_MAX: usize = 100;
/// In one batch, the bodies whose first bytes the registry is asked about in case they are an id.
const RIVALS_ASKED_MAX: usize = 16;

/// For the keys or the values of one batch.
#[derive(Debug)]
pub(super) struct Inquiry {
    topic: Arc<str>,
    pub part: Part,
    pub rule: PartRule,
    /// `None` where the subject depends on the schema.
    pub fixed_subject: Option<String>,
    on_outage: OnOutage,
    pub unanswered: Vec<Unanswered>,
    /// Numbers at the start of bodies that are not known to be ids.
    strangers: Vec<WireId>,
    /// Whether an id that the registry was not asked about counts as unknown.
    pub gives_up: bool,
}

#[derive(Debug)]
pub(super) struct Unanswered {
    pub query: Query,
    pub subject: String,
    pub is_outage: bool,
    /// Otherwise the records have a verdict, which the answer is unlikely to change.
    pub is_needed: bool,
}

/// A schema that records named or were tried against.
#[derive(Debug)]
pub(super) struct Seen {
    /// `None` for a schema that bare bodies are tried against.
    pub id: Option<WireId>,
    /// Set where the message is known before the body is opened, or decides the subject.
    pub root: Option<Root>,
    pub standing: Standing,
    pub is_registered: bool,
    pub schema: Option<Arc<Compiled>>,
    pub subject: Option<String>,
    pub version: Option<SubjectVersion>,
    pub valid_records: u32,
}

#[derive(Debug, Clone)]
pub(super) enum Standing {
    /// Allowed here, if the body fits the schema.
    Checked,
    /// Allowed here, with any body.
    Admitted,
    /// The subject depends on which of the schema's messages a record is.
    ByMessage,
    Refused(Cause),
    Undecided,
    /// It has no verdict, and the rule lets it pass.
    Excused,
}

impl Inquiry {
    pub fn new(topic: &Arc<str>, part: Part, rule: PartRule, on_outage: OnOutage) -> Self {
        let fixed_subject =
            rule.file.as_ref().map(|file| file.name.clone()).or_else(|| rule.subject_for(topic, part, None));
        Self {
            topic: topic.clone(),
            part,
            rule,
            fixed_subject,
            on_outage,
            unanswered: vec![],
            strangers: vec![],
            gives_up: false,
        }
    }

    pub fn about_id(&mut self, id: WireId, root: Option<Root>, knowledge: &dyn Knowledge) -> Seen {
        let mut query = self.query_for(id, self.fixed_subject.as_deref());
        let mut lookup = self.look_up(&query, knowledge);
        let schema = lookup.first().and_then(|known| known.schema.clone().ok());
        let is_registered = lookup.first().is_some();
        let seen = Seen { id: Some(id), root, is_registered, schema, ..Seen::new(Standing::ByMessage) };

        let schema = seen.schema.as_ref().map(|compiled| &compiled.schema);
        if self.fixed_subject.is_none() && root.is_none() && matches!(schema, Some(Schema::Protobuf(_))) {
            return seen;
        }
        let record_name = schema.and_then(|schema| schema.record_name(root.unwrap_or_default()));
        let subject = self.rule.subject_for(&self.topic, self.part, record_name);
        if self.rule.dialect == Dialect::Apicurio && self.fixed_subject.is_none() && subject.is_some() {
            query = self.query_for(id, subject.as_deref());
            lookup = self.look_up(&query, knowledge);
        }
        let known = lookup.first();
        let version =
            known.zip(subject.as_ref()).and_then(|(known, subject)| known.version_in(subject, self.rule.versions));
        let standing = match (known, &subject, version) {
            (None, ..) if self.gives_up && !lookup.is_current => Standing::Refused(Cause::Unasked),
            (None, ..) => self.missing(query, &lookup, Cause::UnknownId),
            (Some(known), None, _) => self.unless_unusable(known, Standing::Refused(Cause::Unnamed)),
            (_, Some(_), None) => self.missing(query, &lookup, Cause::NotInSubject),
            (.., Some(version)) if version.deleted => self.missing(query, &lookup, Cause::Deleted),
            (.., Some(version)) if !self.rule.versions.spans(version.version) => {
                self.missing(query, &lookup, Cause::RuledOut(self.rule.versions))
            }
            (Some(known), _, Some(version)) => {
                self.unless_latest(version, (&query, &lookup), knowledge).unwrap_or_else(|| match schema {
                    _ if self.rule.check == Check::Id => Standing::Admitted,
                    Some(schema) if self.rule.framing.takes_any_body(schema) => Standing::Admitted,
                    _ => self.unless_unusable(known, Standing::Checked),
                })
            }
        };
        let schema = known.and_then(|known| known.schema.clone().ok()).or(seen.schema);
        Seen { standing, schema, version: version.cloned(), subject, ..seen }
    }

    /// Whether the first bytes of a body are a registered id. Such bytes are far more often data, so
    /// no record waits for an answer that is slow to come.
    pub fn is_registered(&mut self, id: WireId, knowledge: &dyn Knowledge) -> bool {
        if self.strangers.contains(&id) {
            return false;
        }
        let query = self.query_for(id, self.fixed_subject.as_deref());
        let lookup = self.look_up(&query, knowledge);
        if lookup.first().is_none() && self.strangers.len() < RIVALS_ASKED_MAX {
            self.strangers.push(id);
            if !lookup.is_current && !lookup.is_outage {
                self.note(query, &lookup, false);
            }
        }
        lookup.first().is_some()
    }

    /// The standing of every record while an optional subject is not known to exist.
    pub fn without_subject(&mut self, knowledge: &dyn Knowledge) -> Option<Standing> {
        let query = Query::Newest { subject: self.fixed_subject.as_deref()?.into(), count: 1 };
        match self.look_up(&query, knowledge) {
            lookup if lookup.first().is_some() => None,
            lookup if lookup.is_current => Some(Standing::Excused),
            lookup if lookup.was_missing => {
                self.note(query, &lookup, false);
                Some(Standing::Excused)
            }
            lookup => Some(self.wait_for(query, &lookup)),
        }
    }

    /// What a bare body can be, newest first, and the answer that it comes from.
    pub fn candidates(&mut self, knowledge: &dyn Knowledge) -> (Vec<Seen>, Lookup) {
        if let Some(file) = &self.rule.file {
            let lookup = Lookup { is_current: true, ..Lookup::default() };
            return (vec![self.candidate(Some(file.schema.clone()), None, Standing::Checked)], lookup);
        }
        let lookup = self.look_up(&self.query_for_candidates(), knowledge);
        let candidates = lookup.registrations.iter().flat_map(|all| all.iter()).enumerate().map(|(age, known)| {
            let version = known.versions().first();
            let is_allowed = (age == 0 || self.rule.versions != Versions::Latest)
                && version.is_some_and(|version| self.rule.versions.spans(version.version));
            let standing = match is_allowed {
                true => self.unless_unusable(known, Standing::Checked),
                false => Standing::Refused(Cause::RuledOut(self.rule.versions)),
            };
            self.candidate(known.schema.clone().ok(), version.cloned(), standing)
        });
        (candidates.collect(), lookup)
    }

    /// The standing of a bare body that fits no candidate, since it may fit a version that is not known yet.
    pub fn wait_for_candidates(&mut self, lookup: &Lookup) -> Standing {
        self.wait_for(self.query_for_candidates(), lookup)
    }

    fn candidate(&self, schema: Option<Arc<Compiled>>, version: Option<SubjectVersion>, standing: Standing) -> Seen {
        let root = schema.as_ref().and_then(|compiled| compiled.root_named(self.rule.message.as_deref()));
        let standing = match standing {
            Standing::Checked if root.is_none() => Standing::Refused(Cause::Unopened(Unopened::NoSuchName)),
            standing => standing,
        };
        Seen { root, schema, version, subject: self.fixed_subject.clone(), ..Seen::new(standing) }
    }

    fn unless_latest(
        &mut self,
        version: &SubjectVersion,
        (own_query, own_lookup): (&Query, &Lookup),
        knowledge: &dyn Knowledge,
    ) -> Option<Standing> {
        if self.rule.versions != Versions::Latest {
            return None;
        }
        let query = Query::Newest { subject: version.subject.clone(), count: 1 };
        let lookup = self.look_up(&query, knowledge);
        let cause = Cause::RuledOut(Versions::Latest);
        match lookup.first().and_then(|latest| latest.versions().first()) {
            Some(latest) if latest == version => None,
            _ if !lookup.is_current => Some(self.wait_for(query, &lookup)),
            // The id may have been registered again, as that latest version.
            _ => Some(self.missing(own_query.clone(), own_lookup, cause)),
        }
    }

    fn unless_unusable(&self, known: &Registration, otherwise: Standing) -> Standing {
        match &known.schema {
            Ok(_) => otherwise,
            Err(_) if self.on_outage == OnOutage::Pass => Standing::Excused,
            Err(error) => Standing::Refused(Cause::Unusable(error.clone())),
        }
    }

    /// What was missing a moment ago may have been registered since.
    fn missing(&mut self, query: Query, lookup: &Lookup, cause: Cause) -> Standing {
        if lookup.is_current { Standing::Refused(cause) } else { self.wait_for(query, lookup) }
    }

    fn wait_for(&mut self, query: Query, lookup: &Lookup) -> Standing {
        self.note(query, lookup, true);
        if lookup.is_outage && self.on_outage == OnOutage::Pass { Standing::Excused } else { Standing::Undecided }
    }

    fn note(&mut self, query: Query, lookup: &Lookup, is_needed: bool) {
        if !self.unanswered.iter().any(|noted| noted.is_needed == is_needed && noted.query == query) {
            let subject = self.asker().to_owned();
            self.unanswered.push(Unanswered { query, subject, is_outage: lookup.is_outage, is_needed });
        }
    }

    fn look_up(&self, query: &Query, knowledge: &dyn Knowledge) -> Lookup {
        knowledge.schema(query, self.asker())
    }

    fn asker(&self) -> &str {
        self.fixed_subject.as_deref().unwrap_or(&self.topic)
    }

    fn query_for(&self, id: WireId, subject: Option<&str>) -> Query {
        Query::Id(match self.rule.dialect {
            Dialect::Apicurio => IdQuery { id, context: None, subject: subject.map(Arc::from) },
            _ => IdQuery { id, context: self.rule.context.clone(), subject: None },
        })
    }

    fn query_for_candidates(&self) -> Query {
        Query::Newest { subject: self.asker().into(), count: BARE_VERSIONS_MAX }
    }
}

impl Seen {
    fn new(standing: Standing) -> Self {
        let (id, root, schema, subject, version) = Default::default();
        Self { id, root, standing, is_registered: true, schema, subject, version, valid_records: 0 }
    }
}
