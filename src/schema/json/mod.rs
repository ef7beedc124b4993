//! JSON Schema.

use super::{Fault, Import, Leaf, Payload, Policy, SchemaError};

#[derive(Debug)]
pub enum Program {}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Flaw {}

impl Flaw {
    pub(super) fn is_limit(self) -> bool {
        match self {}
    }
}

impl Program {
    pub fn compile(_text: &str, _imports: &[Import]) -> Result<Self, SchemaError> {
        Err(unsupported())
    }

    pub fn check(&self, _: Payload, _: Policy) -> Result<(), super::Flaw> {
        match *self {}
    }

    pub fn explain(&self, _: &[u8], _: Policy) -> Option<Fault> {
        match *self {}
    }

    pub fn title(&self) -> Option<&str> {
        match *self {}
    }
}

pub(super) fn canonical_text(_text: &str, _imports: &[Import]) -> Result<String, SchemaError> {
    Err(unsupported())
}

pub(super) fn decode(_payload: &[u8]) -> Vec<Leaf> {
    Vec::new()
}

fn unsupported() -> SchemaError {
    SchemaError("JSON Schema schemas are not supported".into())
}
