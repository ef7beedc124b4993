//! Why a record or a batch is bad, and the words for it.

use std::fmt;

use strum::IntoStaticStr;

use super::rules::Versions;
use crate::schema::framing::{Part, Unframed, Unopened, WireId};
use crate::schema::{Fault, SchemaError};
use crate::wire::Malformed;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, IntoStaticStr, strum::Display)]
#[strum(serialize_all = "snake_case")]
pub enum Reason {
    NoSchemaId,
    UnknownSchemaId,
    WrongSubject,
    VersionNotAllowed,
    InvalidPayload,
    NullNotAllowed,
    MalformedBatch,
    TooLarge,
    UnusableSchema,
}

/// It displays without anything from the payload, so it is safe to log.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Violation {
    pub part: Part,
    pub subject: Option<String>,
    pub version: Option<i32>,
    pub id: Option<WireId>,
    pub cause: Cause,
}

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Cause {
    #[error("{0}")]
    Unframed(Unframed),
    #[error("the registry has no schema with this id")]
    UnknownId,
    #[error("the registry has no schema with this id; it looks like an 8-byte id, and the rule reads 4 bytes")]
    HalfAnId,
    #[error("the registry was not asked, since this batch names many ids that it does not have")]
    Unasked,
    #[error("the registry has no such subject")]
    NoSubject,
    #[error("the id is not a version of this subject")]
    NotInSubject,
    #[error("the schema has no record name to derive a subject from")]
    Unnamed,
    #[error("this version was deleted or disabled")]
    Deleted,
    #[error("the rule allows only {0}")]
    RuledOut(Versions),
    #[error("the proxy cannot load this schema: {0}")]
    Unusable(SchemaError),
    #[error("null is not allowed")]
    Null,
    #[error("{0}")]
    Payload(Fault),
    #[error("{0}")]
    Unopened(Unopened),
    /// The number is not shown, since it is payload under the header's reading.
    #[error("a header names the schema, but consumers that ignore it find another id before the payload: {0}")]
    Rival(Box<Cause>),
    #[error("Java reads this index behind a map field as another message, which it does not fit; see `map_entries`")]
    TwoMessages,
    #[error("the batch names more than {0} schema ids")]
    TooManyIds(usize),
    #[error("the batch cannot be read: {0}")]
    Malformed(Malformed),
    #[error("the batch decompresses to more than {0} bytes")]
    InflatesPast(usize),
}

impl Cause {
    pub fn reason(&self) -> Reason {
        match self {
            Self::Unframed(_) => Reason::NoSchemaId,
            Self::UnknownId | Self::HalfAnId | Self::Unasked => Reason::UnknownSchemaId,
            Self::NotInSubject | Self::NoSubject | Self::Unnamed => Reason::WrongSubject,
            Self::Deleted | Self::RuledOut(_) => Reason::VersionNotAllowed,
            Self::Unusable(_) => Reason::UnusableSchema,
            Self::Null => Reason::NullNotAllowed,
            Self::Payload(fault) if !fault.flaw.is_limit() => Reason::InvalidPayload,
            Self::Payload(_) | Self::TooManyIds(_) | Self::InflatesPast(_) => Reason::TooLarge,
            Self::Unopened(Unopened::InflatesPast(_)) => Reason::TooLarge,
            Self::Unopened(_) | Self::TwoMessages => Reason::InvalidPayload,
            Self::Rival(cause) => cause.reason(),
            Self::Malformed(_) => Reason::MalformedBatch,
        }
    }
}

impl Violation {
    /// A fault of the batch as a whole.
    pub fn of_batch(cause: Cause) -> Self {
        Self { part: Part::Value, subject: None, version: None, id: None, cause }
    }

    /// The names on the path to what is wrong, joined by dots. It can be empty.
    pub fn field(&self) -> String {
        let Cause::Payload(fault) = &self.cause else { return String::new() };
        fault.path.fields().collect::<Vec<_>>().join(".")
    }

    /// The message for the producer, which may see its own map keys.
    pub fn for_producer(&self) -> String {
        fmt::from_fn(|f| self.write(f, true)).to_string()
    }

    fn write(&self, f: &mut fmt::Formatter, show_keys: bool) -> fmt::Result {
        write!(f, "{}: ", self.cause.reason())?;
        let version = self.version.map(|version| format!(" v{version}")).unwrap_or_default();
        match (&self.subject, self.id) {
            (Some(subject), Some(id)) => write!(f, "{}{version} ({id}): ", subject.escape_debug())?,
            (Some(subject), None) => write!(f, "{}{version}: ", subject.escape_debug())?,
            (None, Some(id)) => write!(f, "{id}: ")?,
            (None, None) => {}
        }
        match &self.cause {
            Cause::Payload(Fault { path, .. }) if path.is_empty() => {}
            Cause::Payload(Fault { path, .. }) if show_keys => write!(f, "{}: ", path.with_keys())?,
            Cause::Payload(Fault { path, .. }) => write!(f, "{path}: ")?,
            _ => {}
        }
        write!(f, "{}", self.cause)
    }
}

impl fmt::Display for Violation {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        self.write(f, false)
    }
}
