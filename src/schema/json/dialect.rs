//! Rewrites a schema into what its draft allows, where it is written loosely but its meaning is clear.

use std::collections::HashSet;

use jsonschema::Draft;
use serde_json::{Map, Value, json};

type Keywords = Map<String, Value>;

/// Each draft's address, and the ways in which a `$schema` at json-schema.org names it.
const DRAFTS: [(Draft, &str, &[&str]); 5] = [
    (Draft::Draft4, "http://json-schema.org/draft-04/schema#", &["draft04", "draft4"]),
    (Draft::Draft6, "http://json-schema.org/draft-06/schema#", &["draft06", "draft6"]),
    (Draft::Draft7, "http://json-schema.org/draft-07/schema#", &["draft07", "draft7"]),
    (Draft::Draft201909, "https://json-schema.org/draft/2019-09/schema", &["201909"]),
    (Draft::Draft202012, "https://json-schema.org/draft/2020-12/schema", &["202012"]),
];
const IGLU_VENDOR: &str = "com.snowplowanalytics.self-desc";

/// The draft that a schema names. A name that is not known stands for draft 7.
pub fn named_draft(keywords: &Keywords) -> Option<Draft> {
    let address = keywords.get("$schema")?.as_str()?.to_ascii_lowercase();
    let path = address.split_once("json-schema.org").map_or("", |(_, path)| path).replace(['-', '/', '_'], "");
    let known = DRAFTS.iter().find(|(.., names)| names.iter().any(|name| path.contains(name)));
    Some(known.map_or(if address.contains(IGLU_VENDOR) { Draft::Draft4 } else { Draft::Draft7 }, |known| known.0))
}

/// Mends the keywords of one subschema, and none below it.
pub fn mend(keywords: &mut Keywords, draft: Draft) {
    // Jackson names no draft, and refers to a class that it has already written by an `id`.
    if let Some(id) = keywords.get("id").filter(|id| id.as_str().is_some_and(|id| id.starts_with("urn:jsonschema:"))) {
        let id = id.clone();
        keywords.entry(draft.id_keyword()).or_insert(id);
    }
    keywords.retain(|name, value| !asks_nothing(name, value));
    if let Some(named) = keywords.get_mut("$schema") {
        *named = DRAFTS.iter().find(|known| known.0 == draft).map(|known| known.1).into();
    }
    for (name, value) in keywords.iter_mut() {
        let Value::String(text) = value else { continue };
        match name.as_str() {
            "$ref" | "$id" | "id" => *text = as_uri(text),
            "pattern" => *text = with_literals_escaped(text),
            "minimum"
            | "maximum"
            | "exclusiveMinimum"
            | "exclusiveMaximum"
            | "multipleOf"
            | "minLength"
            | "maxLength"
            | "minItems"
            | "maxItems"
            | "minProperties"
            | "maxProperties"
            | "uniqueItems"
            | "additionalProperties"
            | "additionalItems"
            | "required" => {
                if let Ok(unquoted @ (Value::Number(_) | Value::Bool(_))) = text.parse() {
                    *value = unquoted;
                }
            }
            _ => {}
        }
    }
    if let Some(Value::Object(schemas)) = keywords.get_mut("patternProperties") {
        let mended = std::mem::take(schemas).into_iter().map(|(pattern, it)| (with_literals_escaped(&pattern), it));
        *schemas = mended.collect();
    }
    mend_bound(keywords, draft, "minimum", "exclusiveMinimum");
    mend_bound(keywords, draft, "maximum", "exclusiveMaximum");
    gather_required(keywords);
}

/// Escapes what a URI cannot hold, as in `#/definitions/List<Order>`.
pub fn as_uri(text: &str) -> String {
    let escaped = text.bytes().enumerate().map(|(at, byte)| {
        let starts_escape = || text.as_bytes().get(at + 1..at + 3).is_some_and(|next| hex::decode(next).is_ok());
        let is_allowed = byte.is_ascii_alphanumeric() || b"-._~:/?#@!$&'()*+,;=".contains(&byte);
        if is_allowed || byte == b'%' && starts_escape() { char::from(byte).into() } else { format!("%{byte:02X}") }
    });
    escaped.collect()
}

/// Escapes what ECMAScript takes literally (Annex B) and the library would refuse or misread: the dash
/// in `[\w-.]`, a brace that starts no count, and `\<` and `\>`.
fn with_literals_escaped(pattern: &str) -> String {
    let is_class = |text: &str| matches!(text.as_bytes(), [b'\\', b'd' | b'D' | b's' | b'S' | b'w' | b'W', ..]);
    let is_count = |text: &str| {
        let after_bounds = text.trim_start_matches(|it: char| it.is_ascii_digit() || it == ',');
        text.starts_with(|it: char| it.is_ascii_digit()) && after_bounds.starts_with('}')
    };
    let (mut escaped, mut rest, mut previous, mut is_in_brackets) = (String::new(), pattern, "", false);
    while !rest.is_empty() {
        let atom;
        (atom, rest) = rest.split_at(rest.ceil_char_boundary(1 + usize::from(rest.starts_with('\\'))));
        escaped += match atom {
            r"\<" => r"\x3C",
            r"\>" => r"\x3E",
            "-" if is_in_brackets && (is_class(previous) || is_class(rest)) => r"\-",
            "{" if !is_count(rest) && !matches!(previous, r"\p" | r"\P" | r"\u" | r"\x") => r"\{",
            _ => atom,
        };
        is_in_brackets = atom == "[" || is_in_brackets && atom != "]";
        previous = atom;
    }
    escaped
}

fn asks_nothing(name: &str, value: &Value) -> bool {
    match (name, value) {
        ("const", _) => false,
        // Generators write null for a keyword that is not set.
        (_, Value::Null) => true,
        // They also give each subschema its own pointer as an id, or none.
        ("$id" | "id", Value::String(id)) => id.starts_with("#/") || id == "#" || id.is_empty(),
        // Draft 3's word for no constraint.
        ("type", Value::String(name)) => name == "any",
        // The library would assert these in drafts 6 and 7, which other validators do not.
        ("contentEncoding" | "contentMediaType", Value::String(_)) => true,
        _ => false,
    }
}

/// An exclusive bound is a flag on the inclusive one in draft 4, and a number of its own since.
fn mend_bound(keywords: &mut Keywords, draft: Draft, inclusive: &str, exclusive: &str) {
    match (keywords.get(exclusive).cloned(), draft) {
        (Some(Value::Number(bound)), Draft::Draft4) => {
            keywords.shift_remove(exclusive);
            let both = json!({inclusive: bound, exclusive: true});
            append(keywords, "allOf", vec![both]);
        }
        (Some(Value::Bool(is_exclusive)), Draft::Draft6 | Draft::Draft7 | Draft::Draft201909 | Draft::Draft202012) => {
            keywords.shift_remove(exclusive);
            if is_exclusive && let Some(bound) = keywords.shift_remove(inclusive) {
                keywords.insert(exclusive.into(), bound);
            }
        }
        _ => {}
    }
}

/// In draft 3 a property says itself whether it is required.
fn gather_required(keywords: &mut Keywords) {
    if keywords.get("required").is_some_and(Value::is_boolean) {
        keywords.shift_remove("required");
    }
    let properties = keywords.get("properties").and_then(Value::as_object).into_iter().flatten();
    let required = properties.filter(|(_, schema)| schema["required"] == true || schema["required"] == "true");
    let listed = keywords.get("required").and_then(Value::as_array).into_iter().flatten();
    let mut names: Vec<_> = listed.cloned().chain(required.map(|(name, _)| name.as_str().into())).collect();
    // The library counts on names being listed once.
    let mut seen = HashSet::new();
    names.retain(|name| seen.insert(name.to_string()));
    if let Some(Value::Array(listed)) = keywords.get_mut("required") {
        listed.clear();
    }
    append(keywords, "required", names);
}

fn append(keywords: &mut Keywords, name: &str, items: Vec<Value>) {
    if !items.is_empty()
        && let Value::Array(list) = keywords.entry(name).or_insert(Value::Array(Vec::new()))
    {
        list.extend(items);
    }
}
