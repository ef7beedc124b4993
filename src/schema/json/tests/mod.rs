mod differential;
mod limits;
mod messages;
mod payloads;
mod schemas;

use crate::schema::{self, Definition, Fault, Format, Import, Payload, Policy, Root, Schema};

const DRAFT_4: &str = "http://json-schema.org/draft-04/schema#";
const DRAFT_2020: &str = "https://json-schema.org/draft/2020-12/schema";
const MISMATCH: Option<schema::Flaw> = Some(schema::Flaw::Json(super::Flaw::Mismatch));

fn definition(text: impl ToString, imports: &[(&str, serde_json::Value)]) -> Definition {
    let imports = imports.iter().map(|(name, text)| Import { name: name.to_string(), text: text.to_string() });
    Definition { format: Format::Json, text: text.to_string(), imports: imports.collect() }
}

#[track_caller]
fn compile(text: impl ToString) -> Schema {
    definition(text, &[]).compile().unwrap()
}

/// The fault, whose flaw `check` must find too, whatever follows the payload in memory.
#[track_caller]
fn fault(schema: &Schema, payload: impl AsRef<[u8]>) -> Option<Fault> {
    let payload = payload.as_ref();
    let fault = schema.explain(Root::default(), payload, Policy::default());
    let padded = [payload, b"0\"}]"].concat();
    let checked = schema.check(Root::default(), Payload::at_start_of(&padded, payload.len()), Policy::default());
    assert_eq!(checked.err(), fault.as_ref().map(|fault| fault.flaw));
    fault
}

#[track_caller]
fn flaw(schema: &Schema, payload: impl AsRef<[u8]>) -> Option<schema::Flaw> {
    fault(schema, payload).map(|fault| fault.flaw)
}

/// Holds a schema to one payload that fits it and one that does not.
#[track_caller]
fn assert_tells_apart(definition: Definition, good: &str, bad: &str) {
    let schema = definition.compile().unwrap_or_else(|error| panic!("{}: {error}", definition.text));
    assert_eq!((flaw(&schema, good), flaw(&schema, bad)), (None, MISMATCH), "{}: {good} {bad}", definition.text);
}
