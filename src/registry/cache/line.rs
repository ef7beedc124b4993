//! The records of the cache's topic. Anything that an older release would misread needs a new [`FORMAT`].

use serde::{Deserialize, Serialize};

use crate::gate::{Compiled, Query, Registration, SubjectVersion};
use crate::schema::{Definition, Format, Import, SchemaError};

pub const FORMAT: u32 = 1;

#[derive(Serialize, Deserialize)]
pub struct Line {
    format: u32,
    pub query: Query,
    schemas: Vec<Held>,
}

#[derive(Serialize, Deserialize)]
struct Held {
    versions: Vec<SubjectVersion>,
    schema: Text,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Text {
    /// Each import is its name and its text.
    Usable {
        format: Format,
        text: String,
        imports: Vec<(String, String)>,
    },
    Unusable(String),
}

impl Line {
    pub fn new(query: Query, registrations: &[Registration]) -> Self {
        let held = |registration: &Registration| {
            let schema = match registration.schema.as_ref().map(|compiled| compiled.definition.clone()) {
                Ok(Definition { format, text, imports }) => Text::Usable {
                    format,
                    text,
                    imports: imports.into_iter().map(|own| (own.name, own.text)).collect(),
                },
                Err(SchemaError(error)) => Text::Unusable(error.clone()),
            };
            Held { versions: registration.versions().to_vec(), schema }
        };
        Self { format: FORMAT, query, schemas: registrations.iter().map(held).collect() }
    }

    pub fn encode(&self) -> Vec<u8> {
        serde_json::to_vec(self).expect("a line has only text keys")
    }

    /// Compiles its schemas.
    pub fn into_registrations(self) -> Vec<Registration> {
        let compile = |schema| match schema {
            Text::Usable { format, text, imports } => {
                let imports = imports.into_iter().map(|(name, text)| Import { name, text }).collect();
                Compiled::new(Definition { format, text, imports })
            }
            Text::Unusable(error) => Err(SchemaError(error)),
        };
        self.schemas.into_iter().map(|held| Registration::new(compile(held.schema), held.versions)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Never change these texts: they are what users' topics hold.
    const STORED_V1: [&str; 2] = [
        r#"{"format":1,"query":{"id":{"id":{"number":7},"context":".eu","subject":null}},"schemas":[{"versions":[{"subject":":.eu:orders-value","deleted":false,"version":2}],"schema":{"usable":{"format":"AVRO","text":"\"Byte\"","imports":[["Byte","{\"type\":\"fixed\",\"name\":\"Byte\",\"size\":1}"]]}}}]}"#,
        r#"{"format":1,"query":{"newest":{"subject":"orders-value","count":1}},"schemas":[{"versions":[{"subject":"orders-value","deleted":false,"version":3}],"schema":{"unusable":"it is not JSON"}}]}"#,
    ];

    #[test]
    fn format_1_is_read_and_written() {
        for text in STORED_V1 {
            let line: Line = crate::stored::decode(text.as_bytes(), FORMAT).unwrap();
            assert_eq!(Line::new(line.query.clone(), &line.into_registrations()).encode(), text.as_bytes());
        }
    }
}
