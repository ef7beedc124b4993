//! Schemas, and checking a payload against one. Nothing here knows Kafka.

pub mod avro;
mod fault;
pub mod framing;
pub mod json;
pub mod protobuf;
mod scan;
mod varint;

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
    Protobuf(protobuf::Program),
    Json(json::Program),
}

/// Which of a Protobuf file's messages a payload is. The default is the first, and other formats have no other.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Root(u32);

/// A rule's choices where libraries disagree on what is valid.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub struct Policy {
    /// Protobuf fields and enum numbers that the schema does not declare.
    pub allows_unknown_fields: bool,
    /// Whether logical types, well-known types and `format` are held to their ranges.
    pub has_strict_values: bool,
}

/// One value of a payload, for a person to read.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Leaf {
    pub path: Path,
    /// On one line, with no control characters.
    pub text: String,
}

impl Leaf {
    /// Text in quotes. What is not UTF-8 is shown byte by byte.
    pub fn quoted(text: &[u8]) -> String {
        let chunks = text.utf8_chunks();
        let chunks = chunks.map(|chunk| format!("{}{}", chunk.valid().escape_debug(), chunk.invalid().escape_ascii()));
        format!("\"{}\"", chunks.collect::<String>())
    }
}

impl Definition {
    pub fn compile(&self) -> Result<Schema, SchemaError> {
        let (text, imports) = self.texts()?;
        Ok(match self.format {
            Format::Avro => Schema::Avro(avro::Program::compile(&avro::Model::parse(text, imports)?)),
            Format::Protobuf => Schema::Protobuf(protobuf::Program::compile(text, imports)?),
            Format::Json => Schema::Json(json::Program::compile(text, imports)?),
        })
    }

    /// The text that a registry stores. It is the same however the schema was spelled, and only a
    /// schema that keeps every rule of its specification has one.
    pub fn canonical_text(&self) -> Result<String, SchemaError> {
        let (text, imports) = self.texts()?;
        match self.format {
            Format::Avro => {
                let model = avro::Model::parse(text, imports)?;
                model.validate()?;
                model.print()
            }
            Format::Protobuf => protobuf::canonical_text(text, imports),
            Format::Json => json::canonical_text(text, imports),
        }
    }

    /// The canonical text of the same Avro schema without references.
    pub fn inlined_text(&self) -> Result<String, SchemaError> {
        let (text, imports) = self.texts()?;
        avro::Model::parse(text, imports)?.print_inlined()
    }

    /// A payload's values in their order, as far as they can be read. It is slow.
    pub fn decode(&self, root: Root, payload: &[u8]) -> Result<Vec<Leaf>, SchemaError> {
        let (text, imports) = self.texts()?;
        Ok(match self.format {
            Format::Avro => avro::Model::parse(text, imports)?.decode(payload),
            Format::Protobuf => protobuf::decode(text, imports, root, payload)?,
            Format::Json => json::decode(payload),
        })
    }

    fn texts(&self) -> Result<(&str, &[Import]), SchemaError> {
        if self.text.len() + self.imports.iter().map(|import| import.text.len()).sum::<usize>() > SCHEMA_BYTES_MAX {
            return Err(SchemaError(format!("the schema and its references are over {} MiB", SCHEMA_BYTES_MAX >> 20)));
        }
        Ok((&self.text, &self.imports))
    }
}

impl Schema {
    /// Checks a payload without allocating.
    #[inline]
    pub fn check(&self, root: Root, payload: Payload, policy: Policy) -> Result<(), Flaw> {
        match self {
            Self::Avro(program) => {
                program.check(payload)?;
                if policy.has_strict_values { program.check_ranges(payload.bytes()) } else { Ok(()) }
            }
            Self::Protobuf(program) => program.check(root, payload, policy),
            Self::Json(program) => program.check(payload, policy),
        }
    }

    /// The same check, with the path to what fails it.
    pub fn explain(&self, root: Root, payload: &[u8], policy: Policy) -> Option<Fault> {
        match self {
            Self::Avro(program) => program
                .explain(payload)
                .or_else(|| policy.has_strict_values.then(|| program.explain_ranges(payload))?),
            Self::Protobuf(program) => program.explain(root, payload, policy),
            Self::Json(program) => program.explain(payload, policy),
        }
    }

    /// The name that the record-name subject strategies use.
    pub fn record_name(&self, root: Root) -> Option<&str> {
        match self {
            Self::Avro(program) => program.record_name(),
            Self::Protobuf(program) => program.name_of(root),
            Self::Json(program) => program.title(),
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
