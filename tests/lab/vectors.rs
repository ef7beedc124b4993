//! Public schemas with payloads and their verdicts, read from the folder that `SCHEMAGATE_VECTORS`
//! names. They are not part of the repository; `docs/testing.md` describes the layout.

use std::path::Path;

use base64::Engine;
use schemagate::schema::{Definition, Format, Import};
use serde::Deserialize;

pub struct Case {
    pub name: String,
    pub definition: Definition,
    /// For Protobuf, the message's full name and its indexes.
    pub message: Option<(String, Vec<u8>)>,
    pub records: Vec<Record>,
}

#[derive(Deserialize)]
pub struct Record {
    pub id: String,
    payload: String,
    /// `None` where the verdict depends on a policy.
    pub valid: Option<bool>,
    pub policy: Option<String>,
    #[serde(default)]
    pub policy_also: Vec<String>,
    pub origin: String,
}

impl Record {
    pub fn payload(&self) -> Vec<u8> {
        base64::prelude::BASE64_STANDARD.decode(&self.payload).unwrap()
    }
}

/// `None` if the variable is not set.
pub fn cases() -> Option<Vec<Case>> {
    let payloads = Path::new(&std::env::var_os("SCHEMAGATE_VECTORS")?).join("payloads");
    let folders = std::fs::read_dir(&payloads).unwrap_or_else(|error| panic!("{}: {error}", payloads.display()));
    let mut names: Vec<_> = folders.map(|folder| folder.unwrap().file_name().into_string().unwrap()).collect();
    names.sort();
    Some(names.into_iter().map(|name| read_case(&payloads.join(&name), name)).collect())
}

fn read_case(folder: &Path, name: String) -> Case {
    #[derive(Deserialize)]
    struct About {
        format: Format,
        schema: String,
        message: Option<String>,
        message_indexes: Option<Vec<u8>>,
        references: Vec<Reference>,
    }
    #[derive(Deserialize)]
    struct Reference {
        name: String,
        file: String,
    }
    let read = |file: &str| std::fs::read_to_string(folder.join(file)).unwrap();
    let about: About = serde_json::from_str(&read("case.json")).unwrap();
    let imports =
        about.references.into_iter().map(|Reference { name, file }| Import { name, text: read(&file) }).collect();
    let records = read("records.jsonl").lines().map(|line| serde_json::from_str(line).unwrap()).collect();
    let definition = Definition { format: about.format, text: read(&about.schema), imports };
    Case { name, definition, message: about.message.zip(about.message_indexes), records }
}
