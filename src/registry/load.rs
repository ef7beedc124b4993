//! Fetches the answer to one query, in as few requests as what is already known allows.

use std::collections::HashSet;
use std::sync::Arc;

use futures_util::{StreamExt, TryStreamExt, stream};
use tokio::sync::Semaphore;

use super::{Answer, Document, Outage, Reference, Source};
use crate::gate::{Compiled, IdQuery, Query, Registration, SubjectVersion};
use crate::schema::{Definition, Import, SCHEMA_BYTES_MAX, SchemaError};

/// References of one schema, direct and indirect.
const IMPORTS_MAX: usize = 1000;
/// At once. A parse takes many times its text in memory.
const PARSES_MAX: usize = 2;
const VERSIONS_AT_ONCE: usize = 8;

/// What an earlier load found.
pub struct Earlier {
    pub registrations: Arc<[Registration]>,
    /// Whether its schemas can be kept while their versions stay the same. An id is given to another
    /// schema only when a registry is rebuilt.
    pub is_trusted: bool,
}

pub struct Loaded {
    pub registrations: Vec<Registration>,
    /// Whether any schema was kept and not read again.
    pub kept_schema: bool,
}

/// `asker` is the subject that a waiting producer's records belong in.
pub async fn load(source: &dyn Source, query: &Query, asker: Option<&str>, earlier: Option<Earlier>) -> Answer<Loaded> {
    let (known, is_trusted) =
        earlier.as_ref().map_or((&[][..], false), |earlier| (&earlier.registrations, earlier.is_trusted));
    match query {
        Query::Id(query) => by_id(source, query, asker, known.first(), is_trusted).await,
        Query::Newest { subject, count } => newest(source, subject, *count, known, is_trusted).await,
    }
}

async fn by_id(
    source: &dyn Source,
    query: &IdQuery,
    asker: Option<&str>,
    earlier: Option<&Registration>,
    is_trusted: bool,
) -> Answer<Loaded> {
    let mut document = None;
    if earlier.is_none() {
        // Asked first, so that a made-up id costs one request.
        let Some(found) = source.schema(query).await? else { return Ok(None) };
        document = Some(found);
    }
    let Some(versions) = versions(source, query, asker, earlier).await? else { return Ok(None) };

    let kept = earlier.filter(|earlier| is_trusted && earlier.versions() == versions);
    if let Some(Ok(schema)) = kept.map(|earlier| earlier.schema.clone()) {
        return Ok(Some(Loaded { registrations: vec![Registration::new(Ok(schema), versions)], kept_schema: true }));
    }
    if document.is_none() {
        document = source.schema(query).await?;
    }
    let Some(document) = document else { return Ok(None) };
    let schema = compile(source, document, earlier).await?;
    Ok(Some(Loaded { registrations: vec![Registration::new(schema, versions)], kept_schema: false }))
}

async fn newest(
    source: &dyn Source,
    subject: &Arc<str>,
    count: usize,
    earlier: &[Registration],
    is_trusted: bool,
) -> Answer<Loaded> {
    let read = async |reference: Reference, may_keep: bool| {
        let versions = vec![SubjectVersion { subject: subject.clone(), deleted: false, version: reference.version }];
        let earlier = earlier.iter().find(|earlier| earlier.versions() == versions);
        let schema = match earlier.filter(|_| may_keep) {
            Some(Registration { schema: Ok(schema), .. }) => Ok(schema.clone()),
            _ => match source.referenced(&reference).await? {
                Some(document) => compile(source, document, earlier).await?,
                None => return Ok(None),
            },
        };
        Ok(Some(Registration::new(schema, versions)))
    };
    let mut listed = source.newest(subject, count).await?.into_iter();
    let Some(latest) = listed.next() else { return Ok(None) };
    // A subject that is deleted for good counts from 1 again, which only its text shows.
    let latest = read(latest, false).await?;
    let kept_schema = is_trusted && latest.as_ref().is_some_and(|latest| earlier.contains(latest));
    let older: Vec<_> = listed.map(|reference| read(reference, kept_schema)).collect();
    let older: Vec<_> = stream::iter(older).buffered(VERSIONS_AT_ONCE).try_collect().await?;
    let registrations: Vec<_> = latest.into_iter().chain(older.into_iter().flatten()).collect();
    Ok((!registrations.is_empty()).then_some(Loaded { registrations, kept_schema }))
}

/// Takes the earlier schema if its text is the same.
async fn compile(
    source: &dyn Source,
    document: Document,
    earlier: Option<&Registration>,
) -> Result<Result<Arc<Compiled>, SchemaError>, Outage> {
    Ok(match (define(source, document).await?, earlier.map(|earlier| &earlier.schema)) {
        (Ok(definition), Some(Ok(earlier))) if earlier.definition == definition => Ok(earlier.clone()),
        (Ok(definition), _) => off_thread(|| Compiled::new(definition)).await,
        (Err(error), _) => Err(error),
    })
}

async fn versions(
    source: &dyn Source,
    query: &IdQuery,
    asker: Option<&str>,
    earlier: Option<&Registration>,
) -> Answer<Vec<SubjectVersion>> {
    let Some(live) = source.versions(query, false).await? else { return Ok(None) };
    let earlier = earlier.iter().flat_map(|earlier| earlier.versions());
    let mut all: HashSet<_> = earlier.map(|known| (known.subject.clone(), known.version)).collect();
    let live: HashSet<_> = live.into_iter().collect();
    all.extend(live.iter().cloned());
    // Deleted versions only tell one refusal from another, so they are fetched only for a refusal.
    if asker.is_some_and(|expected| !all.iter().any(|(subject, _)| **subject == *expected)) {
        all.extend(source.versions(query, true).await?.into_iter().flatten());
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
            let Reference { name, subject, version, place } = reference;
            let version = place.map_or(version.to_string(), |place| place[2].escape_debug().to_string());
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
