//! Reads a payload's values for a person. It stops where the payload stops making sense, which a
//! library's decoder cannot do, and it gives no verdict.

use std::collections::HashMap;

use prost_reflect::prost_types::field_descriptor_proto::Type;

use super::DEPTH_MAX;
use super::program::{Field, MAP_KEY, Message, Op, Program};
use super::wire::{self, Raw, Tag};
use crate::schema::{Leaf, Path, Root, Step};

const VALUES_MAX: usize = 100_000;

impl Program {
    pub(super) fn decode(&self, root: Root, payload: &[u8]) -> Vec<Leaf> {
        let mut decoder = Decoder { program: self, steps: Vec::new(), leaves: Vec::new() };
        self.messages.get(root.0 as usize).and_then(|message| decoder.message(message, payload, DEPTH_MAX));
        decoder.leaves
    }

    /// The step from a repeated field to one of its items: its place, or the key in a map's `entry`.
    pub(super) fn step_to_item(&self, field: &Field, index: u64, entry: &[u8]) -> Option<Step> {
        let Some(key) = self.message_in(field).filter(|of| of.is_map_entry).and_then(|of| of.field(MAP_KEY)) else {
            return field.is_repeated.then_some(Step::Index(index));
        };
        Some(match (key.of, wire::fields(entry).filter(|(tag, _)| tag.number() == MAP_KEY).last()) {
            (Type::String, raw) => Step::key(raw.map_or(&[], |(_, raw)| raw.bytes())),
            (_, raw) => Step::key(self.text_of(key, raw.map_or(Raw::Number(0), |(_, raw)| raw)).as_bytes()),
        })
    }

    fn text_of(&self, field: &Field, raw: Raw) -> String {
        match (field.of, raw) {
            (Type::String, Raw::Bytes(text)) => Leaf::quoted(text),
            (Type::Bool, Raw::Number(bits)) => (bits != 0).to_string(),
            (Type::Float, Raw::Number(bits)) => format!("{:?}", f32::from_bits(bits as u32)),
            (Type::Double, Raw::Number(bits)) => format!("{:?}", f64::from_bits(bits)),
            (Type::Sfixed32, Raw::Number(bits)) => (bits as i32).to_string(),
            // With all their bits, to show a number that is too wide for its field.
            (Type::Int32 | Type::Int64 | Type::Sfixed64, Raw::Number(bits)) => (bits as i64).to_string(),
            (Type::Sint32 | Type::Sint64, Raw::Number(bits)) => ((bits >> 1) as i64 ^ -((bits & 1) as i64)).to_string(),
            (Type::Enum, Raw::Number(bits)) => {
                let name = self.enum_in(field).and_then(|of| of.name_of((bits as i64).try_into().ok()?));
                name.map_or_else(|| (bits as i64).to_string(), String::from)
            }
            _ => untyped_text(raw),
        }
    }
}

struct Decoder<'p> {
    program: &'p Program,
    steps: Vec<Step>,
    leaves: Vec<Leaf>,
}

impl Decoder<'_> {
    fn message(&mut self, message: &Message, mut input: &[u8], levels_left: u32) -> Option<()> {
        let (program, outer_steps) = (self.program, self.steps.len());
        let mut item_counts = HashMap::<u32, u64>::new();
        while !input.is_empty() {
            let tag = wire::take_tag(&mut input).ok()?;
            let (op, field) = (message.slot(tag).op, message.field(tag.number()));
            let (raw, is_whole) = take_even_if_cut(&mut input, tag, op, levels_left)?;
            self.steps.truncate(outer_steps);
            self.steps.extend(field.map_or_else(|| Some(tag.step()), |field| message.step_to(field)));
            let mut item = |decoder: &mut Self, field: &Field, raw: Raw| {
                let (index, field_steps) = (item_counts.entry(field.number).or_default(), decoder.steps.len());
                decoder.steps.extend(program.step_to_item(field, *index, raw.bytes()));
                *index += 1;
                match program.message_in(field) {
                    Some(_) if is_whole && raw.bytes().is_empty() => decoder.leaf("{}".into()),
                    Some(inner) => decoder.message(inner, raw.bytes(), levels_left.checked_sub(1)?),
                    None => decoder.leaf(program.text_of(field, raw)),
                }?;
                decoder.steps.truncate(field_steps);
                Some(())
            };
            match (field, op) {
                (None, _) | (_, Op::WrongWireType) => self.leaf(untyped_text(raw))?,
                (Some(field), Op::Packed) => wire::packed(raw.bytes(), tag.with_wire_type(field.slot.wire_type))
                    .try_for_each(|raw| item(self, field, raw))?,
                // The path shows the key, unless the entry has nothing else to be shown by.
                (Some(field), _) if message.is_map_entry && field.number == MAP_KEY && !input.is_empty() => {}
                (Some(field), _) => item(self, field, raw)?,
            }
            is_whole.then_some(())?;
        }
        Some(())
    }

    fn leaf(&mut self, text: String) -> Option<()> {
        self.leaves.push(Leaf { path: Path::from_outermost(&self.steps), text });
        (self.leaves.len() < VALUES_MAX).then_some(())
    }
}

/// A value and whether it is whole. Of one that holds others, what is there is worth reading.
fn take_even_if_cut<'a>(input: &mut &'a [u8], tag: Tag, op: Op, levels_left: u32) -> Option<(Raw<'a>, bool)> {
    let mut onwards = *input;
    match (wire::take_value(input, tag, levels_left), op) {
        (Ok(raw), _) => Some((raw, true)),
        (_, Op::Message | Op::Packed) => wire::take_length(&mut onwards).ok().map(|_| (Raw::Bytes(onwards), false)),
        (_, Op::Group) => Some((Raw::Bytes(onwards), false)),
        _ => None,
    }
}

fn untyped_text(raw: Raw) -> String {
    match raw {
        Raw::Number(number) => number.to_string(),
        Raw::Bytes(bytes) => format!("0x{}", hex::encode(bytes)),
    }
}
