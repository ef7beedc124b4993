//! What the gate needs to be told about the world.

use std::fmt;
use std::sync::Arc;

use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::rules::Versions;
use crate::schema::framing::{SchemaId, WireId};
use crate::schema::{Definition, Root, Schema, SchemaError};

/// Like [`Knowledge`], it answers from memory.
pub trait Topics {
    fn name(&self, id: Uuid) -> Option<Arc<str>>;

    /// Whether the ledger has any stream of this topic.
    fn has_cuts(&self, topic: &str) -> bool;

    /// Whether a batch of an idempotent producer can be cut, which takes DescribeProducers.
    fn can_cut(&self) -> bool;
}

/// Answers from memory, without waiting.
pub trait Knowledge {
    /// What is known in answer to a query, for records that belong in `subject`. Where the subject
    /// depends on the schema, the topic stands in for it.
    fn schema(&self, query: &Query, subject: &str) -> Lookup;
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Query {
    /// Its answer is one registration.
    Id(IdQuery),
    /// Its answer has one for each of a subject's newest live versions, newest first.
    Newest { subject: Arc<str>, count: usize },
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct IdQuery {
    #[serde(with = "TaggedId")]
    pub id: WireId,
    /// Each of Confluent's contexts counts its ids from 1.
    pub context: Option<Arc<str>>,
    /// For Apicurio, which can tell whether a subject holds an id, but not which subjects do.
    pub subject: Option<Arc<str>>,
}

/// Reports show an id bare, but a stored query has to keep its kind.
#[derive(Serialize, Deserialize)]
#[serde(remote = "WireId", rename_all = "snake_case")]
enum TaggedId {
    Number(i64),
    Global(i64),
    Uuid(Uuid),
}

#[derive(Debug, Clone, Default)]
pub struct Lookup {
    pub registrations: Option<Arc<[Registration]>>,
    /// Whether this is recent enough to refuse a record by. If it is, no registrations means that the
    /// registry has no such id or subject.
    pub is_current: bool,
    /// Whether the registry's last answer, current or not, was that it has no such thing.
    pub was_missing: bool,
    /// Whether the registry fails or hangs. A query can also lack an answer because it was not put.
    pub is_outage: bool,
}

/// What a registry holds for one schema.
#[derive(Debug, PartialEq)]
pub struct Registration {
    pub schema: Result<Arc<Compiled>, SchemaError>,
    /// Sorted, so that a subject's live versions come before its deleted ones.
    versions: Vec<SubjectVersion>,
}

/// A schema, with the text that it came from.
#[derive(Debug)]
pub struct Compiled {
    pub schema: Schema,
    pub definition: Definition,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct SubjectVersion {
    pub subject: Arc<str>,
    pub deleted: bool,
    pub version: i32,
}

impl Registration {
    pub fn new(schema: Result<Arc<Compiled>, SchemaError>, mut versions: Vec<SubjectVersion>) -> Self {
        versions.sort_unstable();
        Self { schema, versions }
    }

    pub fn versions(&self) -> &[SubjectVersion] {
        &self.versions
    }

    /// The version in a subject that stands best: live, among those `allowed`, and newest.
    pub fn version_in(&self, subject: &str, allowed: Versions) -> Option<&SubjectVersion> {
        let first = self.versions.partition_point(|version| *version.subject < *subject);
        let held = self.versions[first..].iter().take_while(|version| *version.subject == *subject);
        held.max_by_key(|version| (!version.deleted, allowed.spans(version.version), version.version))
    }
}

impl Lookup {
    pub fn first(&self) -> Option<&Registration> {
        self.registrations.as_ref()?.first()
    }
}

impl Compiled {
    pub fn new(definition: Definition) -> Result<Arc<Self>, SchemaError> {
        Ok(Arc::new(Self { schema: definition.compile()?, definition }))
    }

    /// The Protobuf message of that name, or else the first. Other formats have only one root.
    pub fn root_named(&self, message: Option<&str>) -> Option<Root> {
        match (&self.schema, message) {
            (Schema::Protobuf(program), Some(name)) => program.named(name),
            (Schema::Protobuf(program), None) => program.nested(None, 0),
            _ => Some(Root::default()),
        }
    }
}

impl PartialEq for Compiled {
    fn eq(&self, other: &Self) -> bool {
        std::ptr::eq(self, other) || self.definition == other.definition
    }
}

impl From<SchemaId> for Query {
    fn from(id: SchemaId) -> Self {
        Self::Id(IdQuery { id: id.into(), context: None, subject: None })
    }
}

impl fmt::Display for Query {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Id(IdQuery { id, context: Some(context), .. }) => write!(f, "{id} in context {context}"),
            Self::Id(IdQuery { id, .. }) => write!(f, "{id}"),
            Self::Newest { subject, .. } => write!(f, "subject {subject}"),
        }
    }
}

/// For a judge that needs no answers: it has a schema file, or remembers them all.
pub struct NoRegistry;

impl Knowledge for NoRegistry {
    fn schema(&self, _: &Query, _: &str) -> Lookup {
        Lookup::default()
    }
}
