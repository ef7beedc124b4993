//! How each framing says which of a Protobuf file's messages a body is. Each function takes what it
//! reads off the front of its input.

use super::Unopened;
use crate::schema::protobuf::Program;
use crate::schema::{Root, varint};

/// Confluent's way: a count, and then an index for each level of nesting. No index stands for `[0]`.
pub fn by_indexes(program: &Program, input: &mut &[u8]) -> Result<Root, Unopened> {
    let count = varint::zigzag(input).ok_or(Unopened::NoIndex)?;
    if count < 0 {
        return Err(Unopened::NoZigzag);
    }
    let (indexes, mut root) = (*input, None);
    for level in 1..=count {
        let index = varint::zigzag(input).ok_or(Unopened::NoIndex)?;
        root = u32::try_from(index).ok().and_then(|index| program.nested(root, index));
        if root.is_none() {
            let mut again = indexes;
            return Err(Unopened::NoSuchIndex((0..level).filter_map(|_| varint::zigzag(&mut again)).collect()));
        }
    }
    root.or_else(|| program.nested(None, 0)).ok_or_else(|| Unopened::NoSuchIndex([0].into()))
}

/// Glue's way: the message's place among all of the file's, sorted by full name.
pub fn by_rank(program: &Program, input: &mut &[u8]) -> Result<Root, Unopened> {
    let rank = varint::unsigned(input).ok_or(Unopened::NoIndex)?;
    let root = u32::try_from(rank).ok().and_then(|rank| program.sorted(rank));
    root.ok_or_else(|| Unopened::NoSuchIndex([rank as i64].into()))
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
