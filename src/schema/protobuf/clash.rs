//! prost-reflect refuses proto3 fields whose names differ only in case and underscores, such as `op` and
//! `__op`, which registries hold. Such a field is linked under a marked name.

use std::collections::HashSet;

use prost_reflect::Value;

const MARK: &str = "XschemagateX";

/// For the fields of one message.
pub(super) fn mark(fields: &mut [Value]) {
    let (mut names, mut folded) = (HashSet::new(), HashSet::new());
    for (place, field) in fields.iter_mut().filter_map(Value::as_message_mut).enumerate() {
        let Some(Value::String(name)) = field.get_field_by_name_mut("name") else { continue };
        // The very same name twice stays an error.
        if names.insert(name.clone()) && !folded.insert(name.to_ascii_lowercase().replace('_', "")) {
            *name += &format!("{MARK}{place}");
        }
    }
}

/// A name, or any text with names in it, without the marks.
pub(super) fn as_written(text: &str) -> String {
    let mut parts = text.split(MARK);
    let first = parts.next();
    first.into_iter().chain(parts.map(|part| part.trim_start_matches(|digit: char| digit.is_ascii_digit()))).collect()
}

/// The same for all of a descriptor.
pub(super) fn unmark(value: &mut Value) {
    match value {
        Value::String(text) => *text = as_written(text),
        Value::List(values) => values.iter_mut().for_each(unmark),
        Value::Message(part) => part.fields_mut().for_each(|(_, value)| unmark(value)),
        _ => {}
    }
}
