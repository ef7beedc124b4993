//! Apicurio's own REST API, v2 and v3. An artifact is a subject, and its group is like a context.

use std::sync::Arc;

use anyhow::ensure;
use async_trait::async_trait;
use reqwest::StatusCode;
use serde::Deserialize;
use serde::de::DeserializeOwned;

use super::Access;
use super::http::{Http, Reply};
use crate::gate::IdQuery;
use crate::gate::rules::{qualified, split_subject};
use crate::registry::{Answer, Document, Outage, Pace, Reference, Source};
use crate::schema::framing::WireId;

const DEFAULT_GROUP: &str = "default";
const PAGE_SIZE: &str = "500";
const PAGES_MAX: usize = 20;
/// A plain `NotFoundException` is about the URL.
const NOT_FOUND_NAMES: [&str; 4] =
    ["ArtifactNotFoundException", "ContentNotFoundException", "GroupNotFoundException", "VersionNotFoundException"];

pub struct Apicurio {
    pub(super) http: Http,
    pub(super) release: Release,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Release {
    V2,
    V3,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Version {
    version: String,
    global_id: i64,
    content_id: i64,
    #[serde(alias = "type")]
    artifact_type: String,
    state: Option<String>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Link {
    name: String,
    group_id: Option<String>,
    artifact_id: String,
    version: String,
}

/// A serializer's whole request, which a 2.3 server stores as the content when 3.x sends it. Taken for
/// a JSON schema, it would admit anything.
#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct Envelope {
    content: String,
    references: Vec<Link>,
}

impl Apicurio {
    async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, &str)]) -> Answer<T> {
        let read = |reply: Reply| (!says_not_found(&reply)).then(|| reply.json()).transpose();
        self.http.get("application/json", path, query, read).await
    }

    /// Newest first. Searching by id will not do, since 2.3 finds only an artifact's latest version.
    async fn list(&self, subject: &str) -> Result<Vec<Version>, Outage> {
        #[derive(Deserialize)]
        struct Page {
            count: usize,
            versions: Vec<Version>,
        }
        let (group, artifact) = split_subject(subject);
        let (path, mut all) =
            (["groups", group.unwrap_or(DEFAULT_GROUP), "artifacts", artifact, "versions"], Vec::new());
        for _ in 0..PAGES_MAX {
            let page = self.get(&path, &[("limit", PAGE_SIZE), ("offset", &all.len().to_string())]).await?;
            let Some(Page { count, versions }) = page else { return Ok(Vec::new()) };
            all.extend(versions);
            if all.len() >= count {
                all.sort_by_key(|version: &Version| std::cmp::Reverse(version.global_id));
                return Ok(all);
            }
        }
        Err(Outage(format!("the versions of {subject:?} take over {PAGES_MAX} pages")))
    }

    async fn holders(&self, query: &IdQuery) -> Result<Vec<Version>, Outage> {
        let Some(subject) = &query.subject else { return Ok(Vec::new()) };
        let holds = |version: &Version| {
            [WireId::Number(version.content_id), WireId::Global(version.global_id)].contains(&query.id)
        };
        Ok(self.list(subject).await?.into_iter().filter(holds).collect())
    }

    async fn content(&self, id: WireId) -> Answer<(String, Vec<Reference>)> {
        let (kind, number) = match id {
            WireId::Number(id) => ("contentIds", id.to_string()),
            WireId::Global(id) => ("globalIds", id.to_string()),
            WireId::Uuid(_) => return Ok(None),
        };
        let read = |reply: Reply| {
            let is_missing = says_not_found(&reply);
            ensure!(is_missing || reply.status == StatusCode::OK, reply.unexpected());
            Ok((!is_missing).then(|| String::from_utf8_lossy(&reply.body).into_owned()))
        };
        let Some(text) = self.http.get("*/*", &["ids", kind, &number], &[], read).await? else { return Ok(None) };
        // Any page passes for content, so it is this answer that shows a registry to be there.
        let Some(links) = self.get(&["ids", kind, &number, "references"], &[]).await? else { return Ok(None) };
        let Envelope { content, references } =
            serde_json::from_str(&text).unwrap_or(Envelope { content: text, references: links });
        Ok(Some((content, references.into_iter().map(Reference::from).collect())))
    }
}

impl Version {
    /// Its name can be any text. Global ids count up too, and never change.
    fn number(&self) -> i32 {
        self.version.parse().unwrap_or(self.global_id as i32)
    }

    fn is_live(&self) -> bool {
        self.state.as_deref() != Some("DISABLED")
    }
}

impl From<Link> for Reference {
    fn from(Link { name, group_id, artifact_id, version }: Link) -> Self {
        let subject = qualified(group_id.as_deref().filter(|&group| group != DEFAULT_GROUP), artifact_id.clone());
        let number = version.parse().unwrap_or(0);
        let place = [group_id.unwrap_or(DEFAULT_GROUP.into()), artifact_id, version];
        Self { name, subject, version: number, place: Some(place.into()) }
    }
}

fn says_not_found(reply: &Reply) -> bool {
    #[derive(Deserialize)]
    struct Failure {
        name: String,
    }
    reply.failure(StatusCode::NOT_FOUND).is_some_and(|failure: Failure| NOT_FOUND_NAMES.contains(&&*failure.name))
}

/// Content has no type, only an artifact has. So this serves where the expected artifact is not known
/// yet or does not hold the id, and never for checking a body.
fn guess_type(text: &str) -> &'static str {
    match serde_json::from_str::<serde_json::Value>(text) {
        Ok(json) if ["$schema", "properties", "title"].iter().all(|key| json.get(key).is_none()) => "AVRO",
        Ok(json) if json["type"] == "record" => "AVRO",
        Ok(_) => "JSON",
        Err(_) => "PROTOBUF",
    }
}

#[async_trait]
impl Source for Apicurio {
    async fn schema(&self, query: &IdQuery) -> Answer<Document> {
        let Some((text, references)) = self.content(query.id).await? else { return Ok(None) };
        let holders = self.holders(query).await?;
        let of_type = holders.first().map_or_else(|| guess_type(&text), |version| &version.artifact_type);
        Ok(Document::of_type(of_type, text, references))
    }

    async fn versions(&self, query: &IdQuery, with_deleted: bool) -> Answer<Vec<(Arc<str>, i32)>> {
        let holders = self.holders(query).await?.into_iter().filter(|version| with_deleted || version.is_live());
        Ok(Some(holders.filter_map(|version| Some((query.subject.clone()?, version.number()))).collect()))
    }

    async fn newest(&self, subject: &str, count: usize) -> Result<Vec<Reference>, Outage> {
        let (group, artifact) = split_subject(subject);
        let reference = |version: Version| {
            let reference = Reference::to(subject, version.number());
            let place = [group.unwrap_or(DEFAULT_GROUP).into(), artifact.into(), version.version];
            Reference { place: Some(place.into()), ..reference }
        };
        Ok(self.list(subject).await?.into_iter().filter(Version::is_live).take(count).map(reference).collect())
    }

    async fn referenced(&self, reference: &Reference) -> Answer<Document> {
        let Some([group, artifact, version]) = reference.place.as_deref() else { return Ok(None) };
        let mut path = vec!["groups", group, "artifacts", artifact, "versions", version];
        path.extend((self.release == Release::V2).then_some("meta"));
        let Some(Version { global_id, artifact_type, .. }) = self.get(&path, &[]).await? else { return Ok(None) };
        let content = self.content(WireId::Global(global_id)).await?;
        Ok(content.and_then(|(text, references)| Document::of_type(&artifact_type, text, references)))
    }

    fn pace(&self) -> Option<&Pace> {
        Some(&self.http.pace)
    }

    fn use_access(&self, access: Arc<Access>) {
        self.http.access.store(access);
    }
}
