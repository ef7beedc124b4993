//! Reads schema text as leniently as Java reads a stored schema: comments, any names, any defaults,
//! forward references and repeated definitions. Only what leaves the encoding unclear is refused.

use std::collections::{BTreeSet, HashMap};

use serde::Deserialize;
use serde_json::{Map, Value};

use super::DEPTH_MAX;
use super::model::{Field, Model, Primitive, Shape, Type, TypeId, split_name};
use crate::schema::{Import, SchemaError};

type Result<T> = std::result::Result<T, String>;

impl Model {
    pub fn parse(text: &str, imports: &[Import]) -> std::result::Result<Self, SchemaError> {
        let mut parser = Parser { importing: true, ..Parser::default() };
        for Import { name, text } in imports {
            parser.document(text).map_err(|error| SchemaError(format!("reference {name:?}: {error}")))?;
        }
        parser.importing = false;
        let root = parser.document(text).map_err(SchemaError)?;
        parser.finish(root).map_err(SchemaError)
    }
}

#[derive(Default)]
struct Parser {
    types: Vec<Type>,
    by_name: HashMap<String, TypeId>,
    /// Names that were used and are not defined yet.
    awaited: BTreeSet<String>,
    /// Second definitions of a name, each with the first.
    repeats: Vec<(TypeId, TypeId)>,
    importing: bool,
}

/// What a named type is until its definition has been read.
const PLACEHOLDER: Shape = Shape::Fixed(0);

impl Parser {
    fn document(&mut self, text: &str) -> Result<TypeId> {
        self.schema(read_json(text)?, "")
    }

    fn finish(self, root: TypeId) -> Result<Model> {
        if let Some(name) = self.awaited.first() {
            return Err(format!("type {name:?} is not defined"));
        }
        let model = Model { types: self.types, root };
        match self.repeats.iter().find(|&&(repeat, first)| !same_shape(&model, repeat, first)) {
            Some(&(repeat, _)) => Err(format!("type {:?} has two different definitions", model[repeat].label())),
            None => Ok(model),
        }
    }

    fn schema(&mut self, json: Value, namespace: &str) -> Result<TypeId> {
        match json {
            Value::String(name) => Ok(self.named(&name, Map::new(), namespace)),
            Value::Array(branches) => self.union(branches, namespace),
            Value::Object(object) => self.object(object, namespace),
            _ => Err("a type must be a name, a list or an object".into()),
        }
    }

    fn object(&mut self, mut object: Map<String, Value>, namespace: &str) -> Result<TypeId> {
        let kind = take_text(&mut object, "type")?;
        let shape = match kind.as_str() {
            "record" | "error" | "enum" | "fixed" => return self.definition(&kind, object, namespace),
            "array" => Shape::Array(self.schema(take(&mut object, "items")?, namespace)?),
            "map" => Shape::Map(self.schema(take(&mut object, "values")?, namespace)?),
            name => return Ok(self.named(name, object, namespace)),
        };
        Ok(self.add(shape, None, object))
    }

    fn union(&mut self, branches: Vec<Value>, namespace: &str) -> Result<TypeId> {
        if branches.iter().any(Value::is_array) {
            return Err("a union cannot hold another union directly".into());
        }
        let mut ids = Vec::with_capacity(branches.len());
        for branch in branches {
            ids.push(self.schema(branch, namespace)?);
        }
        Ok(self.add(Shape::Union(ids), None, Map::new()))
    }

    /// A primitive, or a type that is defined elsewhere.
    fn named(&mut self, name: &str, attributes: Map<String, Value>, namespace: &str) -> TypeId {
        if let Ok(primitive) = name.parse::<Primitive>() {
            return self.add(Shape::Primitive(primitive), None, attributes);
        }
        let full_name = qualify(name, namespace);
        // Java falls back on a type without a namespace.
        if let Some(&id) = self.by_name.get(&full_name).or_else(|| self.by_name.get(name)) {
            return id;
        }
        self.awaited.insert(full_name.clone());
        self.declare(full_name)
    }

    fn definition(&mut self, kind: &str, mut object: Map<String, Value>, enclosing: &str) -> Result<TypeId> {
        let name = take_text(&mut object, "name")?;
        let own_namespace = object.shift_remove("namespace");
        let full_name = qualify(&name, own_namespace.as_ref().and_then(Value::as_str).unwrap_or(enclosing));
        let (id, first) = match self.by_name.get(&full_name).copied() {
            None => (self.declare(full_name.clone()), None),
            Some(id) if self.awaited.remove(&full_name) => (id, None),
            first => (self.add(PLACEHOLDER, Some(full_name.clone()), Map::new()), first),
        };
        let shape = match kind {
            "enum" => symbols(&mut object).map(Shape::Enum).map_err(|error| format!("{full_name:?}: {error}"))?,
            "fixed" => size(&mut object).map(Shape::Fixed).map_err(|error| format!("{full_name:?}: {error}"))?,
            _ => Shape::Record { fields: self.fields(&mut object, &full_name)?, is_error: kind == "error" },
        };
        self.types[id.0] = Type { shape, name: Some(full_name), attributes: object, imported: self.importing };
        self.repeats.extend(first.map(|first| (id, first)));
        Ok(first.unwrap_or(id))
    }

    fn fields(&mut self, record: &mut Map<String, Value>, record_name: &str) -> Result<Vec<Field>> {
        let Some(Value::Array(list)) = record.shift_remove("fields") else {
            return Err(format!("{record_name:?}: a record needs a list of `fields`"));
        };
        let mut fields = Vec::with_capacity(list.len());
        for (index, field) in list.into_iter().enumerate() {
            let lacking = || format!("{record_name:?}: field {} needs a `name` and a `type`", index + 1);
            let Value::Object(mut attributes) = field else { return Err(lacking()) };
            let name = take_text(&mut attributes, "name").map_err(|_| lacking())?;
            let of = self.schema(take(&mut attributes, "type").map_err(|_| lacking())?, split_name(record_name).0)?;
            fields.push(Field { name, of, attributes });
        }
        Ok(fields)
    }

    fn declare(&mut self, full_name: String) -> TypeId {
        let id = self.add(PLACEHOLDER, Some(full_name.clone()), Map::new());
        self.by_name.insert(full_name, id);
        id
    }

    fn add(&mut self, shape: Shape, name: Option<String>, attributes: Map<String, Value>) -> TypeId {
        self.types.push(Type { shape, name, attributes, imported: self.importing });
        TypeId(self.types.len() - 1)
    }
}

fn qualify(name: &str, namespace: &str) -> String {
    if name.contains('.') || namespace.is_empty() {
        name.strip_prefix('.').unwrap_or(name).to_owned()
    } else {
        format!("{namespace}.{name}")
    }
}

fn take(object: &mut Map<String, Value>, key: &str) -> Result<Value> {
    object.shift_remove(key).ok_or_else(|| format!("`{key}` is missing"))
}

fn take_text(object: &mut Map<String, Value>, key: &str) -> Result<String> {
    String::deserialize(take(object, key)?).map_err(|_| format!("`{key}` must be a string"))
}

fn symbols(object: &mut Map<String, Value>) -> Result<Vec<String>> {
    Vec::deserialize(take(object, "symbols")?).map_err(|_| "`symbols` must be a list of strings".into())
}

fn size(object: &mut Map<String, Value>) -> Result<u32> {
    u32::deserialize(take(object, "size")?).map_err(|_| "`size` must be a whole number of bytes".into())
}

/// Whether two types are encoded alike. Named types inside them are compared by identity, so this
/// goes no deeper than the text does.
fn same_shape(model: &Model, a: TypeId, b: TypeId) -> bool {
    let same = |a: TypeId, b: TypeId| {
        a == b || (model[a].name.is_none() && model[b].name.is_none() && same_shape(model, a, b))
    };
    match (&model[a].shape, &model[b].shape) {
        (Shape::Primitive(a), Shape::Primitive(b)) => a == b,
        (Shape::Enum(a), Shape::Enum(b)) => a == b,
        (Shape::Fixed(a), Shape::Fixed(b)) => a == b,
        (Shape::Array(a), Shape::Array(b)) | (Shape::Map(a), Shape::Map(b)) => same(*a, *b),
        (Shape::Union(a), Shape::Union(b)) => a.len() == b.len() && a.iter().zip(b).all(|(a, b)| same(*a, *b)),
        (Shape::Record { fields: a, .. }, Shape::Record { fields: b, .. }) => {
            a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.name == b.name && same(a.of, b.of))
        }
        _ => false,
    }
}

fn read_json(text: &str) -> Result<Value> {
    let not_json = |error: &dyn std::fmt::Display| format!("it is not JSON: {error}");
    let mut text = text.trim_start_matches('\u{feff}').to_owned();
    json_strip_comments::strip(&mut text).map_err(|error| not_json(&error))?;
    check_extent(&text)?;
    // serde_json's own limit of 128 would refuse about 40 nested records.
    let mut reader = serde_json::Deserializer::from_str(&text);
    reader.disable_recursion_limit();
    Value::deserialize(&mut reader).and_then(|json| reader.end().map(|()| json)).map_err(|error| not_json(&error))
}

/// Bounds the stack and the memory that parsing will take.
fn check_extent(json: &str) -> Result<()> {
    /// Twenty times what the largest public schemas have.
    const VALUES_MAX: u32 = 250_000;
    let (mut depth, mut values, mut in_string) = (0u32, 0, false);
    let mut bytes = json.bytes();
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) => (depth, values) = (depth + 1, values + 1),
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            (b',', false) => values += 1,
            _ => {}
        }
        if depth > DEPTH_MAX {
            return Err(format!("it is nested deeper than {DEPTH_MAX} levels"));
        }
    }
    if values > VALUES_MAX { Err(format!("it has more than {VALUES_MAX} JSON values")) } else { Ok(()) }
}
