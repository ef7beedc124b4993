//! Prints options and constants. prost-reflect's text format will not do: it prints maps in a random
//! order, and text as octal bytes, which Java's parser reads as one character each.

use std::collections::{BTreeMap, HashSet};

use prost_reflect::{DescriptorPool, DynamicMessage, Kind, Value};

pub(super) struct OptionPrinter {
    /// The names that are declared inside some scope, where they hide a package of the same name.
    inner_names: HashSet<String>,
}

impl OptionPrinter {
    pub fn new(pool: &DescriptorPool) -> Self {
        let mut full_names: Vec<String> = pool.files().map(|file| file.package_name().into()).collect();
        full_names.extend(pool.all_messages().map(|message| message.full_name().into()));
        full_names.extend(pool.all_extensions().map(|extension| extension.full_name().into()));
        Self { inner_names: full_names.iter().flat_map(|name| name.split('.').skip(1)).map(String::from).collect() }
    }

    /// Each as `name = value`, in the order of their numbers.
    pub fn settings(&self, options: &DynamicMessage) -> Vec<String> {
        let built_in = options.fields().map(|(field, value)| (field.name().to_owned(), field.kind(), value));
        let custom =
            options.extensions().map(|(field, value)| (self.custom_name(field.full_name()), field.kind(), value));
        let mut settings = Vec::new();
        for (name, kind, value) in built_in.chain(custom) {
            // Only inside braces is there a syntax for lists.
            let items = value.as_list().unwrap_or(std::slice::from_ref(value));
            settings.extend(items.iter().map(|item| format!("{name} = {}", constant(item, &kind))));
        }
        settings
    }

    /// Confluent knows its own options by their names without a leading dot.
    fn custom_name(&self, full_name: &str) -> String {
        let may_be_hidden = full_name.split('.').next().is_some_and(|first| self.inner_names.contains(first));
        format!("({}{full_name})", if may_be_hidden { "." } else { "" })
    }
}

pub(super) fn constant(value: &Value, kind: &Kind) -> String {
    match (value, kind) {
        (Value::String(text), _) => quoted(text),
        (Value::F32(number), _) => format!("{number:?}").to_lowercase(),
        (Value::F64(number), _) => format!("{number:?}").to_lowercase(),
        (Value::EnumNumber(number), Kind::Enum(of)) => {
            of.get_value(*number).map_or_else(|| number.to_string(), |value| value.name().into())
        }
        (Value::Message(message), _) => aggregate(message),
        (Value::List(items), _) => enclosed('[', items.iter().map(|item| constant(item, kind)), ']'),
        (Value::Map(entries), Kind::Message(entry)) => {
            let (key_kind, value_kind) = (entry.map_entry_key_field().kind(), entry.map_entry_value_field().kind());
            let entries = BTreeMap::from_iter(entries).into_iter().map(|(key, value)| {
                let (key, value) = (constant(&key.clone().into(), &key_kind), constant(value, &value_kind));
                format!("{{key: {key}, value: {value}}}")
            });
            enclosed('[', entries, ']')
        }
        _ => value.to_string(),
    }
}

fn aggregate(message: &DynamicMessage) -> String {
    let own = message.fields().map(|(field, value)| match field.kind() {
        Kind::Message(group) if field.is_group() => format!("{}: {}", group.name(), constant(value, &field.kind())),
        kind => format!("{}: {}", field.name(), constant(value, &kind)),
    });
    let extensions = message.extensions();
    let extensions =
        extensions.map(|(field, value)| format!("[{}]: {}", field.full_name(), constant(value, &field.kind())));
    enclosed('{', own.chain(extensions), '}')
}

pub(super) fn enclosed(open: char, items: impl IntoIterator<Item = String>, close: char) -> String {
    format!("{open}{}{close}", Vec::from_iter(items).join(", "))
}

pub(super) fn quoted(text: &str) -> String {
    let escaped = text.chars().map(|char| match char {
        '"' | '\\' | '\n' | '\r' | '\t' => char.escape_default().to_string(),
        _ if char.is_ascii_control() => format!("\\{:03o}", char as u8),
        _ => char.into(),
    });
    format!("\"{}\"", escaped.collect::<String>())
}
