//! Protobuf.

use super::{Fault, Import, Leaf, Payload, Policy, Root, SchemaError};

#[derive(Debug)]
pub enum Program {}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {}

impl Program {
    pub fn compile(_text: &str, _imports: &[Import]) -> Result<Self, SchemaError> {
        Err(unsupported())
    }

    pub fn check(&self, _: Root, _: Payload, _: Policy) -> Result<(), super::Flaw> {
        match *self {}
    }

    pub fn explain(&self, _: Root, _: &[u8], _: Policy) -> Option<Fault> {
        match *self {}
    }

    /// A message's full name.
    pub fn name_of(&self, _: Root) -> Option<&str> {
        match *self {}
    }

    /// The message at this place among the file's own, or among those that `parent` declares.
    pub fn nested(&self, _parent: Option<Root>, _index: u32) -> Option<Root> {
        match *self {}
    }

    /// One of the file's own messages, by its full name or by that name without the package.
    pub fn named(&self, _name: &str) -> Option<Root> {
        match *self {}
    }

    /// One of the file's own messages, by its place among their sorted full names, as Glue counts.
    pub fn sorted(&self, _index: u32) -> Option<Root> {
        match *self {}
    }
}

pub(super) fn canonical_text(_text: &str, _imports: &[Import]) -> Result<String, SchemaError> {
    Err(unsupported())
}

pub(super) fn decode(_text: &str, _imports: &[Import], _: Root, _payload: &[u8]) -> Result<Vec<Leaf>, SchemaError> {
    Err(unsupported())
}

fn unsupported() -> SchemaError {
    SchemaError("Protobuf schemas are not supported".into())
}
