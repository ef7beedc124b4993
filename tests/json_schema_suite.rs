//! The required tests of the public JSON Schema Test Suite, for all five drafts.

use std::path::PathBuf;

use schemagate::schema::{Definition, Format, Policy, Root};
use serde::Deserialize;
use serde_json::value::RawValue;

const TESTS: usize = 4774;

/// Schemas and data stay text, because `1.0` and `1` differ in draft 4.
#[derive(Deserialize)]
struct Group {
    draft: String,
    file: String,
    description: String,
    schema: Box<RawValue>,
    tests: Vec<Test>,
}

#[derive(Deserialize)]
struct Test {
    description: String,
    data: Box<RawValue>,
    valid: bool,
}

impl Group {
    /// Many schemas leave their draft to the folder that they are in.
    fn definition(&self) -> Definition {
        let address = match self.draft.strip_prefix("draft").unwrap() {
            number @ ("4" | "6" | "7") => format!("http://json-schema.org/draft-0{number}/schema#"),
            date => format!("https://json-schema.org/draft/{date}/schema"),
        };
        let schema: serde_json::Value = serde_json::from_str(self.schema.get()).unwrap();
        let text = match schema.as_object() {
            Some(keywords) if !keywords.contains_key("$schema") => {
                let comma = if keywords.is_empty() { "" } else { "," };
                format!(r#"{{"$schema":"{address}"{comma}{}"#, &self.schema.get()[1..])
            }
            _ => self.schema.get().into(),
        };
        Definition { format: Format::Json, text, imports: Vec::new() }
    }
}

#[test]
fn every_test_gets_the_verdict_of_the_suite() {
    let folder = std::env::var_os("SCHEMAGATE_VECTORS")
        .expect("set SCHEMAGATE_VECTORS to the folder that holds json-schema-suite.jsonl");
    let path = PathBuf::from(folder).join("json-schema-suite.jsonl");
    let lines = std::fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display()));
    let (mut wrong, mut passed) = (Vec::new(), 0);
    for line in lines.lines() {
        let group: Group = serde_json::from_str(line).unwrap();
        let name = format!("{}/{}: {}", group.draft, group.file, group.description);
        let schema = match group.definition().compile() {
            Ok(schema) => schema,
            Err(error) => {
                wrong.push(format!("{name}: {error}"));
                continue;
            }
        };
        for Test { description, data, valid } in &group.tests {
            let payload = data.get().as_bytes();
            let flaw = schema.check(Root::default(), payload.into(), Policy::default()).err();
            let fault = schema.explain(Root::default(), payload, Policy::default());
            let is_explained = fault.as_ref().is_none_or(|fault| fault.expected.is_some());
            if flaw.is_none() == *valid && fault.as_ref().map(|fault| fault.flaw) == flaw && is_explained {
                passed += 1;
            } else {
                wrong.push(format!("{name}: {description}: {fault:?}"));
            }
        }
    }
    assert!(wrong.is_empty(), "{}", wrong.join("\n"));
    assert_eq!(passed, TESTS);
}
