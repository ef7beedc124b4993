//! Reads one file, in either spelling, and holds it to the limits that the libraries lack.

use base64::prelude::{BASE64_STANDARD, Engine};
use prost_reflect::prost_types::{FileDescriptorProto, UninterpretedOption};
use prost_reflect::{DynamicMessage, ReflectMessage, Value};

use crate::schema::SchemaError;

/// The libraries recurse once for each level, and bound only some kinds. It leaves room for options
/// inside the 31 levels of messages that protoc allows.
const NESTING_MAX: usize = 48;
/// Every declaration stores its full name, so long ones multiply.
const FULL_NAME_BYTES_MAX: usize = 512;
const WIRE_OPTIONS: [&str; 4] = ["allow_alias", "map_entry", "message_set_wire_format", "packed"];
const NO_EDITIONS: &str = "only proto2 and proto3 are supported, and editions are not";

/// Which of a file's options to keep.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Options {
    All,
    /// Those that bear on payloads. Confluent stores schemas whose other options do not resolve.
    Wire,
}

/// A `FileDescriptorProto`, kept dynamic because the generated type drops custom options.
pub(super) fn file(name: &str, text: &str, options: Options) -> Result<DynamicMessage, SchemaError> {
    let in_file = |cause| SchemaError(format!("{name}: {cause}"));
    let text = text.trim_start_matches('\u{feff}');
    let mut file = match from_base64(text) {
        Some(file) => file,
        None => from_text(name, &without_comments(text).map_err(in_file)?)?,
    };
    match string(&file, "syntax") {
        None | Some("" | "proto2") => file.clear_field_by_name("syntax"),
        Some("proto3") => {}
        Some(_) => return Err(in_file(NO_EDITIONS.into())),
    }
    // Linking searches the locations once for each option and each error.
    file.clear_field_by_name("source_code_info");
    file.clear_field_by_name("name");
    prepare(&mut file, 0, options).map_err(in_file)?;
    file.set_field_by_name("name", Value::String(name.into()));
    Ok(file)
}

fn from_base64(text: &str) -> Option<DynamicMessage> {
    let bytes = BASE64_STANDARD.decode(text.trim()).ok()?;
    DynamicMessage::decode(FileDescriptorProto::default().descriptor(), &*bytes).ok()
}

fn from_text(name: &str, text: &str) -> Result<DynamicMessage, SchemaError> {
    if text.trim_start().starts_with("edition") {
        return Err(SchemaError(format!("{name}: {NO_EDITIONS}")));
    }
    // Only the debug form has the line and column.
    let file = protox::file::File::from_source(name, text).map_err(|error| SchemaError(format!("{error:?}")))?;
    Ok(FileDescriptorProto { source_code_info: None, ..file.into() }.transcode_to_dynamic())
}

/// The text with blanks for its comments, if it does not nest too deeply. With them gone, the parser
/// cannot see brackets that this count does not.
fn without_comments(text: &str) -> Result<String, String> {
    let mut code = String::with_capacity(text.len());
    let (mut rest, mut braces, mut angles) = (text, 0usize, 0usize);
    while let Some(first) = rest.chars().next() {
        let comment_len = match rest.as_bytes() {
            [b'/', b'/', ..] | [b'#', ..] => Some(rest.find('\n').unwrap_or(rest.len())),
            [b'/', b'*', ..] => Some(rest[2..].find("*/").ok_or("a comment is not closed")? + 4),
            _ => None,
        };
        let mut len = comment_len.unwrap_or(first.len_utf8());
        match first {
            '"' | '\'' => len = quoted_len(rest.as_bytes()).ok_or("a string is not closed")?,
            '{' => braces += 1,
            '}' => braces = braces.saturating_sub(1),
            '<' => angles += 1,
            '>' => angles = angles.saturating_sub(1),
            _ => {}
        }
        if braces + angles > NESTING_MAX {
            return Err(too_deep());
        }
        let token;
        (token, rest) = rest.split_at(len);
        match comment_len {
            Some(_) => code.extend(token.chars().map(|char| if char == '\n' { char } else { ' ' })),
            None => code.push_str(token),
        }
    }
    Ok(code)
}

/// The length of the string literal that the text starts with.
fn quoted_len(text: &[u8]) -> Option<usize> {
    let mut len = 1;
    loop {
        len += match text[len..] {
            [] | [b'\n' | 0, ..] | [b'\\'] | [b'\\', b'\n', ..] => return None,
            [b'\\', _, ..] => 2,
            [quote, ..] if quote == text[0] => return Some(len + 1),
            _ => 1,
        };
    }
}

/// Checks a part of a descriptor with all that is in it, and drops the options that are not wanted.
fn prepare(part: &mut DynamicMessage, scope_bytes: usize, options: Options) -> Result<(), String> {
    let mut name_bytes = scope_bytes;
    let package = string(part, "package").filter(|package| !package.is_empty());
    for name in package.into_iter().flat_map(|package| package.split('.')).chain(string(part, "name")) {
        name_bytes += name.len() + 1;
        if name_bytes > FULL_NAME_BYTES_MAX {
            return Err(format!("a full name is longer than {FULL_NAME_BYTES_MAX} bytes"));
        }
        if !is_identifier(name) {
            return Err(format!("{name:?} is not a valid name"));
        }
    }
    if let Some(Value::List(fields)) = part.get_field_by_name_mut("field") {
        super::clash::mark(fields);
    }
    if options == Options::Wire && part.descriptor().name() == "FieldDescriptorProto" {
        // prost-reflect refuses JSON names that clash, which proto2 allows.
        part.set_field_by_name("json_name", Value::String(string(part, "name").unwrap_or_default().into()));
    }
    for (field, value) in part.fields_mut() {
        match value {
            Value::List(written) if field.name() == "uninterpreted_option" => prepare_options(written, options)?,
            Value::List(parts) => {
                let mut parts = parts.iter_mut().filter_map(Value::as_message_mut);
                parts.try_for_each(|part| prepare(part, name_bytes, options))?;
            }
            Value::Message(part) => prepare(part, name_bytes, options)?,
            _ => {}
        }
    }
    Ok(())
}

fn prepare_options(written: &mut Vec<Value>, options: Options) -> Result<(), String> {
    for value in std::mem::take(written) {
        let option = value.as_message().and_then(|option| option.transcode_to::<UninterpretedOption>().ok());
        let option = option.ok_or("an option cannot be read")?;
        let is_wire_option =
            matches!(&option.name[..], [only] if !only.is_extension && WIRE_OPTIONS.contains(&&*only.name_part));
        if options == Options::All || is_wire_option {
            if option.name.len() > NESTING_MAX {
                return Err(too_deep());
            }
            without_comments(option.aggregate_value())?;
            written.push(value);
        }
    }
    Ok(())
}

fn string<'a>(part: &'a DynamicMessage, name: &str) -> Option<&'a str> {
    part.fields().find(|(field, _)| field.name() == name)?.1.as_str()
}

fn is_identifier(name: &str) -> bool {
    name.starts_with(|first: char| !first.is_ascii_digit())
        && name.bytes().all(|byte| byte.is_ascii_alphanumeric() || byte == b'_')
}

fn too_deep() -> String {
    format!("it nests deeper than {NESTING_MAX} levels")
}
