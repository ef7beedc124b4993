//! Refuses what the library would compile but could not run safely, or would silently ignore.

use std::collections::{HashMap, HashSet};

use jsonschema::{Registry, Uri};
use serde_json::Value;

/// How many subschemas may apply to one value, one through the other. The validator follows such a
/// chain on the stack without looking at the payload, so the budget cannot stop it midway. With
/// `unevaluatedProperties`, compiling one also takes time that is cubic in its length.
const CHAIN_MAX: usize = 400;

/// The library compiles a subschema once for each way in which the dynamic anchors above it can be bound.
const BINDINGS_MAX: usize = 1024;

/// A subschema, by its place in memory.
type Vertex = *const Value;
/// Stands between every dynamic reference and every anchor that one might lead to.
const ANY_ANCHOR: Vertex = std::ptr::null();

pub fn audit(registry: &Registry, address: &Uri<String>) -> Result<(), String> {
    let root = registry.resolver(address.clone()).lookup("").map_err(|error| error.to_string())?;
    let (mut pending, mut seen, mut links) = (vec![root.into_inner()], HashSet::new(), Vec::new());
    let mut anchor_counts = HashMap::<_, usize>::new();
    while let Some((schema, resolver, draft)) = pending.pop() {
        if !seen.insert(schema as Vertex) {
            continue;
        }
        refuse_ignored_keywords(schema)?;
        // The library reports a reference that leads nowhere, if it is ever used.
        let references = ["$ref", "$dynamicRef", "$recursiveRef"].map(|keyword| schema[keyword].as_str());
        for target in references.iter().flatten().filter_map(|reference| resolver.lookup(reference).ok()) {
            links.push((schema as Vertex, target.contents() as Vertex));
            pending.push(target.into_inner());
        }
        if references[1..].iter().any(Option::is_some) {
            links.push((schema, ANY_ANCHOR));
        }
        if schema["$dynamicAnchor"].is_string() || schema["$recursiveAnchor"] == true {
            links.push((ANY_ANCHOR, schema));
        }
        if let Some(name) = schema["$dynamicAnchor"].as_str() {
            *anchor_counts.entry(name).or_default() += 1;
        }
        links.extend(applied_in_place(schema).map(|child| (schema as Vertex, child as Vertex)));
        for child in draft.subresources_of(schema).chain(applied_in_place(schema)) {
            let draft = draft.detect(child);
            let inner = resolver.in_subresource(draft.create_resource_ref(child));
            pending.push((child, inner.unwrap_or_else(|_| resolver.clone()), draft));
        }
    }
    if anchor_counts.values().fold(1usize, |bindings, count| bindings.saturating_mul(count + 1)) > BINDINGS_MAX {
        return Err(format!("its dynamic anchors can be bound in more than {BINDINGS_MAX} ways"));
    }
    if longest_chain(&links) > CHAIN_MAX {
        return Err(format!("more than {CHAIN_MAX} subschemas apply to one value through a chain of references"));
    }
    Ok(())
}

fn refuse_ignored_keywords(schema: &Value) -> Result<(), String> {
    let is_meaningless = |(keyword, value): &(&String, &Value)| match keyword.as_str() {
        "items" | "additionalItems" | "additionalProperties" | "unevaluatedItems" | "unevaluatedProperties" => {
            !(value.is_object() || value.is_boolean() || value.is_array() && *keyword == "items")
        }
        "uniqueItems" => !value.is_boolean(),
        "multipleOf" => !value.as_f64().is_some_and(|divisor| divisor > 0.0),
        _ => false,
    };
    let found = schema.as_object().into_iter().flatten().find(is_meaningless);
    found.map_or(Ok(()), |(keyword, value)| Err(format!("{keyword} cannot be {value}")))
}

/// The subschemas that apply to the same value as their parent.
fn applied_in_place(schema: &Value) -> impl Iterator<Item = &Value> {
    let single = ["not", "if", "then", "else"].into_iter().filter_map(|keyword| schema.get(keyword));
    let lists = ["allOf", "anyOf", "oneOf"].into_iter().filter_map(|keyword| schema[keyword].as_array());
    let maps = ["dependencies", "dependentSchemas"].into_iter().filter_map(|keyword| schema[keyword].as_object());
    single.chain(lists.flatten()).chain(maps.flat_map(|map| map.values()))
}

/// Exact where no links form a cycle. Otherwise a chain is taken to pass through every vertex that lies
/// on or between cycles, since the validator goes round a cycle once.
fn longest_chain(links: &[(Vertex, Vertex)]) -> usize {
    let (from_starts, unreached) = peel(links.iter().copied());
    if unreached.is_empty() {
        return from_starts;
    }
    let (from_ends, unreached_from_ends) = peel(links.iter().map(|&(from, to)| (to, from)));
    from_starts + unreached.intersection(&unreached_from_ends).count() + from_ends
}

/// Removes the vertices that nothing leads to, in rounds. Returns how many rounds it took, and what is left.
fn peel(links: impl Iterator<Item = (Vertex, Vertex)>) -> (usize, HashSet<Vertex>) {
    let (mut successors, mut incoming) = (HashMap::<_, Vec<_>>::new(), HashMap::<_, usize>::new());
    for (from, to) in links {
        successors.entry(from).or_default().push(to);
        *incoming.entry(to).or_default() += 1;
    }
    let mut free: Vec<_> = successors.keys().copied().filter(|vertex| !incoming.contains_key(vertex)).collect();
    let mut rounds = 0;
    while !free.is_empty() {
        rounds += 1;
        free = free.iter().filter_map(|vertex| successors.remove(vertex)).flatten().collect();
        free.retain(|vertex| {
            let count = incoming.entry(*vertex).or_default();
            *count -= 1;
            *count == 0
        });
    }
    (rounds, successors.into_keys().collect())
}
