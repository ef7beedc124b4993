//! A record in a quarantine topic: the original key, value and headers, and behind those the proxy's
//! own text headers. Users' data is in this format, and every later release must read it.

use std::fmt;

use anyhow::{Context, bail};
use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use crate::gate::passage::Disposition;
use crate::gate::{SetAside, ledger};
use crate::wire::batch::Sequence;
use crate::wire::record::{self, Field, Header, Record};

const FORMAT: u32 = 1;
const PREFIX: &str = "schemagate.";
/// Ours start at the last header of this name, so a producer cannot forge any.
const FIRST_HEADER: &str = "schemagate.reason";
/// A client id can have 32 KiB, and would be repeated in every entry.
const CLIENT_ID_BYTES_MAX: usize = 256;

/// Where a batch's bad records came from.
pub struct Provenance<'a> {
    pub topic: &'a str,
    pub partition: i32,
    pub sequence: Option<Sequence>,
    pub client_id: &'a str,
    pub principal: Option<&'a str>,
    pub disposition: Disposition,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Entry<'a> {
    pub key: Option<&'a [u8]>,
    pub value: Option<&'a [u8]>,
    pub headers: Vec<Header<'a>>,
    pub reason: &'a str,
    pub message: &'a str,
    /// The names on the path to what is wrong, joined by dots. It can be empty.
    pub field: &'a str,
    pub topic: &'a str,
    pub partition: i32,
    /// The record's own.
    pub timestamp_ms: i64,
    pub client_id: &'a str,
    pub principal: Option<&'a str>,
    pub disposition: Disposition,
    /// Producer id, epoch and sequence, joined by colons.
    pub origin: Option<&'a str>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(into = "String", try_from = "String")]
pub struct EntryId([u8; 16]);

impl Provenance<'_> {
    /// The content of the entry for a record.
    pub fn entry(&self, SetAside { record, index, timestamp_ms, violation }: &SetAside) -> Vec<u8> {
        let field = violation.field();
        let (message, partition, timestamp, format) =
            (violation.for_producer(), self.partition.to_string(), timestamp_ms.to_string(), FORMAT.to_string());
        let origin = self.sequence.map(|Sequence { producer_id, epoch, base }| {
            format!("{producer_id}:{epoch}:{}", ledger::advance(base, *index))
        });
        let own = [
            (FIRST_HEADER, Some(violation.cause.reason().into())),
            ("schemagate.message", Some(&*message)),
            ("schemagate.field", Some(&*field)),
            ("schemagate.topic", Some(self.topic)),
            ("schemagate.partition", Some(&*partition)),
            ("schemagate.timestamp", Some(&*timestamp)),
            ("schemagate.client_id", Some(&self.client_id[..self.client_id.floor_char_boundary(CLIENT_ID_BYTES_MAX)])),
            ("schemagate.principal", self.principal),
            ("schemagate.disposition", Some(self.disposition.into())),
            ("schemagate.origin", origin.as_deref()),
            ("schemagate.format", Some(&*format)),
        ];
        let own = own.into_iter().filter_map(|(name, text)| Some((name.as_bytes(), Some(text?.as_bytes()))));
        record::content(
            record.key.map(Field::bytes),
            record.value.map(Field::bytes),
            &record.headers().chain(own).collect::<Vec<_>>(),
        )
    }
}

impl<'a> Entry<'a> {
    /// `None` for a record that schemagate did not write.
    pub fn read(record: &Record<'a>) -> anyhow::Result<Option<Self>> {
        let mut headers: Vec<_> = record.headers().collect();
        let Some(first) = headers.iter().rposition(|(name, _)| *name == FIRST_HEADER.as_bytes()) else {
            return Ok(None);
        };
        let text = |(name, value): Header<'a>| {
            Some((str::from_utf8(name).ok()?.strip_prefix(PREFIX)?, str::from_utf8(value?).ok()?))
        };
        let own: Vec<_> = headers.drain(first..).filter_map(text).collect();
        let find = |wanted: &str| own.iter().find(|(name, _)| *name == wanted).map(|&(_, text)| text);
        let get = |name: &str| find(name).with_context(|| format!("it has no header {PREFIX}{name}"));
        if let newer @ 2.. = get("format")?.parse::<u32>()? {
            bail!("it has format {newer}, and this release reads format {FORMAT}; upgrade schemagate");
        }
        Ok(Some(Self {
            key: record.key.map(Field::bytes),
            value: record.value.map(Field::bytes),
            headers,
            reason: get("reason")?,
            message: get("message")?,
            field: get("field")?,
            topic: get("topic")?,
            partition: get("partition")?.parse()?,
            timestamp_ms: get("timestamp")?.parse()?,
            client_id: get("client_id")?,
            principal: find("principal"),
            disposition: get("disposition")?.parse()?,
            origin: find("origin"),
        }))
    }

    /// The record as its producer sent it, or with another value.
    pub fn content(&self, value: Option<&[u8]>) -> Vec<u8> {
        record::content(self.key, value.or(self.value), &self.headers)
    }

    /// The same for two entries of one record, where that can be told. `place` stands in for an origin.
    /// The content counts, because a client can use a sequence again for another record.
    pub fn id(&self, place: impl FnOnce() -> String) -> EntryId {
        let heading = format!("{} {} {} ", self.topic, self.partition, self.origin.map_or_else(place, String::from));
        let digest = Sha256::new_with_prefix(heading).chain_update(self.content(None)).finalize();
        EntryId(*digest.first_chunk().expect("a digest has 32 bytes"))
    }
}

impl EntryId {
    /// Enough to tell it from millions of others.
    pub fn short(self) -> String {
        hex::encode(&self.0[..7])
    }

    pub fn starts_with(self, start: &str) -> bool {
        self.to_string().get(..start.len()).is_some_and(|own| own.eq_ignore_ascii_case(start))
    }
}

impl fmt::Display for EntryId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&hex::encode(self.0))
    }
}

impl From<EntryId> for String {
    fn from(id: EntryId) -> Self {
        id.to_string()
    }
}

impl TryFrom<String> for EntryId {
    type Error = hex::FromHexError;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        hex::FromHex::from_hex(text).map(Self)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::gate::{Cause, Part, Violation};

    /// Never change this: it is what users' topics hold.
    const STORED_V1: [(&str, &str); 12] = [
        ("schemagate.reason", "forged"),
        ("schemagate.reason", "null_not_allowed"),
        ("schemagate.message", "null_not_allowed: null is not allowed"),
        ("schemagate.field", ""),
        ("schemagate.topic", "orders"),
        ("schemagate.partition", "3"),
        ("schemagate.timestamp", "1800000000000"),
        ("schemagate.client_id", "shop"),
        ("schemagate.principal", "alice"),
        ("schemagate.disposition", "diverted"),
        ("schemagate.origin", "7:1:12"),
        ("schemagate.format", "1"),
    ];

    fn content(headers: &[(&str, &str)]) -> Vec<u8> {
        record::content(
            Some(b"k"),
            None,
            &headers.iter().map(|(name, text)| (name.as_bytes(), Some(text.as_bytes()))).collect::<Vec<_>>(),
        )
    }

    #[test]
    fn format_1_is_written_and_read() {
        let (original, stored) = (content(&STORED_V1[..1]), content(&STORED_V1));
        let violation = Violation { part: Part::Value, subject: None, version: None, id: None, cause: Cause::Null };
        let bad =
            SetAside { record: Record::of(&original).unwrap(), index: 2, timestamp_ms: 1_800_000_000_000, violation };
        let sequence = Some(Sequence { producer_id: 7, epoch: 1, base: 10 });
        let provenance = Provenance {
            topic: "orders",
            partition: 3,
            sequence,
            client_id: "shop",
            principal: Some("alice"),
            disposition: Disposition::Diverted,
        };
        assert_eq!(provenance.entry(&bad), stored);

        let entry = Entry::read(&Record::of(&stored).unwrap()).unwrap().unwrap();
        assert_eq!(
            (entry.reason, entry.partition, entry.origin, entry.content(None)),
            ("null_not_allowed", 3, Some("7:1:12"), original)
        );
        assert_eq!(entry.id(String::new).to_string(), "a744260541a5af7f36676b55941dc79d");
    }

    #[test]
    fn a_newer_format_is_not_guessed_at() {
        let newer = content(&[STORED_V1[1], ("schemagate.format", "2")]);
        assert!(Entry::read(&Record::of(&newer).unwrap()).unwrap_err().to_string().contains("upgrade schemagate"));
    }
}
