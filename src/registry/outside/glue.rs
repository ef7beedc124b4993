//! AWS Glue's schema registry. A schema is a subject, and `GetSchemaVersion` is the only call made.

use std::sync::Arc;

use anyhow::bail;
use async_trait::async_trait;
use futures_util::{StreamExt, TryStreamExt, stream};
use reqwest::StatusCode;
use serde::Deserialize;
use serde_json::{Value, json};

use super::Access;
use super::http::Http;
use crate::gate::IdQuery;
use crate::gate::rules::qualified;
use crate::registry::{Answer, Document, Outage, Pace, Reference, Source};
use crate::schema::framing::WireId;

/// Version numbers that are tried from the latest down. Deleted and failed versions leave gaps.
const NUMBERS_MAX: usize = 200;
const CALLS_AT_ONCE: usize = 8;

pub struct Glue {
    pub(super) http: Http,
    /// Of the registry.
    pub(super) name: String,
}

#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
struct Version {
    schema_definition: String,
    data_format: String,
    schema_arn: String,
    version_number: i32,
    status: String,
}

impl Glue {
    async fn get(&self, wanted: Value) -> Answer<Version> {
        self.call(&wanted.to_string()).await.map_err(|error| Outage(format!("GetSchemaVersion: {error:#}")))
    }

    /// Missing, throttled and denied all come as HTTP 400.
    async fn call(&self, body: &str) -> anyhow::Result<Option<Version>> {
        #[derive(Deserialize)]
        struct Failure {
            #[serde(rename = "__type")]
            kind: String,
        }
        let request = |client: &reqwest::Client, url| {
            let request = client.post(url).header("content-type", "application/x-amz-json-1.1");
            request.header("x-amz-target", "AWSGlue.GetSchemaVersion").body(body.to_owned())
        };
        let reply = self.http.send(request).await?;
        let Some(Failure { kind }) = reply.failure(StatusCode::BAD_REQUEST) else { return reply.json().map(Some) };
        // It can have a namespace before it.
        match kind.rsplit('#').next().unwrap_or_default() {
            "EntityNotFoundException" => return Ok(None),
            "ThrottlingException" => self.http.pause(None),
            _ => {}
        }
        bail!("{}", kind.escape_debug())
    }

    async fn by_id(&self, query: &IdQuery) -> Answer<Version> {
        let WireId::Uuid(id) = query.id else { return Ok(None) };
        self.get(json!({"SchemaVersionId": id})).await
    }

    /// With no number, the latest.
    async fn by_number(&self, subject: &str, number: Option<i32>) -> Answer<Version> {
        let number = number.map_or(json!({"LatestVersion": true}), |number| json!({"VersionNumber": number}));
        let schema = json!({"RegistryName": self.name, "SchemaName": subject});
        self.get(json!({"SchemaId": schema, "SchemaVersionNumber": number})).await
    }

    /// An ARN ends in `:schema/REGISTRY/NAME`. A schema of another registry is no subject of this one.
    fn subject_of(&self, version: &Version) -> Arc<str> {
        let place = version.schema_arn.split_once(":schema/").and_then(|(_, place)| place.split_once('/'));
        let (registry, name) = place.unwrap_or_default();
        qualified((registry != self.name).then_some(registry), name.into()).into()
    }
}

impl Version {
    fn is_live(&self) -> bool {
        self.status == "AVAILABLE"
    }

    fn into_document(self) -> Option<Document> {
        Document::of_type(&self.data_format, self.schema_definition, Vec::new())
    }
}

#[async_trait]
impl Source for Glue {
    async fn schema(&self, query: &IdQuery) -> Answer<Document> {
        Ok(self.by_id(query).await?.and_then(Version::into_document))
    }

    async fn versions(&self, query: &IdQuery, with_deleted: bool) -> Answer<Vec<(Arc<str>, i32)>> {
        let Some(version) = self.by_id(query).await? else { return Ok(None) };
        let listed = (with_deleted || version.is_live()).then(|| (self.subject_of(&version), version.version_number));
        Ok(Some(listed.into_iter().collect()))
    }

    async fn newest(&self, subject: &str, count: usize) -> Result<Vec<Reference>, Outage> {
        let Some(latest) = self.by_number(subject, None).await? else { return Ok(Vec::new()) };
        let earlier = (1..latest.version_number).rev().take(NUMBERS_MAX);
        let earlier = stream::iter(earlier).map(|number| self.by_number(subject, Some(number)));
        let all = stream::iter([Ok(Some(latest))]).chain(earlier.buffered(count.clamp(1, CALLS_AT_ONCE)));
        let live = all.try_filter_map(|version| std::future::ready(Ok(version.filter(Version::is_live))));
        live.take(count).map_ok(|version| Reference::to(subject, version.version_number)).try_collect().await
    }

    async fn referenced(&self, reference: &Reference) -> Answer<Document> {
        Ok(self.by_number(&reference.subject, Some(reference.version)).await?.and_then(Version::into_document))
    }

    fn pace(&self) -> Option<&Pace> {
        Some(&self.http.pace)
    }

    fn use_access(&self, access: Arc<Access>) {
        self.http.access.store(access);
    }
}
