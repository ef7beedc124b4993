//! A parsed Avro schema: a graph of types in one vector, so that recursion needs no pointers.

use std::ops::Index;

use serde_json::{Map, Value};

#[derive(Debug)]
pub struct Model {
    pub(super) types: Vec<Type>,
    pub(super) root: TypeId,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct TypeId(pub usize);

#[derive(Debug)]
pub(super) struct Type {
    pub shape: Shape,
    /// The full name of a record, an enum or a fixed.
    pub name: Option<String>,
    /// Everything that does not affect the encoding: `doc`, `aliases`, `logicalType` and so on.
    pub attributes: Map<String, Value>,
    /// Whether it was defined by a referenced schema.
    pub imported: bool,
}

#[derive(Debug)]
pub(super) enum Shape {
    Primitive(Primitive),
    Array(TypeId),
    Map(TypeId),
    Union(Vec<TypeId>),
    Record { fields: Vec<Field>, is_error: bool },
    Enum(Vec<String>),
    Fixed(u32),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::EnumString, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub(super) enum Primitive {
    Null,
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Bytes,
    String,
}

#[derive(Debug)]
pub(super) struct Field {
    pub name: String,
    pub of: TypeId,
    /// `default`, `doc`, `aliases`, `order` and so on.
    pub attributes: Map<String, Value>,
}

impl Type {
    /// What tells it from the other branches of a union.
    pub fn label(&self) -> &str {
        match (&self.name, &self.shape) {
            (Some(name), _) => name,
            (_, Shape::Primitive(primitive)) => primitive.into(),
            (_, Shape::Array(_)) => "array",
            (_, Shape::Map(_)) => "map",
            _ => "union",
        }
    }
}

impl Index<TypeId> for Model {
    type Output = Type;

    fn index(&self, id: TypeId) -> &Type {
        &self.types[id.0]
    }
}

/// Splits a full name into its namespace, which can be empty, and its last part.
pub(super) fn split_name(full_name: &str) -> (&str, &str) {
    full_name.rsplit_once('.').unwrap_or(("", full_name))
}
