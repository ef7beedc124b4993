//! The text that a registry stores: compact, with keys in their order, as Confluent's.

use serde_json::{Deserializer, Value};

use super::Program;
use super::documents::without_byte_order_mark;
use crate::schema::{Import, SchemaError};

/// Numbers stay as they are written, since printing a parsed one can round it.
pub fn canonical_text(text: &str, imports: &[Import]) -> Result<String, SchemaError> {
    Program::compile(text, imports)?;
    let (mut compact, mut rest) = (String::new(), without_byte_order_mark(text));
    loop {
        let (between_strings, from_string) = rest.split_at(rest.find('"').unwrap_or(rest.len()));
        compact.extend(between_strings.split_ascii_whitespace());
        // Clients differ in what they escape, so strings are printed anew.
        let mut values = Deserializer::from_str(from_string).into_iter::<Value>();
        let Some(string) = values.next() else { return Ok(compact) };
        compact += &string.map_err(|error| SchemaError(error.to_string()))?.to_string();
        rest = &from_string[values.byte_offset()..];
    }
}
