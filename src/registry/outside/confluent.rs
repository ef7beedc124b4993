//! Confluent's REST API, which Karapace, Redpanda and Apicurio also answer.

use std::sync::Arc;

use async_trait::async_trait;
use reqwest::StatusCode;
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use uuid::Uuid;

use super::Access;
use super::http::{Http, Reply};
use crate::gate::IdQuery;
use crate::gate::rules::{qualified, split_subject};
use crate::registry::{Answer, Document, Outage, Pace, Reference, Source};
use crate::schema::framing::WireId;

const ACCEPT: &str = "application/vnd.schemaregistry.v1+json, application/json";
/// No such subject, version and schema. Any other 404 may come from a wrong URL or a gateway.
const NOT_FOUND_CODES: [u32; 3] = [40401, 40402, 40403];
const DELETED: (&str, &str) = ("deleted", "true");

pub struct Confluent {
    pub(super) http: Http,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Served {
    schema: String,
    schema_type: Option<String>,
    references: Option<Vec<Reference>>,
}

impl Confluent {
    async fn get<T: DeserializeOwned>(&self, path: &[&str], query: &[(&str, &str)]) -> Answer<T> {
        self.http.get(ACCEPT, path, query, |reply| read(&reply)).await
    }

    /// A call below `/schemas/ids/{id}`, in the query's context.
    async fn get_by_id<T: DeserializeOwned>(&self, query: &IdQuery, rest: &[&str], with_deleted: bool) -> Answer<T> {
        let id = match query.id {
            WireId::Number(id) | WireId::Global(id) => i32::try_from(id).ok(),
            WireId::Uuid(guid) => self.id_of(guid, query.context.as_deref().unwrap_or(".")).await?,
        };
        let Some(id) = id else { return Ok(None) };
        let context = query.context.as_deref().map(|context| qualified(Some(context), String::new()));
        let parameters = context.as_deref().map(|context| ("subject", context)).into_iter();
        let parameters: Vec<_> = parameters.chain(with_deleted.then_some(DELETED)).collect();
        self.get(&[&["schemas", "ids", &id.to_string()], rest].concat(), &parameters).await
    }

    async fn id_of(&self, guid: Uuid, context: &str) -> Answer<i32> {
        #[derive(Deserialize)]
        struct Placed {
            context: String,
            id: i32,
        }
        let lacks_route = |reply: &Reply| reply.status == StatusCode::NOT_FOUND && !says_not_found(reply);
        let read = |reply| (!lacks_route(&reply)).then(|| read::<Vec<Placed>>(&reply)).transpose();
        let Some(placed) = self.http.get(ACCEPT, &["schemas", "guids", &guid.to_string(), "ids"], &[], read).await?
        else {
            // If a registry is there at all, it is one that has no GUIDs.
            let read = |reply: Reply| reply.json::<Vec<IgnoredAny>>().map(|_| None);
            return self.http.get(ACCEPT, &["schemas", "types"], &[], read).await;
        };
        Ok(placed.into_iter().flatten().find(|placed| placed.context == context).map(|placed| placed.id))
    }
}

impl Served {
    /// A reference that names no context is in its parent's.
    fn in_context(self, context: Option<&str>) -> Option<Document> {
        let place = |reference: Reference| match split_subject(&reference.subject) {
            (Some(_), _) => reference,
            (None, _) => Reference { subject: qualified(context, reference.subject), ..reference },
        };
        let references = self.references.into_iter().flatten().map(place).collect();
        Document::of_type(self.schema_type.as_deref().unwrap_or("AVRO"), self.schema, references)
    }
}

fn read<T: DeserializeOwned>(reply: &Reply) -> anyhow::Result<Option<T>> {
    (!says_not_found(reply)).then(|| reply.json()).transpose()
}

fn says_not_found(reply: &Reply) -> bool {
    #[derive(Deserialize)]
    struct Failure {
        error_code: u32,
    }
    reply.failure(StatusCode::NOT_FOUND).is_some_and(|failure: Failure| NOT_FOUND_CODES.contains(&failure.error_code))
}

#[async_trait]
impl Source for Confluent {
    async fn schema(&self, query: &IdQuery) -> Answer<Document> {
        let served: Option<Served> = self.get_by_id(query, &[], false).await?;
        Ok(served.and_then(|served| served.in_context(query.context.as_deref())))
    }

    async fn versions(&self, query: &IdQuery, with_deleted: bool) -> Answer<Vec<(Arc<str>, i32)>> {
        #[derive(Deserialize)]
        struct Listed {
            subject: Arc<str>,
            version: i32,
        }
        let listed: Option<Vec<Listed>> = self.get_by_id(query, &["versions"], with_deleted).await?;
        Ok(listed.map(|listed| listed.into_iter().map(|entry| (entry.subject, entry.version)).collect()))
    }

    async fn newest(&self, subject: &str, count: usize) -> Result<Vec<Reference>, Outage> {
        let mut numbers: Vec<i32> = self.get(&["subjects", subject, "versions"], &[]).await?.unwrap_or_default();
        numbers.sort_unstable();
        Ok(numbers.into_iter().rev().take(count).map(|number| Reference::to(subject, number)).collect())
    }

    async fn referenced(&self, Reference { subject, version, .. }: &Reference) -> Answer<Document> {
        let served: Option<Served> =
            self.get(&["subjects", subject, "versions", &version.to_string()], &[DELETED]).await?;
        Ok(served.and_then(|served| served.in_context(split_subject(subject).0)))
    }

    fn pace(&self) -> Option<&Pace> {
        Some(&self.http.pace)
    }

    fn use_access(&self, access: Arc<Access>) {
        self.http.access.store(access);
    }
}
