//! What the proxy asks of any registry.

use std::fmt;
use std::sync::Arc;

use async_trait::async_trait;
use parking_lot::Mutex;
use serde::{Deserialize, Deserializer, Serialize};

use crate::rate::RateLimit;
use crate::schema::Format;
use crate::schema::framing::SchemaId;

/// In every answer, `None` means that the registry said "no such thing".
#[async_trait]
pub trait Source: Send + Sync {
    async fn schema(&self, id: SchemaId) -> Result<Option<Document>, Outage>;

    /// The subjects and versions that hold a schema.
    async fn versions(&self, id: SchemaId, with_deleted: bool) -> Result<Option<Vec<(Arc<str>, i32)>>, Outage>;

    /// The schema that a reference points to, even if it was deleted.
    async fn referenced(&self, reference: &Reference) -> Result<Option<Document>, Outage>;

    /// The limit on requests that this source keeps to, if it has one.
    fn pace(&self) -> Option<&Pace>;
}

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
