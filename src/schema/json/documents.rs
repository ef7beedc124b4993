//! Gives a schema and its references their addresses, and compiles them together.

use std::collections::{HashMap, HashSet};

use jsonschema::error::ValidationErrorKind;
use jsonschema::{Draft, PatternOptions, ReferencingError, Registry, Uri, ValidationError, uri};
use serde_json::{Map, Value, json};

use super::node::Taped;
use super::pattern::{self, BACKTRACKING_KEYWORD, NAME_BACKTRACKS_MAX, Patterns};
use super::{Program, audit, dialect};
use crate::schema::Import;

type Result<T> = std::result::Result<T, String>;

/// What relative names are resolved against where no `$id` says otherwise.
const BASE: &str = "registry:///";

pub struct Documents {
    /// The schema itself comes first.
    documents: Vec<Document>,
    survey: Survey,
}

struct Document {
    address: Uri<String>,
    draft: Draft,
    schema: Value,
}

/// What a walk over every subschema needs and learns.
#[derive(Default)]
struct Survey {
    /// The address of each import, by its name as written and as resolved against the schema's address.
    imports: HashMap<String, String>,
    patterns: Patterns,
    declared_names: HashSet<String>,
    has_formats: bool,
    is_in_import: bool,
    has_backtracking_names: bool,
}

impl Documents {
    pub fn parse(text: &str, imports: &[Import]) -> Result<Self> {
        let mut taken = HashSet::new();
        let base = uri::from_str(BASE).expect("the base is a URI");
        let mut documents = vec![Document::parse(text, &base, Draft::Draft7, &mut taken)?];
        let mut survey = Survey::default();
        for Import { name, text } in imports {
            let written = dialect::as_uri(name.split('#').next().unwrap_or_default());
            if survey.imports.contains_key(&written) {
                continue;
            }
            let Document { address, draft, .. } = &documents[0];
            // Nothing is relative to a URN.
            let resolved = resolve(address, &written).or_else(|| resolve(&base, &written)).unwrap_or(base.clone());
            let import = Document::parse(text, &resolved, *draft, &mut taken)
                .map_err(|cause| format!("reference {name:?}: {cause}"))?;
            if resolved != *address {
                survey.imports.entry(resolved.to_string()).or_insert(import.address.to_string());
            }
            survey.imports.entry(import.address.to_string()).or_insert(import.address.to_string());
            survey.imports.insert(written, import.address.to_string());
            documents.push(import);
        }
        for Document { address, draft, schema } in &mut documents {
            survey.visit(schema, *draft, address)?;
            survey.is_in_import = true;
        }
        Ok(Self { documents, survey })
    }

    pub fn compile(self) -> Result<Program> {
        let Self { documents, survey } = self;
        let Document { address, draft, schema } = &documents[0];
        let resources = documents.iter().map(|it| (it.address.as_str(), it.draft.create_resource_ref(&it.schema)));
        let registry = Registry::new().draft(*draft).extend(resources).and_then(|builder| builder.prepare());
        let registry = registry.map_err(|error| describe_reference(&error))?;
        audit::audit(&registry, address)?;

        let options = jsonschema::options_for::<Taped>()
            .offline()
            .with_registry(&registry)
            .with_draft(*draft)
            .with_base_uri("urn:schemagate:entry")
            .with_keyword(BACKTRACKING_KEYWORD, pattern::backtracking_keyword)
            .with_pattern_cache(survey.patterns.cache);
        let options = if survey.has_backtracking_names {
            options.with_pattern_options(PatternOptions::fancy_regex().backtrack_limit(NAME_BACKTRACKS_MAX))
        } else {
            options.with_pattern_options(PatternOptions::regex())
        };
        // Behind a reference a schema is not held to its meta-schema, which refuses what does no harm.
        let entry = json!({"$ref": address.as_str()});
        let build = |asserts_formats| {
            options.clone().should_validate_formats(asserts_formats).build(&entry).map_err(|error| describe(&error))
        };
        Ok(Program {
            validator: build(false)?,
            strict_validator: survey.has_formats.then(|| build(true)).transpose()?,
            title: schema["title"].as_str().map(String::from),
            declared_names: survey.declared_names,
            has_backtracking_names: survey.has_backtracking_names,
        })
    }
}

impl Document {
    /// Its address is its id, or else its name, unless another document has taken that.
    fn parse(text: &str, name: &Uri<String>, draft: Draft, taken: &mut HashSet<String>) -> Result<Self> {
        let mut schema: Value =
            serde_json::from_str(without_byte_order_mark(text)).map_err(|error| format!("not JSON: {error}"))?;
        let (draft, id) = match &schema {
            Value::Object(keywords) => {
                let draft = dialect::named_draft(keywords).unwrap_or(draft);
                let id = [draft.id_keyword(), "$id", "id"].iter().find_map(|keyword| keywords.get(*keyword)?.as_str());
                (draft, id.map(dialect::as_uri).unwrap_or_default())
            }
            Value::Bool(_) => (draft, String::new()),
            _ => return Err("a schema must be an object, true or false".into()),
        };
        let (id, anchor) = id.split_once('#').unwrap_or((&id, ""));
        let numbered = uri::from_str(&format!("{BASE}?{}", taken.len())).ok();
        let mut candidates = [resolve(name, id), Some(name.clone()), numbered].into_iter().flatten();
        let address = candidates.find(|address| taken.insert(address.to_string())).ok_or("its id is taken")?;
        if let Value::Object(keywords) = &mut schema {
            // The address takes the id's place, so that the id is not resolved a second time.
            keywords.insert(draft.id_keyword().into(), format!("#{anchor}").into());
        }
        Ok(Self { address, draft, schema })
    }
}

impl Survey {
    /// A reference can lead under any keyword, so whatever is not data is taken for a schema. The JSON
    /// parser has bounded the depth.
    fn visit(&mut self, schema: &mut Value, draft: Draft, address: &Uri<String>) -> Result<()> {
        let keywords = match schema {
            Value::Array(schemas) => return schemas.iter_mut().try_for_each(|item| self.visit(item, draft, address)),
            Value::Object(keywords) => keywords,
            _ => return Ok(()),
        };
        let draft = dialect::named_draft(keywords).unwrap_or(draft);
        dialect::mend(keywords, draft);
        self.link(keywords, address);
        self.take_stock(keywords)?;
        keywords.iter_mut().try_for_each(|(name, value)| match (name.as_str(), value) {
            ("const" | "enum" | "default" | "examples" | "dependentRequired", _) => Ok(()),
            (
                "properties" | "patternProperties" | "definitions" | "$defs" | "dependencies" | "dependentSchemas",
                Value::Object(schemas),
            ) => schemas.values_mut().try_for_each(|schema| self.visit(schema, draft, address)),
            (_, value) => self.visit(value, draft, address),
        })
    }

    /// A registry names an import by the `$ref` as written, whatever the ids on either side are.
    fn link(&self, keywords: &mut Map<String, Value>, address: &Uri<String>) {
        let Some(Value::String(reference)) = keywords.get_mut("$ref") else { return };
        let name = reference.split('#').next().unwrap_or_default();
        let by_address = || self.imports.get(resolve(address, name)?.as_str());
        // An import can mean another document by a name than the root does.
        let first = self.is_in_import.then(by_address).flatten();
        if !name.is_empty()
            && let Some(import) = first.or_else(|| self.imports.get(name)).or_else(by_address)
        {
            reference.replace_range(..name.len(), import);
        }
    }

    fn take_stock(&mut self, keywords: &mut Map<String, Value>) -> Result<()> {
        let names_under = |keyword| keywords.get(keyword).and_then(Value::as_object).into_iter().flat_map(Map::keys);
        self.declared_names.extend(names_under("properties").cloned());
        for pattern in names_under("patternProperties") {
            self.has_backtracking_names |= !self.patterns.is_linear(pattern)?;
        }
        self.has_formats |= keywords.contains_key("format");
        if let Some(Value::String(pattern)) = keywords.get("pattern")
            && !self.patterns.is_linear(pattern)?
        {
            keywords.insert(BACKTRACKING_KEYWORD.into(), pattern.as_str().into());
            keywords.shift_remove("pattern");
        }
        Ok(())
    }
}

pub fn without_byte_order_mark(text: &str) -> &str {
    text.strip_prefix('\u{feff}').unwrap_or(text)
}

fn resolve(base: &Uri<String>, name: &str) -> Option<Uri<String>> {
    uri::resolve_against(&base.borrow(), name).ok()
}

fn describe(error: &ValidationError) -> String {
    match (error.kind(), error.instance_path().as_str()) {
        (ValidationErrorKind::Referencing(error), _) => describe_reference(error),
        (_, "") => error.to_string(),
        (_, place) => format!("at {}: {error}", place.replace(BACKTRACKING_KEYWORD, "pattern")),
    }
}

fn describe_reference(error: &ReferencingError) -> String {
    match error {
        ReferencingError::Unretrievable { uri, .. } => {
            format!("$ref {:?} is not among the schema's references", uri.trim_start_matches(BASE))
        }
        error => error.to_string(),
    }
}
