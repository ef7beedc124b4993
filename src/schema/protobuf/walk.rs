//! Runs a [`Program`] over a payload. It builds no values.
//!
//! Each step takes the unread input and returns what is left of it, or `None` after noting a flaw.

use std::hint::cold_path;
use std::num::NonZeroU32;

use super::program::{Enum, Message, Op, Program, Slot};
use super::wire::{self, PREFIX_BITS, Tag};
use super::{DEPTH_MAX, Flaw as Own};
use crate::schema::scan::{self, Trail, WINDOW};
use crate::schema::{Fault, Flaw, Path, Payload, Policy, Root, Step};

impl Program {
    /// Allocates only for a payload in which a message, or a part of one, lacks a required field.
    #[inline]
    pub fn check(&self, root: Root, payload: Payload, policy: Policy) -> Result<(), Flaw> {
        let message = self.messages.get(root.0 as usize).ok_or(Own::NoMessage)?;
        let padded = payload.padded(WINDOW);
        let mut walk = Walk::<(), false>::new(self, policy);
        match walk.message(message, padded, padded.len() - payload.len) {
            Some(()) if !walk.may_lack_required => Ok(()),
            _ => self.walk_exactly::<()>(message, payload.bytes(), policy).map_err(|fault| fault.flaw),
        }
    }

    pub fn explain(&self, root: Root, payload: &[u8], policy: Policy) -> Option<Fault> {
        match self.messages.get(root.0 as usize) {
            Some(message) => self.walk_exactly::<Vec<Step>>(message, payload, policy).err(),
            None => Some(Flaw::from(Own::NoMessage).into()),
        }
    }

    #[cold]
    fn walk_exactly<T: Notes>(&self, message: &Message, payload: &[u8], policy: Policy) -> Result<(), Fault> {
        let mut walk = Walk::<T, true>::new(self, policy);
        let verdict = match walk.message(message, payload, 0) {
            None => Err(walk.flaw),
            Some(()) if walk.may_lack_required => self.check_required(message, &[payload], &mut walk.trail),
            Some(()) => Ok(()),
        };
        verdict.map_err(|flaw| Fault { path: walk.trail.into_path(), flaw, expected: walk.expected })
    }
}

/// A trail that says whether it keeps anything, because finding a step takes a second reading.
trait Notes: Trail + Default {
    const ARE_KEPT: bool;

    fn into_path(self) -> Path;
}

impl Notes for () {
    const ARE_KEPT: bool = false;

    fn into_path(self) -> Path {
        Path::default()
    }
}

impl Notes for Vec<Step> {
    const ARE_KEPT: bool = true;

    fn into_path(self) -> Path {
        Path::from_innermost(self)
    }
}

/// Unless it is `EXACT`, a walk lets a message see the bytes after it, which keeps its last fields
/// on the fast paths. A message that reads into them still fails, but perhaps for the wrong reason.
struct Walk<'p, T, const EXACT: bool> {
    program: &'p Program,
    policy: Policy,
    levels_left: u32,
    /// A message lacked a required field, which another part of it may have.
    may_lack_required: bool,
    flaw: Flaw,
    trail: T,
    expected: Option<String>,
    /// The place of the flaw in a packed list.
    packed_index: u64,
}

impl<'p, T: Notes, const EXACT: bool> Walk<'p, T, EXACT> {
    #[inline]
    fn new(program: &'p Program, policy: Policy) -> Self {
        let (flaw, trail) = (Own::Tag.into(), T::default());
        Self {
            program,
            policy,
            levels_left: DEPTH_MAX,
            may_lack_required: false,
            flaw,
            trail,
            expected: None,
            packed_index: 0,
        }
    }

    /// Reads a message that ends where `after` bytes are left.
    #[inline(always)]
    fn message(&mut self, message: &'p Message, input: &[u8], after: usize) -> Option<()> {
        self.fields(message, input, after, None)?;
        if self.policy.has_strict_values
            && let Some(well_known) = message.well_known
            && let Err(flaw) = well_known.check(&input[..input.len() - after])
        {
            return self.fail(flaw);
        }
        Some(())
    }

    /// Reads fields until `after` bytes are left, or for a group, until the tag that ends it.
    #[inline(never)]
    fn fields<'a>(
        &mut self,
        message: &'p Message,
        start: &'a [u8],
        after: usize,
        mut group_end: Option<NonZeroU32>,
    ) -> Option<&'a [u8]> {
        let (mut input, mut required_bits) = (start, 0);
        while input.len() > after {
            let (tag, value) = self.varint::<PREFIX_BITS>(input, "a tag")?;
            let tag = Tag(tag as u32);
            let rest = match message.slots.get(tag.number() as usize) {
                Some(slot) if slot.wire_type == tag.wire_type() => {
                    required_bits |= slot.required_bit;
                    self.common_value(slot, tag, value, after)
                }
                _ if group_end.is_some_and(|end| end.get() == tag.0) => {
                    cold_path();
                    (input, group_end) = (value, None);
                    break;
                }
                _ => {
                    cold_path();
                    let slot = message.slot(tag);
                    required_bits |= slot.required_bit;
                    self.value(slot, tag, value, after)
                }
            };
            let Some(rest) = rest else {
                if T::ARE_KEPT {
                    self.note_field(message, &start[..start.len() - input.len()], tag, value);
                }
                return None;
            };
            input = rest;
        }
        if input.len() < after || group_end.is_some() {
            return self.fail(Flaw::Truncated("the end of a group"));
        }
        self.may_lack_required |= required_bits != message.required_bits;
        Some(input)
    }

    /// A shortcut to [`Self::value`]. These few tests are faster than a jump through a table.
    #[inline(always)]
    fn common_value<'a>(&mut self, slot: &Slot, tag: Tag, input: &'a [u8], after: usize) -> Option<&'a [u8]> {
        if slot.wire_type == wire::SIZED {
            if slot.op == Op::String {
                return self.text(input);
            } else if slot.op == Op::Message {
                return self.nested(slot, input);
            } else if let [len @ ..0x80, rest @ ..] = input
                && slot.op == Op::Bytes
                && let Some(rest) = rest.get(usize::from(*len)..)
            {
                return Some(rest);
            }
        } else if slot.wire_type == wire::VARINT {
            if slot.op == Op::Varint64 {
                return self.varint64(input);
            } else if matches!(slot.op, Op::OpenEnum | Op::ClosedEnum) {
                return self.enum_number(slot, input);
            } else if let Some(rest) = scan::after_short_varint::<32>(input) {
                return Some(rest);
            }
        } else if slot.op == Op::Fixed64 {
            return self.skip(input, 8);
        } else if slot.op == Op::Fixed32 {
            return self.skip(input, 4);
        }
        self.value(slot, tag, input, after)
    }

    #[inline(never)]
    fn value<'a>(&mut self, slot: &Slot, tag: Tag, mut input: &'a [u8], after: usize) -> Option<&'a [u8]> {
        match slot.op {
            Op::Int32 => self.int32(input),
            Op::Uint32 => self.uint32(input),
            Op::Varint64 => self.varint64(input),
            Op::Fixed32 => self.skip(input, 4),
            Op::Fixed64 => self.skip(input, 8),
            Op::OpenEnum | Op::ClosedEnum => self.enum_number(slot, input),
            Op::String => self.text(input),
            Op::Bytes => self.length(input, "bytes value").map(|(len, rest)| &rest[len..]),
            Op::Message => self.nested(slot, input),
            Op::Packed => self.packed(slot, input),
            Op::Group => {
                let end = NonZeroU32::new(tag.with_wire_type(wire::GROUP_END).0);
                self.descend(slot, |walk, group| walk.fields(group, input, after, end))
            }
            Op::GroupEnd => self.fail(Own::GroupEnd),
            Op::BadTag => self.fail(Own::Tag),
            Op::WrongWireType => self.fail(Own::WireType),
            Op::Unknown if !self.policy.allows_unknown_fields => self.fail(Own::UnknownField),
            Op::Unknown | Op::Foreign => {
                wire::take_value(&mut input, tag, self.levels_left).map_or_else(|flaw| self.fail(flaw), |_| Some(input))
            }
        }
    }

    #[inline(always)]
    fn nested<'a>(&mut self, slot: &Slot, input: &'a [u8]) -> Option<&'a [u8]> {
        let (body, rest) = self.enclosed(input, "message")?;
        self.descend(slot, |walk, message| walk.message(message, body, if EXACT { 0 } else { rest.len() }))?;
        Some(rest)
    }

    #[inline(always)]
    fn descend<R>(&mut self, slot: &Slot, read: impl FnOnce(&mut Self, &'p Message) -> Option<R>) -> Option<R> {
        self.levels_left = self.levels_left.checked_sub(1).or_else(|| self.fail(Flaw::TooDeep(DEPTH_MAX)))?;
        let read = read(self, &self.program.messages[slot.target as usize]);
        self.levels_left += 1;
        read
    }

    #[inline(never)]
    fn packed<'a>(&mut self, slot: &Slot, input: &'a [u8]) -> Option<&'a [u8]> {
        let (mut items, rest) = self.enclosed(input, "packed list")?;
        let after = if EXACT { 0 } else { rest.len() };
        let mut index = 0;
        if let Op::Fixed32 | Op::Fixed64 = slot.item {
            let size = if slot.item == Op::Fixed32 { 4 } else { 8 };
            index = (items.len() - after) / size;
            items = &items[index * size..];
        }
        while items.len() > after {
            let read = match slot.item {
                Op::Int32 => self.int32(items),
                Op::Uint32 => self.uint32(items),
                Op::Varint64 => self.varint64(items),
                Op::OpenEnum | Op::ClosedEnum => self.enum_number(slot, items),
                // Less than a whole item of a fixed size is left.
                _ => self.fail(Flaw::Truncated("a number")),
            };
            let Some(left) = read else {
                self.packed_index = index as u64;
                return None;
            };
            (items, index) = (left, index + 1);
        }
        if items.len() == after { Some(rest) } else { self.fail(Flaw::Truncated("a number")) }
    }

    #[inline(always)]
    fn text<'a>(&mut self, input: &'a [u8]) -> Option<&'a [u8]> {
        if let [len, rest @ ..] = input
            && let Some(window) = rest.first_chunk()
            && let len @ ..=WINDOW = usize::from(*len)
            && scan::starts_with_ascii(window, len)
        {
            return Some(&rest[len..]);
        }
        self.long_text(input)
    }

    #[inline(never)]
    fn long_text<'a>(&mut self, input: &'a [u8]) -> Option<&'a [u8]> {
        let (text, rest) = self.length(input, "string").map(|(len, rest)| rest.split_at(len))?;
        if scan::is_utf8(text) { Some(rest) } else { self.fail(Flaw::NotUtf8("string")) }
    }

    #[inline(always)]
    fn enum_number<'a>(&mut self, slot: &Slot, input: &'a [u8]) -> Option<&'a [u8]> {
        let (number, rest) = self.varint::<64>(input, "an enum number")?;
        let of = &self.program.enums[slot.target as usize];
        if of.run.contains(&number) { Some(rest) } else { self.rare_enum_number(of, slot.item, number).map(|()| rest) }
    }

    #[inline(never)]
    fn rare_enum_number(&mut self, of: &Enum, op: Op, number: u64) -> Option<()> {
        let number = as_int32(number).or_else(|| self.fail(Flaw::TooWide("an enum number", 32)))?;
        let takes_any = op == Op::OpenEnum && self.policy.allows_unknown_fields;
        if takes_any || of.name_of(number).is_some() { Some(()) } else { self.fail(Own::EnumNumber) }
    }

    #[inline(always)]
    fn int32<'a>(&mut self, input: &'a [u8]) -> Option<&'a [u8]> {
        scan::after_short_varint::<32>(input).or_else(|| self.narrow(input, |number| as_int32(number).is_some()))
    }

    #[inline(always)]
    fn uint32<'a>(&mut self, input: &'a [u8]) -> Option<&'a [u8]> {
        scan::after_short_varint::<32>(input).or_else(|| self.narrow(input, |number| u32::try_from(number).is_ok()))
    }

    /// A 32-bit number may be padded to the ten bytes of any other.
    #[inline(always)]
    fn narrow<'a>(&mut self, input: &'a [u8], fits: impl Fn(u64) -> bool) -> Option<&'a [u8]> {
        let (number, rest) = self.long_varint::<64>(input, "a number")?;
        if fits(number) { Some(rest) } else { self.fail(Flaw::TooWide("a number", 32)) }
    }

    #[inline(always)]
    fn varint64<'a>(&mut self, input: &'a [u8]) -> Option<&'a [u8]> {
        scan::after_short_varint::<64>(input).or_else(|| match input {
            // The first eight bytes all go on. Nanosecond times take nine, and negative numbers ten.
            [_, _, _, _, _, _, _, _, ..0x80, rest @ ..] | [_, _, _, _, _, _, _, _, _, 0 | 1, rest @ ..] => Some(rest),
            _ => self.long_varint::<64>(input, "a number").map(|(_, rest)| rest),
        })
    }

    /// What a length encloses, with the bytes after it unless `EXACT`, and those bytes alone.
    #[inline(always)]
    fn enclosed<'a>(&mut self, input: &'a [u8], what: &'static str) -> Option<(&'a [u8], &'a [u8])> {
        let (len, onwards) = self.length(input, what)?;
        let (body, rest) = onwards.split_at(len);
        Some((if EXACT { body } else { onwards }, rest))
    }

    /// A length that the rest of the input can hold.
    #[inline(always)]
    fn length<'a>(&mut self, input: &'a [u8], what: &'static str) -> Option<(usize, &'a [u8])> {
        let (len, rest) = self.varint::<PREFIX_BITS>(input, "a length")?;
        if len <= rest.len() as u64 { Some((len as usize, rest)) } else { self.fail(Flaw::Overlong(what)) }
    }

    #[inline(always)]
    fn varint<'a, const BITS: u32>(&mut self, input: &'a [u8], what: &'static str) -> Option<(u64, &'a [u8])> {
        match input {
            [only @ ..0x80, rest @ ..] => Some((u64::from(*only), rest)),
            [low, high @ ..0x80, rest @ ..] => Some((u64::from(low & 0x7f) | u64::from(*high) << 7, rest)),
            _ => {
                cold_path();
                self.long_varint::<BITS>(input, what)
            }
        }
    }

    #[inline(never)]
    fn long_varint<'a, const BITS: u32>(&mut self, input: &'a [u8], what: &'static str) -> Option<(u64, &'a [u8])> {
        scan::varint(input, BITS, what).map_or_else(|flaw| self.fail(flaw), Some)
    }

    #[inline(always)]
    fn skip<'a>(&mut self, input: &'a [u8], len: usize) -> Option<&'a [u8]> {
        input.get(len..).or_else(|| self.fail(Flaw::Truncated("a number")))
    }

    #[inline(always)]
    fn fail<R>(&mut self, flaw: impl Into<Flaw>) -> Option<R> {
        cold_path();
        self.flaw = flaw.into();
        None
    }

    /// Adds the field that failed to the path. `before` is the fields that came before it.
    fn note_field(&mut self, message: &Message, before: &[u8], tag: Tag, mut value: &[u8]) {
        if matches!(message.slot(tag).op, Op::BadTag | Op::GroupEnd) {
            return;
        }
        let Some(field) = message.field(tag.number()) else { return self.trail.push_step(|| tag.step()) };
        if matches!(self.flaw, Flaw::Protobuf(Own::WireType | Own::EnumNumber)) && self.expected.is_none() {
            self.expected = Some(format!("expected {}", self.program.type_name(field)));
        }
        let earlier = wire::fields(before).filter(|(other, _)| other.number() == field.number);
        let earlier = earlier.map(|(tag, raw)| match message.slot(tag).op {
            Op::Packed => wire::packed(raw.bytes(), tag.with_wire_type(field.slot.wire_type)).count() as u64,
            _ => 1,
        });
        let index = earlier.sum::<u64>() + std::mem::take(&mut self.packed_index);
        let item = match message.slot(tag).op {
            Op::WrongWireType => None,
            _ => {
                let entry = wire::take_value(&mut value, tag, 0).map(wire::Raw::bytes);
                self.program.step_to_item(field, index, entry.unwrap_or_default())
            }
        };
        item.into_iter().chain(message.step_to(field)).for_each(|step| self.trail.push_step(|| step));
    }
}

/// A negative number is written with 64 bits, and by some encoders with 32.
fn as_int32(number: u64) -> Option<i32> {
    i32::try_from(number as i64).ok().or_else(|| u32::try_from(number).ok().map(u32::cast_signed))
}
