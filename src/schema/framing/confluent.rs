//! Confluent's framing: a zero byte and a 4-byte id, or a one and a GUID, before the body or in a header.

use uuid::Uuid;

use super::{Form, Header, Part, Reading, SchemaId, Unframed, WireId, after};
use crate::schema::Payload;

pub(super) const EXPECTED: &str = "a zero byte and a 4-byte schema id";

/// The id and the rest, for the form that nearly all records have.
#[inline]
pub fn split(framed: Payload) -> Option<(SchemaId, Payload)> {
    let [0, a, b, c, d, ..] = *framed.bytes() else { return None };
    Some((SchemaId(i32::from_be_bytes([a, b, c, d])), after(framed, 5)))
}

pub fn prefixed(id: SchemaId, body: &[u8]) -> Vec<u8> {
    [&[0], &id.0.to_be_bytes()[..], body].concat()
}

pub fn header_name(part: Part) -> &'static [u8] {
    match part {
        Part::Key => b"__key_schema_id",
        Part::Value => b"__value_schema_id",
    }
}

pub(super) fn by_prefix(framed: Payload) -> Result<Reading, Unframed> {
    match (read_id(framed), framed.bytes()) {
        (Some((id, rest)), _) => Ok(Reading { id, rest, form: Form::ConfluentPrefix }),
        (None, [0, ..]) => Err(Unframed::Short(4)),
        (None, bytes) => Err(Unframed::unlike(EXPECTED, bytes)),
    }
}

pub(super) fn by_header<'a>(
    part: Part,
    body: Payload<'a>,
    headers: impl Iterator<Item = Header<'a>>,
) -> Result<Option<Reading<'a>>, Unframed> {
    let mut values = headers.filter(|(name, _)| *name == header_name(part)).map(|(_, value)| value);
    let first = values.next().flatten();
    // Java's deserializer takes the last header of this name, and Python's the first.
    if values.any(|value| value != first) {
        return Err(Unframed::HeadersDisagree);
    }
    let Some(value) = first else { return Ok(None) };
    let (id, rest) = read_id(value.into()).ok_or(Unframed::BadHeader("a one and a 16-byte GUID, or an id prefix"))?;
    Ok(Some(Reading { id, rest: body, form: Form::ConfluentHeader(rest.bytes()) }))
}

fn read_id(framed: Payload) -> Option<(WireId, Payload)> {
    match framed.bytes() {
        [1, rest @ ..] => Some((WireId::Uuid(Uuid::from_bytes(*rest.first_chunk()?)), after(framed, 17))),
        _ => split(framed).map(|(id, rest)| (id.into(), rest)),
    }
}
