//! Fetches everything about one schema id, in as few requests as what is already known allows.

use std::collections::HashSet;
use std::sync::Arc;

use tokio::sync::Semaphore;

use super::{Document, Outage, Source};
use crate::gate::{Registration, SubjectVersion};
use crate::schema::framing::SchemaId;
use crate::schema::{Definition, Import, SCHEMA_BYTES_MAX, SchemaError};

/// References of one schema, direct and indirect.
const IMPORTS_MAX: usize = 1000;
/// At once. A parse takes many times its text in memory.
const PARSES_MAX: usize = 2;

/// What an earlier load found.
pub struct Earlier {
    pub registration: Arc<Registration>,
    /// Whether its schema can be kept while its versions stay the same. An id is given to another
    /// schema only when a registry is rebuilt.
    pub is_trusted: bool,
}

pub struct Loaded {
    pub registration: Registration,
    pub kept_schema: bool,
}

/// `subject` is where a producer expects the id, if one is waiting.
pub async fn load(
    source: &dyn Source,
    id: SchemaId,
    subject: Option<&str>,
    earlier: Option<Earlier>,
) -> Result<Option<Loaded>, Outage> {
    let mut document = None;
    if earlier.is_none() {
        // Asked first, so that a made-up id costs one request.
        let Some(found) = source.schema(id).await? else { return Ok(None) };
        document = Some(found);
    }
    let Some(versions) = versions(source, id, subject, earlier.as_ref()).await? else { return Ok(None) };

    let kept = earlier.filter(|earlier| earlier.is_trusted && earlier.registration.versions() == versions);
    if let Some(Ok(schema)) = kept.map(|earlier| earlier.registration.schema.clone()) {
        return Ok(Some(Loaded { registration: Registration::new(Ok(schema), versions), kept_schema: true }));
    }
    if document.is_none() {
        document = source.schema(id).await?;
    }
    let Some(document) = document else { return Ok(None) };
    let schema = match define(source, document).await? {
        Ok(definition) => off_thread(move || definition.compile().map(Arc::new)).await,
        Err(error) => Err(error),
    };
    Ok(Some(Loaded { registration: Registration::new(schema, versions), kept_schema: false }))
}

async fn versions(
    source: &dyn Source,
    id: SchemaId,
    subject: Option<&str>,
    earlier: Option<&Earlier>,
) -> Result<Option<Vec<SubjectVersion>>, Outage> {
    let Some(live) = source.versions(id, false).await? else { return Ok(None) };
    let earlier = earlier.iter().flat_map(|earlier| earlier.registration.versions());
    let mut all: HashSet<_> = earlier.map(|known| (known.subject.clone(), known.version)).collect();
    let live: HashSet<_> = live.into_iter().collect();
    all.extend(live.iter().cloned());
    // Deleted versions only tell one refusal from another, so they are fetched only for a refusal.
    if subject.is_some_and(|expected| !all.iter().any(|(subject, _)| **subject == *expected)) {
        all.extend(source.versions(id, true).await?.into_iter().flatten());
    }
    let mut versions: Vec<_> = all
        .into_iter()
        .map(|entry| SubjectVersion { deleted: !live.contains(&entry), subject: entry.0, version: entry.1 })
        .collect();
    versions.sort_unstable();
    Ok(Some(versions))
}

/// Fetches what a document refers to, depth first. The first use of a name decides what it means,
/// which also ends cycles.
pub async fn define(source: &dyn Source, document: Document) -> Result<Result<Definition, SchemaError>, Outage> {
    let (mut imports, mut named, mut bytes) = (Vec::new(), HashSet::new(), 0);
    let mut own_references = document.references.into_iter();
    let mut open: Vec<(Import, std::vec::IntoIter<_>)> = Vec::new();
    loop {
        let Some(reference) = open.last_mut().map_or(&mut own_references, |(_, references)| references).next() else {
            let Some((import, _)) = open.pop() else { break };
            imports.push(import);
            continue;
        };
        if !named.insert(reference.name.clone()) {
            continue;
        }
        let Some(Document { schema: text, references, .. }) = source.referenced(&reference).await? else {
            let super::Reference { name, subject, version } = reference;
            return Ok(Err(SchemaError(format!("reference {name:?}: subject {subject:?} has no version {version}"))));
        };
        bytes += text.len();
        if named.len() > IMPORTS_MAX || bytes > SCHEMA_BYTES_MAX {
            return Ok(Err(SchemaError(format!(
                "it has over {IMPORTS_MAX} references, or {} MiB of them",
                SCHEMA_BYTES_MAX >> 20
            ))));
        }
        open.push((Import { name: reference.name, text }, references.into_iter()));
    }
    Ok(Ok(Definition { format: document.schema_type, text: document.schema, imports }))
}

/// Parses on another thread, because a large schema takes milliseconds.
pub async fn off_thread<T: Send + 'static>(
    parse: impl FnOnce() -> Result<T, SchemaError> + Send + 'static,
) -> Result<T, SchemaError> {
    static TURNS: Semaphore = Semaphore::const_new(PARSES_MAX);
    let turn = TURNS.acquire().await;
    tokio::task::spawn_blocking(move || (parse(), turn).0)
        .await
        .unwrap_or_else(|failure| Err(SchemaError(failure.to_string())))
}
