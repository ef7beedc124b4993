//! How a key or a value names its schema, and where its body starts.
//!
//! It takes two steps, because what follows an id depends on that schema's format: [`Framing::read`]
//! finds the id, and [`Reading::open`] the body.

mod apicurio;
mod confluent;
mod error;
mod glue;
mod message;

use std::fmt;

pub use apicurio::{Apicurio, IdKind, IdWidth};
pub use confluent::{header_name, prefixed, split};
pub use error::{Unframed, Unopened};
pub use glue::Zlib;
pub use message::MapEntries;
use serde::{Deserialize, Serialize};
use strum::{EnumString, IntoStaticStr, VariantNames};
use uuid::Uuid;

use super::{Payload, Policy, Root, Schema};

/// Bodies often start with zero bytes, and registries count their ids up from 1 or from 100,001. A
/// larger number at the start of a body is not taken for an id.
const RIVAL_ID_MAX: i64 = 1 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Framing {
    Confluent(Place),
    Glue,
    Apicurio(Place, Apicurio),
    /// The key or the value is the bare body.
    None,
}

/// Where the id may be.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum Place {
    #[default]
    Any,
    Prefix,
    Header,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Part {
    Key,
    Value,
}

/// An id of Confluent's API.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SchemaId(pub i32);

/// An id of any kind that a record can carry.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize)]
#[serde(untagged)]
pub enum WireId {
    /// Confluent's id, or Apicurio's content id.
    Number(i64),
    /// Apicurio's id for one version of one artifact.
    Global(i64),
    /// Confluent's GUID, or Glue's id for a schema version.
    Uuid(Uuid),
}

/// One way in which a consumer takes a key or a value.
#[derive(Debug, Clone, Copy)]
pub struct Reading<'a> {
    pub id: WireId,
    rest: Payload<'a>,
    form: Form<'a>,
}

/// What lies between an id and its body.
#[derive(Debug, Clone, Copy)]
enum Form<'a> {
    ConfluentPrefix,
    /// With the rest of the header.
    ConfluentHeader(&'a [u8]),
    Glue {
        is_deflated: bool,
    },
    Apicurio(apicurio::Form<'a>),
}

type Header<'a> = (&'a [u8], Option<&'a [u8]>);

impl Default for Framing {
    fn default() -> Self {
        Self::Confluent(Place::Any)
    }
}

impl Framing {
    /// The reading of a consumer that knows both headers and prefixes.
    pub fn read<'a, H: Iterator<Item = Header<'a>>>(
        self,
        part: Part,
        framed: Payload<'a>,
        headers: impl Fn() -> H,
    ) -> Result<Reading<'a>, Unframed> {
        let (place, by_header) = match self {
            Self::Confluent(place) => (place, confluent::by_header(part, framed, headers())?),
            Self::Apicurio(place, apicurio) => (place, apicurio.by_header(part, framed, headers())?),
            Self::Glue | Self::None => (Place::Prefix, None),
        };
        match (by_header.is_some_and(|reading| reading.is_by_header()), place, by_header) {
            (true, Place::Prefix, _) => Err(Unframed::InHeader),
            (false, Place::Header, _) => Err(Unframed::NotInHeader),
            (.., Some(reading)) => Ok(reading),
            (.., None) => self.by_prefix(framed).map_err(|unframed| unframed.beside(part, headers())),
        }
    }

    /// How a consumer that ignores headers could take a record whose `reading` follows one.
    pub fn rival<'a>(self, reading: &Reading<'a>) -> Option<Reading<'a>> {
        let has_rival =
            matches!(self, Self::Confluent(Place::Any) | Self::Apicurio(Place::Any, _)) && reading.is_by_header();
        let rival = has_rival.then(|| self.by_prefix(reading.rest).ok())??;
        matches!(rival.id, WireId::Number(1..RIVAL_ID_MAX) | WireId::Global(1..RIVAL_ID_MAX)).then_some(rival)
    }

    /// Whether any body is valid. For a top-level Avro `bytes`, Confluent's serializers write the bytes
    /// with no length.
    pub fn takes_any_body(self, schema: &Schema) -> bool {
        matches!((self, schema), (Self::Confluent(_), Schema::Avro(program)) if program.is_bytes())
    }

    fn by_prefix(self, framed: Payload) -> Result<Reading, Unframed> {
        match self {
            _ if framed.len == 0 => Err(Unframed::Empty),
            Self::Confluent(_) => confluent::by_prefix(framed),
            Self::Glue => glue::by_prefix(framed),
            Self::Apicurio(_, apicurio) => apicurio.by_prefix(framed),
            Self::None => Err(Unframed::unlike("no framing", framed.bytes())),
        }
    }
}

impl<'a> Reading<'a> {
    /// The body, and the message that it is.
    pub fn open<'b>(
        &self,
        schema: &Schema,
        entries: MapEntries,
        zlib: &'b mut Zlib,
    ) -> Result<(Root, Payload<'b>), Unopened>
    where
        'a: 'b,
    {
        let body = match self.form {
            Form::Glue { is_deflated: true } => zlib.inflate(self.rest.bytes())?.into(),
            Form::Apicurio(form) if form.is_json && matches!(schema, Schema::Avro(_)) => {
                return Err(Unopened::JsonEncoded);
            }
            _ => self.rest,
        };
        let Schema::Protobuf(program) = schema else { return Ok((Root::default(), body)) };
        let mut unread = body.bytes();
        let root = match self.form {
            Form::ConfluentPrefix => message::by_indexes(program, entries, &mut unread),
            Form::ConfluentHeader(mut indexes) => message::by_indexes(program, entries, &mut indexes),
            Form::Glue { .. } => message::by_rank(program, &mut unread),
            Form::Apicurio(form) => form.message(program, &mut unread),
        }?;
        Ok((root, after(body, body.len - unread.len())))
    }

    /// The message that Java's readers take the body for, if that is not `root`.
    pub fn other_root(&self, schema: &Schema, root: Root) -> Option<Root> {
        let Schema::Protobuf(program) = schema else { return None };
        let mut indexes = match self.form {
            _ if !program.has_hidden_entries() => return None,
            Form::ConfluentPrefix => self.rest.bytes(),
            Form::ConfluentHeader(indexes) => indexes,
            Form::Glue { .. } | Form::Apicurio(_) => return None,
        };
        message::by_indexes(program, MapEntries::Skipped, &mut indexes).ok().filter(|&other| other != root)
    }

    /// The mistake in framing that would explain why the body is not valid.
    pub fn diagnose(&self, schema: &Schema, policy: Policy) -> Option<Unopened> {
        let (Form::ConfluentPrefix | Form::Glue { is_deflated: false }, Schema::Protobuf(_)) = (self.form, schema)
        else {
            return None;
        };
        if schema.check(Root::default(), self.rest, policy).is_ok() {
            return Some(Unopened::NoIndex);
        }
        message::type_ref(&mut self.rest.bytes()).map(|_| Unopened::UnexpectedTypeRef)
    }

    /// Whether an unknown id is better explained as the upper half of an 8-byte one.
    pub fn looks_wider(&self) -> bool {
        !self.is_by_header() && matches!(self.id, WireId::Number(0) | WireId::Global(0)) && self.rest.len >= 4
    }

    /// Consumers read a GUID in this place, but no serializer writes one. So if the registry does not
    /// know it, the first byte is simply wrong.
    pub fn as_unframed(&self) -> Option<Unframed> {
        matches!((self.form, self.id), (Form::ConfluentPrefix, WireId::Uuid(_)))
            .then(|| Unframed::unlike(confluent::EXPECTED, &[]))
    }

    fn is_by_header(&self) -> bool {
        match self.form {
            Form::ConfluentHeader(_) => true,
            Form::Apicurio(form) => form.is_by_header,
            Form::ConfluentPrefix | Form::Glue { .. } => false,
        }
    }
}

/// Whether what should be a bare body is a valid one behind Confluent's prefix.
pub fn is_prefixed(framed: Payload, schema: &Schema, policy: Policy) -> bool {
    let Ok(reading) = confluent::by_prefix(framed) else { return false };
    reading
        .open(schema, MapEntries::Counted, &mut Zlib::default())
        .is_ok_and(|(root, body)| schema.check(root, body, policy).is_ok())
}

impl From<SchemaId> for WireId {
    fn from(SchemaId(id): SchemaId) -> Self {
        Self::Number(id.into())
    }
}

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

impl fmt::Display for WireId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Number(id) => write!(f, "id {id}"),
            Self::Global(id) => write!(f, "global id {id}"),
            Self::Uuid(id) => write!(f, "id {id}"),
        }
    }
}

/// A payload without its first `bytes`, which it must have.
#[inline]
fn after(payload: Payload, bytes: usize) -> Payload {
    Payload { onwards: &payload.onwards[bytes..], len: payload.len - bytes }
}
