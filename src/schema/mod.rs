//! Schemas, and checking a payload against one. Nothing here knows Kafka.

pub mod avro;
mod fault;
pub mod framing;

pub use fault::{Fault, Flaw, Path, Step};
use serde::{Deserialize, Serialize};

/// The most text that a schema and all its references may have. The largest public ones have 250 kB.
pub const SCHEMA_BYTES_MAX: usize = 4 << 20;

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Serialize, Deserialize, strum::Display)]
#[serde(rename_all = "UPPERCASE")]
pub enum Format {
    #[default]
    Avro,
    Protobuf,
    #[strum(to_string = "JSON Schema")]
    Json,
}

/// A schema's text, with the texts that it refers to.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Definition {
    pub format: Format,
    pub text: String,
    /// Each comes after those that it depends on.
    pub imports: Vec<Import>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Import {
    pub name: String,
    pub text: String,
}

/// Why a schema cannot be used.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct SchemaError(pub String);

/// A compiled schema.
#[derive(Debug)]
pub enum Schema {
    Avro(avro::Program),
}

impl Definition {
    pub fn compile(&self) -> Result<Schema, SchemaError> {
        Ok(Schema::Avro(avro::Program::compile(&self.parse_avro()?)))
    }

    /// The text that a registry stores. It is the same however the schema was spelled, and only a
    /// schema that keeps every rule of its specification has one.
    pub fn canonical_text(&self) -> Result<String, SchemaError> {
        let model = self.parse_avro()?;
        model.validate()?;
        model.print()
    }

    /// The canonical text of the same schema without references.
    pub fn inlined_text(&self) -> Result<String, SchemaError> {
        self.parse_avro()?.print_inlined()
    }

    fn parse_avro(&self) -> Result<avro::Model, SchemaError> {
        if self.text.len() + self.imports.iter().map(|import| import.text.len()).sum::<usize>() > SCHEMA_BYTES_MAX {
            return Err(SchemaError(format!("the schema and its references are over {} MiB", SCHEMA_BYTES_MAX >> 20)));
        }
        match self.format {
            Format::Avro => avro::Model::parse(&self.text, &self.imports),
            other => Err(SchemaError(format!("{other} schemas are not supported"))),
        }
    }
}

impl Schema {
    /// Checks a payload without allocating.
    #[inline]
    pub fn check(&self, payload: Payload) -> Result<(), Flaw> {
        match self {
            Self::Avro(program) => program.check(payload),
        }
    }

    /// The same check, with the path to what fails it.
    pub fn explain(&self, payload: &[u8]) -> Option<Fault> {
        match self {
            Self::Avro(program) => program.explain(payload),
        }
    }

    /// The name that the record-name subject strategies use.
    pub fn record_name(&self) -> Option<&str> {
        match self {
            Self::Avro(program) => program.record_name(),
        }
    }
}

/// Bytes to check. What follows them in memory never changes a verdict, but being allowed to load
/// it makes the checks faster.
#[derive(Debug, Clone, Copy)]
pub struct Payload<'a> {
    onwards: &'a [u8],
    len: usize,
}

impl<'a> Payload<'a> {
    /// The first `len` bytes of `onwards`.
    #[inline]
    pub fn at_start_of(onwards: &'a [u8], len: usize) -> Self {
        Self { onwards, len: len.min(onwards.len()) }
    }

    #[inline]
    pub fn bytes(self) -> &'a [u8] {
        &self.onwards[..self.len]
    }

    /// The payload and up to `extra` bytes more.
    #[inline]
    fn padded(self, extra: usize) -> &'a [u8] {
        &self.onwards[..self.onwards.len().min(self.len + extra)]
    }
}

impl<'a> From<&'a [u8]> for Payload<'a> {
    fn from(bytes: &'a [u8]) -> Self {
        Self::at_start_of(bytes, bytes.len())
    }
}
