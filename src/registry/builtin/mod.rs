//! The built-in registry. Its only store is a Kafka topic, which every replica reads and may write.

mod entry;
mod log;
mod rest;
mod state;

use std::sync::Arc;

use async_trait::async_trait;
use entry::Content;
use log::Log;
pub use log::TOPIC;
pub use rest::router;
use state::Version;

use super::{Answer, Document, Outage, Reference, Source, load};
use crate::gate::IdQuery;
use crate::kafka::Cluster;
use crate::schema::framing::WireId;
use crate::schema::{Definition, Format, SchemaError};

const SUBJECT_BYTES_MAX: usize = 1000;

pub struct Builtin {
    log: Log,
}

/// Why a call was not served.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    #[error("Subject {0:?} not found.")]
    NoSubject(String),
    #[error("Version {0} not found.")]
    NoVersion(i32),
    #[error("Schema not found.")]
    NoSchema,
    #[error("Subject {0:?} has no compatibility level of its own.")]
    NoSubjectConfig(String),
    #[error("Invalid schema: {0}")]
    InvalidSchema(#[from] SchemaError),
    #[error("{0:?} is not a version: use a number from 1 up, or \"latest\".")]
    InvalidVersion(String),
    #[error("This registry does not check compatibility, so its only level is NONE.")]
    InvalidLevel,
    #[error("A subject has 1 to {SUBJECT_BYTES_MAX} bytes and no control characters.")]
    InvalidSubject,
    #[error("The schema, its metadata or its rule set is too large or too deeply nested.")]
    TooLarge,
    #[error("The registry is full.")]
    Full,
    #[error("Writes need the registry's username and password.")]
    Unauthorized,
    /// The cause names brokers, so only the log has it.
    #[error("The registry's topic is not available. The proxy's log says why.")]
    Store(#[from] Outage),
}

impl Builtin {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        Self { log: Log::new(cluster) }
    }

    /// Creates the topic if need be, and reads it. It waits for brokers that are away, and fails
    /// only on what an operator has to mend.
    pub async fn open(&self) -> anyhow::Result<()> {
        self.log.open().await
    }

    /// Registers a schema, unless the subject has it already.
    pub async fn register(&self, subject: &str, content: impl Into<Content>) -> Result<Version, Refusal> {
        if !(1..=SUBJECT_BYTES_MAX).contains(&subject.len()) || subject.contains(char::is_control) {
            return Err(Refusal::InvalidSubject);
        }
        self.log.catch_up().await?;
        let content = Arc::new(self.canonical(content.into()).await?);
        if let Some(inlined) = self.find_inlined(subject, &content).await? {
            return Ok(inlined);
        }
        self.log.commit(|state| state.registration(subject, &content)).await?;
        self.log.state().find(subject, &content)
    }

    /// The version of a subject that is this schema.
    async fn find(&self, subject: &str, content: Content) -> Result<Version, Refusal> {
        self.log.catch_up().await?;
        let content = self.canonical(content).await?;
        match self.find_inlined(subject, &content).await? {
            Some(inlined) => Ok(inlined),
            None => self.log.state().find(subject, &content),
        }
    }

    /// The subjects and versions that hold a schema.
    async fn uses(&self, id: WireId) -> Answer<Vec<(Arc<str>, i32)>> {
        self.log.catch_up().await?;
        let state = self.log.state();
        Ok(state.schema_by(id).and_then(|schema| state.uses(schema.id)))
    }

    /// Java sends an Avro schema with its referenced types spelled out and no references.
    async fn find_inlined(&self, subject: &str, sent: &Content) -> Result<Option<Version>, Refusal> {
        let is_inlined = sent.document.schema_type == Format::Avro && sent.document.references.is_empty();
        if !is_inlined || self.log.state().find(subject, sent).is_ok() {
            return Ok(None);
        }
        let versions = self.log.state().versions(subject).unwrap_or_default();
        for version in versions.into_iter().rev() {
            let stored = &version.schema.content;
            if stored.document.schema_type == Format::Avro
                && !stored.document.references.is_empty()
                && (&stored.metadata, &stored.rule_set) == (&sent.metadata, &sent.rule_set)
                && self.print(&stored.document, Definition::inlined_text).await? == sent.document.schema
            {
                return Ok(Some(version));
            }
        }
        Ok(None)
    }

    /// The form in which equal schemas are equal.
    async fn canonical(&self, mut content: Content) -> Result<Content, Refusal> {
        for reference in content.document.references.iter_mut().filter(|reference| reference.version == state::LATEST) {
            let latest = self.log.state().version(&reference.subject, state::LATEST);
            reference.version = latest.map_or(state::LATEST, |latest| latest.version);
        }
        content.document.schema = self.print(&content.document, Definition::canonical_text).await?;
        Ok(content)
    }

    async fn print(
        &self,
        document: &Document,
        print: fn(&Definition) -> Result<String, SchemaError>,
    ) -> Result<String, Refusal> {
        let definition = load::define(self, document.clone()).await??;
        Ok(load::off_thread(move || print(&definition)).await?)
    }
}

#[async_trait]
impl Source for Builtin {
    async fn schema(&self, query: &IdQuery) -> Answer<Document> {
        Ok(self.log.stored(|state| state.schema_by(query.id)).await?.map(|schema| schema.content.document.clone()))
    }

    async fn versions(&self, query: &IdQuery, _with_deleted: bool) -> Answer<Vec<(Arc<str>, i32)>> {
        self.uses(query.id).await
    }

    async fn newest(&self, subject: &str, count: usize) -> Result<Vec<Reference>, Outage> {
        self.log.catch_up().await?;
        let versions = self.log.state().versions(subject).unwrap_or_default();
        Ok(versions.iter().rev().take(count).map(|version| Reference::to(subject, version.version)).collect())
    }

    /// A referenced version is earlier in the log than whatever refers to it, so it has been read.
    async fn referenced(&self, reference: &Reference) -> Answer<Document> {
        let version = self.log.state().version(&reference.subject, reference.version);
        Ok(version.ok().map(|version| version.schema.content.document.clone()))
    }
}
