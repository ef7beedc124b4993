//! What the gate needs to be told about the world.

use std::sync::Arc;

use uuid::Uuid;

use crate::schema::framing::SchemaId;
use crate::schema::{Schema, SchemaError};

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
    /// What is known of a schema id that is expected in `subject`. Where the subject depends on the
    /// schema, the topic stands in for it.
    fn schema(&self, id: SchemaId, subject: &str) -> Lookup;
}

#[derive(Debug, Clone, Default)]
pub struct Lookup {
    pub registration: Option<Arc<Registration>>,
    /// Whether this is recent enough to refuse a record by. If it is, no registration means that the
    /// registry has no such id.
    pub is_current: bool,
    /// Whether the registry fails or hangs. An id can also lack an answer because it was not asked about.
    pub is_outage: bool,
}

/// What a registry holds for one id.
#[derive(Debug)]
pub struct Registration {
    pub schema: Result<Arc<Schema>, SchemaError>,
    /// Sorted, so that a subject's live version comes before its deleted ones.
    versions: Vec<SubjectVersion>,
}

#[derive(Debug, Clone, PartialEq, Eq, PartialOrd, Ord)]
pub struct SubjectVersion {
    pub subject: Arc<str>,
    pub deleted: bool,
    pub version: i32,
}

impl Registration {
    pub fn new(schema: Result<Arc<Schema>, SchemaError>, mut versions: Vec<SubjectVersion>) -> Self {
        versions.sort_unstable();
        Self { schema, versions }
    }

    pub fn versions(&self) -> &[SubjectVersion] {
        &self.versions
    }

    pub fn version_in(&self, subject: &str) -> Option<&SubjectVersion> {
        let first = self.versions.partition_point(|version| *version.subject < *subject);
        self.versions.get(first).filter(|version| *version.subject == *subject)
    }
}
