//! What the proxy asks of any registry.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize};

use super::outside::Access;
use crate::gate::IdQuery;
use crate::rate::RateLimit;
use crate::schema::Format;

#[async_trait]
pub trait Source: Send + Sync {
    async fn schema(&self, query: &IdQuery) -> Answer<Document>;

    /// The subjects and versions that hold a schema.
    async fn versions(&self, query: &IdQuery, with_deleted: bool) -> Answer<Vec<(Arc<str>, i32)>>;

    /// Up to `count` of a subject's live versions, newest first.
    async fn newest(&self, subject: &str, count: usize) -> Result<Vec<Reference>, Outage>;

    /// The schema that a reference points to, even if it was deleted.
    async fn referenced(&self, reference: &Reference) -> Answer<Document>;

    /// The limit on requests that this source keeps to, if it has one.
    fn pace(&self) -> Option<&Pace> {
        None
    }

    /// Takes the certificates and the login of a reloaded config, if it needs any.
    fn use_access(&self, _: Arc<Access>) {}
}

/// `None` means that the registry said "no such thing".
pub type Answer<T> = Result<Option<T>, Outage>;

pub type Pace = Mutex<RateLimit>;

/// The registry gave no usable answer. That is never the fault of a record.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Outage(pub String);

/// A schema as Confluent's API spells it.
#[derive(Debug, Clone, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Document {
    #[serde(default, deserialize_with = "null_as_default")]
    pub schema_type: Format,
    pub schema: String,
    #[serde(default, deserialize_with = "null_as_default", skip_serializing_if = "Vec::is_empty")]
    pub references: Vec<Reference>,
}

#[derive(Debug, Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reference {
    pub name: String,
    pub subject: String,
    pub version: i32,
    /// Apicurio's group, artifact and version, each of which can be any text.
    #[serde(skip)]
    pub place: Option<Box<[String; 3]>>,
}

impl Document {
    /// `None` for what is no schema of a record, such as an OpenAPI file in Apicurio.
    pub fn of_type(name: &str, schema: String, references: Vec<Reference>) -> Option<Self> {
        Some(Self { schema_type: serde_json::from_value(name.into()).ok()?, schema, references })
    }
}

impl Reference {
    /// One that no schema makes, and so has no name.
    pub fn to(subject: &str, version: i32) -> Self {
        Self { name: String::new(), subject: subject.into(), version, place: None }
    }
}

fn null_as_default<'de, D: Deserializer<'de>, T: Deserialize<'de> + Default>(from: D) -> Result<T, D::Error> {
    Option::deserialize(from).map(Option::unwrap_or_default)
}

/// For HTTP Basic authentication.
#[derive(Clone, PartialEq)]
pub struct Credentials {
    pub username: String,
    pub password: String,
}

impl fmt::Debug for Credentials {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.debug_struct("Credentials").finish_non_exhaustive()
    }
}
