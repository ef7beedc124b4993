//! Protobuf: a schema and its imports are linked into descriptors, and those are compiled into a
//! [`Program`], which walks payloads.

mod bundled;
mod clash;
mod decode;
mod link;
mod options;
mod parse;
mod print;
mod program;
mod required;
mod roots;
mod walk;
mod well_known;
mod wire;

use base64::prelude::{BASE64_STANDARD, Engine};
use link::Linked;
use parse::Options;
pub use program::Program;

use super::{Import, Leaf, Root, SchemaError};

/// How many messages may nest inside a payload's own, as in the C++ and Java runtimes. It bounds all
/// recursion over payloads.
const DEPTH_MAX: u32 = 100;

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {
    #[error("the schema declares no such message")]
    NoMessage,
    #[error("a tag has field number 0 or a wire type that does not exist")]
    Tag,
    #[error("a group ends that is not open")]
    GroupEnd,
    #[error("the schema declares no field with this number")]
    UnknownField,
    #[error("the wire type is not that of the field's type")]
    WireType,
    #[error("the number is not one of the enum's")]
    EnumNumber,
    #[error("required field is missing")]
    Required,
    #[error("a message with required fields comes in more than {0} parts")]
    Scattered(u32),
    #[error("{0}")]
    OutOfRange(&'static str),
}

impl From<Flaw> for super::Flaw {
    fn from(flaw: Flaw) -> Self {
        Self::Protobuf(flaw)
    }
}

pub(super) fn canonical_text(text: &str, imports: &[Import]) -> Result<String, SchemaError> {
    canonical(text, imports).map(|(text, _)| text)
}

/// The schema as a base64 `FileDescriptorProto`, which a registry serves for `format=serialized`.
pub fn serialized(text: &str, imports: &[Import]) -> Result<String, SchemaError> {
    Ok(BASE64_STANDARD.encode(canonical(text, imports)?.1.encode()))
}

/// Linking the printed text again refuses the descriptors that no valid text can spell.
fn canonical(text: &str, imports: &[Import]) -> Result<(String, Linked), SchemaError> {
    let text = link::without_panic(|| print::file(&Linked::new(text, imports, Options::All)?))?;
    let text = clash::as_written(&text);
    let linked = Linked::new(&text, imports, Options::All)?;
    Ok((text, linked))
}

pub(super) fn decode(text: &str, imports: &[Import], root: Root, payload: &[u8]) -> Result<Vec<Leaf>, SchemaError> {
    Ok(Program::compile(text, imports)?.decode(root, payload))
}

#[cfg(test)]
mod tests;
