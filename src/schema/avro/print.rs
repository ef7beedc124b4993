//! Prints a schema in the form that decides whether two registrations are the same schema. Unlike
//! Avro's Parsing Canonical Form, it keeps docs, defaults, aliases and custom properties.

use std::collections::HashSet;

use serde_json::{Map, Value};

use super::DEPTH_MAX;
use super::model::{Model, Primitive, Shape, TypeId, split_name};
use crate::schema::SchemaError;

impl Model {
    /// Imported types appear by name, even where the text spelled them out again.
    pub fn print(&self) -> Result<String, SchemaError> {
        self.print_knowing(self.types.iter().map(|own| own.imported).collect())
    }

    /// Imported types are spelled out, so the text stands alone.
    pub fn print_inlined(&self) -> Result<String, SchemaError> {
        self.print_knowing(vec![false; self.types.len()])
    }

    fn print_knowing(&self, known: Vec<bool>) -> Result<String, SchemaError> {
        let names = self.types.iter().filter_map(|own| own.name.as_deref()).collect();
        Ok(Printer { model: self, names, known }.print(self.root, "", 0)?.to_string())
    }
}

struct Printer<'a> {
    model: &'a Model,
    names: HashSet<&'a str>,
    /// For each type, whether its name is enough from here on.
    known: Vec<bool>,
}

impl Printer<'_> {
    fn print(&mut self, id: TypeId, enclosing: &str, depth: u32) -> Result<Value, SchemaError> {
        let own = &self.model[id];
        let (namespace, short_name) = own.name.as_deref().map_or((enclosing, ""), split_name);
        if own.name.is_some() && std::mem::replace(&mut self.known[id.0], true) {
            return Ok(self.reference(own.label(), enclosing).into());
        }
        // Forward references are defined where they are first used, which can be deeper than in the text.
        if depth > DEPTH_MAX {
            return Err(SchemaError(format!("it is nested deeper than {DEPTH_MAX} levels")));
        }
        let (kind, content) = match &own.shape {
            Shape::Primitive(_) if own.attributes.is_empty() => return Ok(own.label().into()),
            Shape::Union(branches) => {
                return branches.iter().map(|&branch| self.print(branch, namespace, depth + 1)).collect();
            }
            Shape::Primitive(_) => (own.label(), None),
            Shape::Array(item) => ("array", Some(("items", self.print(*item, namespace, depth + 1)?))),
            Shape::Map(item) => ("map", Some(("values", self.print(*item, namespace, depth + 1)?))),
            Shape::Enum(symbols) => ("enum", Some(("symbols", symbols.clone().into()))),
            Shape::Fixed(size) => ("fixed", Some(("size", (*size).into()))),
            Shape::Record { fields, is_error } => {
                let mut printed = Vec::with_capacity(fields.len());
                for field in fields {
                    let mut object = Map::new();
                    object.insert("name".into(), field.name.as_str().into());
                    object.insert("type".into(), self.print(field.of, namespace, depth + 3)?);
                    printed.push(with_attributes(object, None, &field.attributes));
                }
                (if *is_error { "error" } else { "record" }, Some(("fields", printed.into())))
            }
        };
        let mut object = Map::new();
        object.insert("type".into(), kind.into());
        if own.name.is_some() {
            object.insert("name".into(), short_name.into());
            if namespace != enclosing {
                object.insert("namespace".into(), namespace.into());
            }
        }
        Ok(with_attributes(object, content, &own.attributes))
    }

    /// The shortest name that means this type inside the namespace `enclosing`.
    fn reference(&self, full_name: &str, enclosing: &str) -> String {
        match split_name(full_name) {
            (namespace, short) if namespace == enclosing && short.parse::<Primitive>().is_err() => short.into(),
            ("", short) if self.names.contains(&*format!("{enclosing}.{short}")) => format!(".{short}"),
            _ => full_name.into(),
        }
    }
}

/// Completes an object: its doc, its content, then the other attributes in one fixed order.
fn with_attributes(
    mut object: Map<String, Value>,
    content: Option<(&str, Value)>,
    attributes: &Map<String, Value>,
) -> Value {
    let says_nothing = |key: &str, value: &Value| match key {
        "doc" => value.is_null(),
        "order" => value == "ascending",
        "aliases" => value.as_array().is_some_and(Vec::is_empty),
        _ => false,
    };
    let mut rest: Map<_, _> = attributes.clone().into_iter().filter(|(key, value)| !says_nothing(key, value)).collect();
    rest.sort_keys();
    object.extend(rest.shift_remove_entry("doc"));
    object.extend(content.map(|(key, value)| (key.to_owned(), value)));
    object.extend(rest);
    object.into()
}
