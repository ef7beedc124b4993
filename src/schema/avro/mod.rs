//! Avro: a schema is parsed into a [`Model`] and compiled into a [`Program`], which walks payloads.

mod decode;
mod model;
mod parse;
mod print;
mod program;
mod ranges;
mod validate;
mod walk;

pub use model::Model;
pub use program::Program;

/// How deep records, arrays and maps may nest in a payload, and JSON in a schema (as in Java).
/// It bounds all recursion in this module.
const DEPTH_MAX: u32 = 1000;

#[cfg(test)]
mod tests;
