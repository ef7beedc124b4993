//! The registry's content: what the log's entries add up to, and which entry a request calls for.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use serde::Serialize;
use uuid::Uuid;

use super::Refusal;
use super::entry::{Change, Content, Entry, FORMAT};
use crate::schema::framing::{SchemaId, WireId};

pub const LATEST: i32 = -1;
/// Every replica holds all of it in memory.
const VERSIONS_MAX: u64 = 1_000_000;
const TEXT_BYTES_MAX: usize = 1 << 30;

#[derive(Default)]
pub struct State {
    revision: u64,
    text_bytes: usize,
    schemas: BTreeMap<SchemaId, Used>,
    ids: HashMap<Uuid, SchemaId>,
    /// Each subject's versions, oldest first.
    subjects: BTreeMap<Arc<str>, Vec<Version>>,
}

struct Used {
    schema: StoredSchema,
    by: Vec<(Arc<str>, i32)>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct StoredSchema {
    pub id: SchemaId,
    pub guid: Uuid,
    #[serde(flatten)]
    pub content: Arc<Content>,
}

#[derive(Debug, Clone, PartialEq, Serialize)]
pub struct Version {
    pub subject: Arc<str>,
    pub version: i32,
    #[serde(flatten)]
    pub schema: StoredSchema,
}

#[derive(Debug, PartialEq, thiserror::Error)]
#[error("revision {found} follows revision {last}, so records were lost from the topic")]
pub struct Gap {
    last: u64,
    found: u64,
}

impl State {
    pub fn apply(&mut self, entry: Entry) -> Result<(), Gap> {
        if entry.revision <= self.revision {
            return Ok(());
        }
        if entry.revision > self.revision + 1 {
            return Err(Gap { last: self.revision, found: entry.revision });
        }
        self.revision = entry.revision;
        let Change::Register { subject, version, id, guid, content } = entry.change;
        let used = self.schemas.entry(id).or_insert_with(|| {
            self.text_bytes += content.document.schema.len();
            Used { schema: StoredSchema { id, guid, content }, by: Vec::new() }
        });
        used.by.push((subject.clone(), version));
        self.ids.entry(guid).or_insert(id);
        self.subjects.entry(subject.clone()).or_default().push(Version {
            subject,
            version,
            schema: used.schema.clone(),
        });
        Ok(())
    }

    /// The entry that puts a schema in a subject, or `None` if it is there.
    pub fn registration(&self, subject: &str, content: &Arc<Content>) -> Result<Option<Entry>, Refusal> {
        if self.find(subject, content).is_ok() {
            return Ok(None);
        }
        if self.revision >= VERSIONS_MAX || self.text_bytes >= TEXT_BYTES_MAX {
            return Err(Refusal::Full);
        }
        // A GUID leaves out the format, and one text can be a schema in two.
        let mut guid = content.guid();
        while self.schema_by_guid(guid).is_some_and(|stored| stored.content != *content) {
            guid = Uuid::from_u128(guid.as_u128().wrapping_add(1));
        }
        let same = self.schema_by_guid(guid);
        let next_id = || SchemaId(self.schemas.last_key_value().map_or(1, |(last, _)| last.0 + 1));
        let change = Change::Register {
            subject: subject.into(),
            version: self.version(subject, LATEST).map_or(1, |latest| latest.version + 1),
            id: same.map_or_else(next_id, |same| same.id),
            guid,
            content: content.clone(),
        };
        Ok(Some(Entry { format: FORMAT, revision: self.revision + 1, change }))
    }

    pub fn find(&self, subject: &str, content: &Content) -> Result<Version, Refusal> {
        self.listed(subject)?
            .iter()
            .rfind(|version| *version.schema.content == *content)
            .cloned()
            .ok_or(Refusal::NoSchema)
    }

    pub fn version(&self, subject: &str, number: i32) -> Result<Version, Refusal> {
        let found = self.listed(subject)?.iter().rfind(|version| number == LATEST || version.version == number);
        found.cloned().ok_or(Refusal::NoVersion(number))
    }

    pub fn versions(&self, subject: &str) -> Result<Vec<Version>, Refusal> {
        self.listed(subject).map(<[Version]>::to_vec)
    }

    pub fn subjects(&self) -> impl Iterator<Item = &Arc<str>> {
        self.subjects.keys()
    }

    pub fn schema(&self, id: SchemaId) -> Option<StoredSchema> {
        self.schemas.get(&id).map(|used| used.schema.clone())
    }

    pub fn schema_by_guid(&self, guid: Uuid) -> Option<StoredSchema> {
        self.schema(*self.ids.get(&guid)?)
    }

    pub fn schema_by(&self, id: WireId) -> Option<StoredSchema> {
        match id {
            WireId::Number(id) | WireId::Global(id) => self.schema(SchemaId(id.try_into().ok()?)),
            WireId::Uuid(guid) => self.schema_by_guid(guid),
        }
    }

    /// The subjects and versions that hold a schema.
    pub fn uses(&self, id: SchemaId) -> Option<Vec<(Arc<str>, i32)>> {
        self.schemas.get(&id).map(|used| used.by.clone())
    }

    fn listed(&self, subject: &str) -> Result<&[Version], Refusal> {
        self.subjects.get(subject).map(Vec::as_slice).ok_or_else(|| Refusal::NoSubject(subject.into()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::registry::Document;

    fn content(text: &str) -> Arc<Content> {
        Arc::new(Document { schema: text.into(), ..Document::default() }.into())
    }

    fn register(state: &mut State, subject: &str, text: &str) -> (i32, i32) {
        if let Some(entry) = state.registration(subject, &content(text)).unwrap() {
            state.apply(entry).unwrap();
        }
        let found = state.find(subject, &content(text)).unwrap();
        (found.schema.id.0, found.version)
    }

    #[test]
    fn a_schema_has_one_id_and_a_version_in_each_subject() {
        let mut state = State::default();
        let registered =
            [("a", "x"), ("a", "y"), ("b", "y"), ("a", "x")].map(|(subject, text)| register(&mut state, subject, text));
        assert_eq!(registered, [(1, 1), (2, 2), (2, 1), (1, 1)]);
    }

    #[test]
    fn one_text_in_two_formats_has_two_guids() {
        let mut state = State::default();
        register(&mut state, "a", "x");
        let json = Document { schema_type: crate::schema::Format::Json, schema: "x".into(), references: vec![] };
        let json = Arc::new(json.into());
        let [first, second] = ["b", "c"].map(|subject| {
            state.apply(state.registration(subject, &json).unwrap().unwrap()).unwrap();
            state.find(subject, &json).unwrap().schema
        });
        assert_eq!((first.id, state.schema_by_guid(first.guid)), (SchemaId(2), Some(second)));
    }

    #[test]
    fn of_two_racing_writers_the_first_in_the_log_wins() {
        let mut state = State::default();
        let [first, second] = ["x", "y"].map(|text| state.registration("a", &content(text)).unwrap().unwrap());
        for entry in [first.clone(), second, first] {
            state.apply(entry).unwrap();
        }
        assert_eq!(state.find("a", &content("y")), Err(Refusal::NoSchema));
        assert_eq!(register(&mut state, "a", "y"), (2, 2));
    }

    #[test]
    fn a_lost_entry_is_noticed() {
        let entry = State::default().registration("a", &content("x")).unwrap().unwrap();
        assert_eq!(State::default().apply(Entry { revision: 2, ..entry }), Err(Gap { last: 0, found: 2 }));
    }
}
