//! The wire format, read without a schema. It serves whatever need not be fast.

use super::{DEPTH_MAX, Flaw as Own};
use crate::schema::{Flaw, Step, scan};

pub(super) const VARINT: u8 = 0;
pub(super) const FIXED_64: u8 = 1;
pub(super) const SIZED: u8 = 2;
pub(super) const GROUP_START: u8 = 3;
pub(super) const GROUP_END: u8 = 4;
pub(super) const FIXED_32: u8 = 5;

/// The C++ runtime reads no more than five bytes for a tag or a length.
pub(super) const PREFIX_BITS: u32 = 32;

/// A field number and a wire type.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) struct Tag(pub u32);

impl Tag {
    pub fn number(self) -> u32 {
        self.0 >> 3
    }

    pub fn wire_type(self) -> u8 {
        self.0 as u8 & 7
    }

    pub fn with_wire_type(self, wire_type: u8) -> Self {
        Self(self.0 & !7 | u32::from(wire_type))
    }

    pub fn is_valid(self) -> bool {
        self.number() != 0 && self.wire_type() <= FIXED_32
    }

    /// The step to a field that has no name. Its number is payload, like a map's key.
    pub fn step(self) -> Step {
        Step::Key(format!("#{}", self.number()))
    }
}

#[derive(Debug, Clone, Copy)]
pub(super) enum Raw<'a> {
    Number(u64),
    /// What follows a length, or lies between a group's tags.
    Bytes(&'a [u8]),
}

impl<'a> Raw<'a> {
    pub fn bytes(self) -> &'a [u8] {
        if let Self::Bytes(bytes) = self { bytes } else { &[] }
    }
}

/// A message's fields, up to the first that cannot be read.
pub(super) fn fields(mut input: &[u8]) -> impl Iterator<Item = (Tag, Raw<'_>)> {
    std::iter::from_fn(move || {
        let tag = take_tag(&mut input).ok()?;
        Some((tag, take_value(&mut input, tag, DEPTH_MAX).ok()?))
    })
}

/// A packed list's items, up to the first that cannot be read.
pub(super) fn packed(mut input: &[u8], item: Tag) -> impl Iterator<Item = Raw<'_>> {
    std::iter::from_fn(move || take_value(&mut input, item, 0).ok())
}

pub(super) fn take_tag(input: &mut &[u8]) -> Result<Tag, Flaw> {
    let tag = Tag(take_varint(input, PREFIX_BITS, "a tag")? as u32);
    if tag.is_valid() { Ok(tag) } else { Err(Own::Tag.into()) }
}

pub(super) fn take_value<'a>(input: &mut &'a [u8], tag: Tag, levels_left: u32) -> Result<Raw<'a>, Flaw> {
    match tag.wire_type() {
        VARINT => take_varint(input, 64, "a number").map(Raw::Number),
        FIXED_32 => take_fixed(input, 4),
        FIXED_64 => take_fixed(input, 8),
        SIZED => {
            let len = take_length(input)?;
            input.split_off(..len).map(Raw::Bytes).ok_or(Flaw::Overlong("field"))
        }
        GROUP_START => take_group(input, tag, levels_left.checked_sub(1).ok_or(Flaw::TooDeep(DEPTH_MAX))?),
        _ => Err(Own::GroupEnd.into()),
    }
}

pub(super) fn take_length(input: &mut &[u8]) -> Result<usize, Flaw> {
    take_varint(input, PREFIX_BITS, "a length").map(|len| len as usize)
}

fn take_group<'a>(input: &mut &'a [u8], start: Tag, levels_left: u32) -> Result<Raw<'a>, Flaw> {
    let body = *input;
    loop {
        let len = body.len() - input.len();
        match take_tag(input)? {
            end if end == start.with_wire_type(GROUP_END) => return Ok(Raw::Bytes(&body[..len])),
            tag => take_value(input, tag, levels_left)?,
        };
    }
}

fn take_fixed<'a>(input: &mut &[u8], len: usize) -> Result<Raw<'a>, Flaw> {
    let bytes = input.split_off(..len).ok_or(Flaw::Truncated("a number"))?;
    Ok(Raw::Number(bytes.iter().rfold(0, |high, &byte| high << 8 | u64::from(byte))))
}

fn take_varint(input: &mut &[u8], bits: u32, what: &'static str) -> Result<u64, Flaw> {
    let value;
    (value, *input) = scan::varint(input, bits, what)?;
    Ok(value)
}
