//! How each framing says which of a Protobuf file's messages a body is. Each function takes what it
//! reads off the front of its input.

use super::Unopened;
use crate::schema::protobuf::Program;
use crate::schema::{Root, varint};

/// Whether message indexes count the entry types of maps. Most serializers do. Java's readers do not,
/// unless the schema's text spells those types out, and nor does its serializer when it normalizes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, strum::EnumString, strum::VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum MapEntries {
    /// They count, and a record must be valid without them too.
    #[default]
    Both,
    Counted,
    Skipped,
}

/// Confluent's way: a count, and then an index for each level of nesting. No index stands for `[0]`.
pub fn by_indexes(program: &Program, entries: MapEntries, input: &mut &[u8]) -> Result<Root, Unopened> {
    let count = varint::zigzag(input).ok_or(Unopened::NoIndex)?;
    if count < 0 {
        return Err(Unopened::NoZigzag);
    }
    let nested = if entries == MapEntries::Skipped { Program::nested_without_entries } else { Program::nested };
    let mut root = None;
    for _ in 0..count {
        let index = u32::try_from(varint::zigzag(input).ok_or(Unopened::NoIndex)?).ok();
        root = Some(index.and_then(|index| nested(program, root, index)).ok_or(Unopened::NoSuchIndex)?);
    }
    root.or_else(|| program.nested(None, 0)).ok_or(Unopened::NoSuchIndex)
}

/// Glue's way: the message's place among all of the file's, sorted by full name.
pub fn by_rank(program: &Program, input: &mut &[u8]) -> Result<Root, Unopened> {
    let rank = varint::unsigned(input).ok_or(Unopened::NoIndex)?;
    let root = u32::try_from(rank).ok().and_then(|rank| program.sorted(rank));
    root.ok_or(Unopened::NoSuchIndex)
}

/// Apicurio's way: a length, and a message whose field 1 is a simple name. It takes nothing if the
/// input does not start with one.
pub fn type_ref<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
    fn delimited<'a>(input: &mut &'a [u8]) -> Option<&'a [u8]> {
        let len = varint::unsigned(input)?.try_into().ok()?;
        input.split_off(..len)
    }
    let mut rest = *input;
    let mut field = delimited(&mut rest)?.strip_prefix(&[0x0a])?;
    let name = delimited(&mut field).filter(|name| !name.is_empty() && field.is_empty())?;
    name.iter().all(|&letter| letter.is_ascii_alphanumeric() || letter == b'_').then(|| {
        *input = rest;
        name
    })
}
