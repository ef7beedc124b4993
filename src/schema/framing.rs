//! How a key or a value names its schema: Confluent's prefix of a zero byte and a four-byte id.

use std::fmt;

use serde::{Deserialize, Serialize};

use super::{Payload, Schema};

const PREFIX_BYTES: usize = 5;

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct SchemaId(pub i32);

impl fmt::Display for SchemaId {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Why no schema id could be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unframed {
    #[error("it is empty; a tombstone must be null")]
    Empty,
    #[error("it ends inside the 4-byte schema id")]
    Short,
    #[error("expected a zero byte and a 4-byte schema id, but it looks like {0}")]
    LooksLike(&'static str),
    #[error("expected a zero byte and a 4-byte schema id")]
    WrongMagic,
    #[error("a header names the schema, which is not supported; send the id before the payload")]
    InHeader,
}

/// Splits a key or a value into its schema id and its body.
#[inline]
pub fn split(framed: Payload) -> Result<(SchemaId, Payload), Unframed> {
    match *framed.bytes() {
        [0, a, b, c, d, ..] => {
            let body = Payload { onwards: &framed.onwards[PREFIX_BYTES..], len: framed.len - PREFIX_BYTES };
            Ok((SchemaId(i32::from_be_bytes([a, b, c, d])), body))
        }
        [] => Err(Unframed::Empty),
        [0, ..] => Err(Unframed::Short),
        [b'{' | b'[', ..] => Err(Unframed::LooksLike("plain JSON")),
        [b'O', b'b', b'j', 1, ..] => Err(Unframed::LooksLike("an Avro container file")),
        [0xc3, 1, ..] => Err(Unframed::LooksLike("Avro's single-object encoding")),
        _ => Err(Unframed::WrongMagic),
    }
}

pub fn prefixed(id: SchemaId, body: &[u8]) -> Vec<u8> {
    [&[0], &id.0.to_be_bytes()[..], body].concat()
}

/// Whether any body is valid. For a top-level Avro `bytes`, Confluent's serializers write the bytes
/// with no length.
pub fn takes_any_body(schema: &Schema) -> bool {
    matches!(schema, Schema::Avro(program) if program.is_bytes())
}
