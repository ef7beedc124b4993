//! The rules that a new schema must keep, although a stored one is read without them.

use std::cell::Cell;
use std::collections::HashSet;

use serde_json::Value;

use super::model::{Model, Primitive, Shape, Type, TypeId};
use crate::schema::SchemaError;

/// Nested unions can make matching a default exponential. Real defaults take a few steps each.
const DEFAULT_STEPS_MAX: u32 = 2_000_000;

impl Model {
    pub fn validate(&self) -> Result<(), SchemaError> {
        let steps_left = Cell::new(DEFAULT_STEPS_MAX);
        self.types.iter().filter(|own| !own.imported).try_for_each(|own| {
            self.validate_type(own, &steps_left).map_err(|error| SchemaError(format!("{:?}: {error}", own.label())))
        })
    }

    fn validate_type(&self, own: &Type, steps_left: &Cell<u32>) -> Result<(), String> {
        if let Some(name) = &own.name {
            name.split('.').try_for_each(valid_name)?;
            if name.parse::<Primitive>().is_ok() {
                return Err("a type cannot be named after a primitive".into());
            }
        }
        match &own.shape {
            Shape::Union(branches) => distinct(branches.iter().map(|&branch| self[branch].label())),
            Shape::Enum(symbols) => {
                symbols.iter().try_for_each(|symbol| valid_name(symbol))?;
                match own.attributes.get("default").and_then(Value::as_str) {
                    Some(default) if !symbols.iter().any(|symbol| symbol == default) => {
                        Err("its default is not one of its symbols".into())
                    }
                    _ => distinct(symbols.iter().map(String::as_str)),
                }
            }
            Shape::Record { fields, .. } => {
                for field in fields {
                    valid_name(&field.name)?;
                    if field.attributes.get("default").is_some_and(|default| !self.fits(default, field.of, steps_left))
                    {
                        return Err(format!("the default of field {:?} does not fit its type", field.name));
                    }
                }
                distinct(fields.iter().map(|field| field.name.as_str()))
            }
            _ => Ok(()),
        }
    }

    /// Follows Java, which looks at a default's JSON type and not inside its strings.
    fn fits(&self, default: &Value, of: TypeId, steps_left: &Cell<u32>) -> bool {
        let Some(steps) = steps_left.get().checked_sub(1) else { return false };
        steps_left.set(steps);
        let fits = |value, of| self.fits(value, of, steps_left);
        match (&self[of].shape, default) {
            (Shape::Union(branches), _) => branches.iter().any(|&branch| fits(default, branch)),
            (Shape::Primitive(Primitive::Null), Value::Null)
            | (Shape::Primitive(Primitive::Boolean), Value::Bool(_)) => true,
            (Shape::Primitive(Primitive::Int), _) => default.as_i64().is_some_and(|int| i32::try_from(int).is_ok()),
            (Shape::Primitive(Primitive::Long), _) => default.is_i64(),
            (Shape::Primitive(Primitive::Float | Primitive::Double), _) => {
                default.is_number() || default.as_str().is_some_and(|text| text.parse::<f64>().is_ok())
            }
            (Shape::Primitive(Primitive::String | Primitive::Bytes) | Shape::Enum(_) | Shape::Fixed(_), _) => {
                default.is_string()
            }
            (Shape::Array(item), Value::Array(items)) => items.iter().all(|value| fits(value, *item)),
            (Shape::Map(item), Value::Object(items)) => items.values().all(|value| fits(value, *item)),
            (Shape::Record { fields, .. }, Value::Object(values)) => {
                fields.iter().all(|field| match values.get(&field.name) {
                    Some(value) => fits(value, field.of),
                    None => field.attributes.contains_key("default"),
                })
            }
            _ => false,
        }
    }
}

/// As in Java, letters and digits of any script count.
fn valid_name(name: &str) -> Result<(), String> {
    let valid = name.starts_with(|first: char| first.is_alphabetic() || first == '_')
        && name.chars().all(|letter| letter.is_alphanumeric() || letter == '_');
    if valid { Ok(()) } else { Err(format!("{name:?} is not a valid name")) }
}

fn distinct<'a>(mut names: impl Iterator<Item = &'a str>) -> Result<(), String> {
    let mut seen = HashSet::new();
    names.find(|name| !seen.insert(*name)).map_or(Ok(()), |name| Err(format!("{name:?} appears twice")))
}
