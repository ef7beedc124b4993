//! The records of the registry's topic. Users' data is in this format: every later release must read
//! it, and anything that an older release would misread needs a new [`FORMAT`].

use std::sync::Arc;

use md5::{Digest, Md5};
use serde::{Deserialize, Serialize};
use serde_json::Value;
use uuid::Uuid;

use crate::registry::Document;
use crate::schema::framing::SchemaId;
use crate::stored::{self, Unreadable};

pub const FORMAT: u32 = 1;

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Entry {
    pub format: u32,
    /// One more than the revision that its writer had read. Of two entries with the same revision
    /// the earlier counts, so replicas agree without a leader, and a repeated write does no harm.
    pub revision: u64,
    pub change: Change,
}

#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    Register { subject: Arc<str>, version: i32, id: SchemaId, guid: Uuid, content: Arc<Content> },
}

/// Everything that makes a schema the one it is.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Content {
    #[serde(flatten)]
    pub document: Document,
    /// Serializers act on these two. The registry only keeps them.
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub metadata: Value,
    #[serde(default, skip_serializing_if = "Value::is_null")]
    pub rule_set: Value,
}

impl Entry {
    pub fn decode(bytes: &[u8]) -> Result<Self, Unreadable> {
        stored::decode(bytes, FORMAT)
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("an entry has only text keys")
    }
}

impl From<Document> for Content {
    fn from(document: Document) -> Self {
        Self { document, metadata: Value::Null, rule_set: Value::Null }
    }
}

impl Content {
    /// Made as Confluent makes it. Clients treat it as opaque.
    pub fn guid(&self) -> Uuid {
        let mut digest = Md5::new_with_prefix(&self.document.schema);
        for reference in &self.document.references {
            digest.update(&reference.name);
            digest.update(&reference.subject);
            digest.update(reference.version.to_be_bytes());
        }
        for extra in [&self.metadata, &self.rule_set].into_iter().filter(|extra| !extra.is_null()) {
            let mut sorted = extra.clone();
            sorted.sort_all_objects();
            digest.update(sorted.to_string());
        }
        Uuid::from_bytes(digest.finalize().into())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Never change this text: it is what users' topics hold.
    const STORED_V1: &str = r#"{"format":1,"revision":2,"change":{"register":{"subject":"orders-value","version":1,"id":2,"guid":"095d71cf-1255-6b9d-5e33-0ad575b3df5d","content":{"schemaType":"AVRO","schema":"\"shop.Money\"","references":[{"name":"shop.Money","subject":"money","version":1}],"metadata":{"properties":{"owner":"shop"}}}}}}"#;

    #[test]
    fn format_1_is_read_and_written() {
        let entry = Entry::decode(STORED_V1.as_bytes()).unwrap();
        let Change::Register { subject, version, id, content, .. } = &entry.change;
        assert_eq!((entry.revision, &**subject, *version, *id), (2, "orders-value", 1, SchemaId(2)));
        assert_eq!(content.document.references[0].subject, "money");
        assert_eq!(entry.encode(), STORED_V1.as_bytes());
    }

    #[test]
    fn a_newer_format_is_told_from_a_stray_record() {
        assert_eq!(
            Entry::decode(STORED_V1.replace(r#""format":1"#, r#""format":2"#).as_bytes()),
            Err(Unreadable::Newer { found: 2, known: 1 })
        );
        assert_eq!(Entry::decode(b"hello"), Err(Unreadable::Foreign));
    }

    #[test]
    fn a_guid_is_confluents() {
        let content = Content::from(Document { schema: r#""string""#.into(), ..Document::default() });
        assert_eq!(content.guid().to_string(), "095d71cf-1255-6b9d-5e33-0ad575b3df5d");
    }
}
