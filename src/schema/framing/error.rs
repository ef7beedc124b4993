//! What is wrong with a framing, with a guess at what the producer did instead.

use std::fmt;

use super::{Header, Part, apicurio, confluent};

/// Why no schema id could be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Unframed {
    #[error("it is empty; a tombstone must be null")]
    Empty,
    #[error("it ends inside the {0}-byte schema id")]
    Short(usize),
    #[error("expected {expected}{}", guess(*looks_like))]
    Unlike { expected: &'static str, looks_like: Option<&'static str> },
    #[error("a header names the schema, and the rule wants the id before the payload")]
    InHeader,
    #[error("no header names the schema, and the rule wants the id in one")]
    NotInHeader,
    #[error("a header names the schema, and another contradicts it")]
    HeadersDisagree,
    #[error("the header for the schema id does not hold {0}")]
    BadHeader(&'static str),
    #[error("the headers name the schema by its hash or its artifact; send its global id or its content id")]
    NoIdInHeaders,
    #[error("the header's id is not of the rule's `id_kind`, and Confluent's API knows only one kind")]
    OtherKind,
}

/// Why the body behind an id could not be found.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Unopened {
    #[error("message index missing: a Protobuf body must follow the index of its message")]
    NoIndex,
    #[error("the message index has a negative length; it looks like one written without zigzag")]
    NoZigzag,
    /// It has no number, because where the index is missing that is a value of the payload.
    #[error("the schema has no message at this message index")]
    NoSuchIndex,
    #[error("expected a message index, but it looks like Apicurio's type ref")]
    UnexpectedTypeRef,
    #[error("type ref missing: a Protobuf body must follow the name of its message")]
    NoTypeRef,
    #[error("the schema has no message of that name")]
    NoSuchName,
    #[error("the header, the type ref and the message index do not name the same message")]
    NamesDisagree,
    #[error("a header says that it is in Avro's JSON encoding, which passes only under `check: id`")]
    JsonEncoded,
    #[error("expected a bare body, but it looks like one behind a schema id")]
    Prefixed,
    #[error("its zlib stream is damaged")]
    DamagedZlib,
    #[error("it decompresses to more than {0} bytes")]
    InflatesPast(usize),
}

impl Unframed {
    pub(super) fn unlike(expected: &'static str, bytes: &[u8]) -> Self {
        let looks_like = match (bytes, bytes.trim_ascii_start()) {
            (_, [b'{' | b'[', ..]) => Some("plain JSON"),
            ([b'O', b'b', b'j', 1, ..], _) => Some("an Avro container file"),
            ([0xc3, 1, ..], _) => Some("Avro's single-object encoding"),
            ([3, 0 | 5, rest @ ..], _) if rest.len() >= 16 => Some("Glue's framing"),
            ([0, _, _, _, _, ..], _) => Some("Confluent's or Apicurio's framing"),
            _ => None,
        };
        Self::Unlike { expected, looks_like }
    }

    /// The headers of another framing say more than a body's first bytes.
    pub(super) fn beside<'a>(self, part: Part, mut headers: impl Iterator<Item = Header<'a>>) -> Self {
        let Self::Unlike { expected, looks_like } = self else { return self };
        let by_header = headers.find_map(|(name, _)| match name.strip_prefix(apicurio::header_start(part)) {
            Some(b"globalId" | b"contentId") => Some("Apicurio's framing in headers"),
            _ => (name == confluent::header_name(part)).then_some("Confluent's framing in a header"),
        });
        Self::Unlike { expected, looks_like: by_header.or(looks_like) }
    }
}

fn guess(looks_like: Option<&str>) -> impl fmt::Display {
    fmt::from_fn(move |f| looks_like.iter().try_for_each(|what| write!(f, ", but it looks like {what}")))
}
