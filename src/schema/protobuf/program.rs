//! A schema compiled into one table for each message.

use std::collections::HashMap;
use std::ops::Range;

use prost_reflect::prost_types::FieldDescriptorProto;
use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::{EnumDescriptor, FileDescriptor, Kind, MessageDescriptor, Syntax};

use super::clash;
use super::link::Linked;
use super::parse::Options;
use super::roots::Roots;
use super::well_known::WellKnown;
use super::wire::{self, Tag};
use crate::schema::{Import, SchemaError, Step};

/// A table has at most this many slots for each field, beside the 16 that one-byte tags select.
const SLOTS_PER_FIELD_MAX: usize = 8;
/// The last bit is given to no field, so a message with more always gets the closer look.
const REQUIRED_BITS: usize = 63;
pub(super) const MAP_KEY: u32 = 1;
const MAP_VALUE: u32 = 2;

#[derive(Debug)]
pub struct Program {
    /// The file's own come first, and then those that their fields lead to.
    pub(super) messages: Vec<Message>,
    pub(super) enums: Vec<Enum>,
    pub(super) roots: Roots,
    has_hidden_entries: bool,
}

#[derive(Debug)]
pub(super) struct Message {
    /// By field number, for each field as the schema says to write it. [`Self::slot`] has the rest.
    pub slots: Box<[Slot]>,
    /// The union of the slots' bits.
    pub required_bits: u64,
    pub required_numbers: Box<[u32]>,
    pub well_known: Option<WellKnown>,
    pub full_name: Box<str>,
    pub is_map_entry: bool,
    /// With the declared extensions, in the order of their numbers.
    fields: Box<[Field]>,
    /// In ascending order.
    extension_ranges: Box<[Range<u32>]>,
}

#[derive(Debug)]
pub(super) struct Field {
    pub number: u32,
    pub name: Box<str>,
    pub of: Type,
    pub is_repeated: bool,
    pub oneof: Option<i32>,
    /// Reads one value.
    pub slot: Slot,
    /// Reads a packed list, which every repeated number may be, whatever the schema says.
    packed: Option<Slot>,
}

/// How to read what follows a tag.
#[derive(Debug, Clone, Copy)]
pub(super) struct Slot {
    pub wire_type: u8,
    pub op: Op,
    /// What [`Op::Packed`] reads many of.
    pub item: Op,
    /// A place in [`Program::messages`] or [`Program::enums`].
    pub target: u32,
    pub required_bit: u64,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub(super) enum Op {
    Int32,
    /// Also `sint32`.
    Uint32,
    /// Also `bool`, for which every runtime takes any number.
    Varint64,
    Fixed32,
    Fixed64,
    OpenEnum,
    ClosedEnum,
    String,
    Bytes,
    Message,
    Group,
    Packed,
    GroupEnd,
    /// A number in an extension range, which the schema leaves to others.
    Foreign,
    Unknown,
    WrongWireType,
    BadTag,
}

#[derive(Debug)]
pub(super) struct Enum {
    /// The lowest numbers that are not negative, as far as they have no gap. Mostly that is all.
    pub run: Range<u64>,
    /// In the order of their numbers.
    values: Box<[(i32, Box<str>)]>,
    full_name: Box<str>,
}

impl Program {
    pub fn compile(text: &str, imports: &[Import]) -> Result<Self, SchemaError> {
        let file = Linked::new(text, imports, Options::Wire)?.file_of_records();
        let mut compiler = Compiler::default();
        let roots = Roots::new(&file, |message| compiler.place_of_message(message));
        let mut messages = Vec::new();
        while let Some(next) = compiler.messages.get(messages.len()).cloned() {
            messages.push(compiler.message(&next)?);
        }
        // Neither a descriptor in base64 nor text that spells its entry types out has `map<`.
        let has_hidden_entries = text.contains('<') && !text.contains("map_entry");
        Ok(Self { messages, enums: compiler.enums, roots, has_hidden_entries })
    }

    /// Whether it can have entry types of maps that its text does not show.
    pub fn has_hidden_entries(&self) -> bool {
        self.has_hidden_entries
    }

    pub(super) fn message_in(&self, field: &Field) -> Option<&Message> {
        matches!(field.slot.op, Op::Message | Op::Group).then(|| &self.messages[field.slot.target as usize])
    }

    pub(super) fn enum_in(&self, field: &Field) -> Option<&Enum> {
        (field.of == Type::Enum).then(|| &self.enums[field.slot.target as usize])
    }

    /// As a schema spells it.
    pub(super) fn type_name(&self, field: &Field) -> String {
        match (self.message_in(field), self.enum_in(field)) {
            (Some(message), _) if message.is_map_entry => "map".into(),
            (Some(message), _) => message.full_name.to_string(),
            (_, Some(of)) => of.full_name.to_string(),
            _ => scalar_name(field.of),
        }
    }
}

impl Message {
    pub fn field(&self, number: u32) -> Option<&Field> {
        self.fields.binary_search_by_key(&number, |field| field.number).ok().map(|place| &self.fields[place])
    }

    /// The slot for any tag.
    #[inline(never)]
    pub fn slot(&self, tag: Tag) -> &Slot {
        match (self.field(tag.number()), tag.wire_type()) {
            _ if !tag.is_valid() => &const { Slot::of_no_field(Op::BadTag) },
            (_, wire::GROUP_END) => &const { Slot::of_no_field(Op::GroupEnd) },
            (Some(field), wire_type) if field.slot.wire_type == wire_type => &field.slot,
            (Some(Field { packed: Some(packed), .. }), wire::SIZED) => packed,
            (Some(_), _) => &const { Slot::of_no_field(Op::WrongWireType) },
            (None, _) if self.is_extension(tag.number()) => &const { Slot::of_no_field(Op::Foreign) },
            (None, _) => &const { Slot::of_no_field(Op::Unknown) },
        }
    }

    /// A map's value has no step, because its key stands for it.
    pub fn step_to(&self, field: &Field) -> Option<Step> {
        (!self.is_map_entry || field.number != MAP_VALUE).then(|| Step::field(&field.name))
    }

    fn is_extension(&self, number: u32) -> bool {
        let place = self.extension_ranges.partition_point(|range| range.end <= number);
        self.extension_ranges.get(place).is_some_and(|range| range.contains(&number))
    }
}

impl Slot {
    /// No tag has its wire type.
    const fn of_no_field(op: Op) -> Self {
        Self { wire_type: u8::MAX, op, item: op, target: 0, required_bit: 0 }
    }
}

impl Enum {
    fn new(descriptor: &EnumDescriptor) -> Self {
        let mut values: Box<[_]> = descriptor.values().map(|value| (value.number(), value.name().into())).collect();
        values.sort_by_key(|&(number, _)| number);
        let mut numbers = values.iter().filter_map(|&(number, _)| u64::try_from(number).ok()).peekable();
        let start = numbers.peek().copied().unwrap_or_default();
        let end = numbers.fold(start, |end, number| end + u64::from(number == end));
        Self { run: start..end, values, full_name: descriptor.full_name().into() }
    }

    pub fn name_of(&self, number: i32) -> Option<&str> {
        let (found, name) = self.values.get(self.values.partition_point(|&(other, _)| other < number))?;
        (*found == number).then_some(name)
    }
}

/// Gives each type its place when it is first named, so that no recursion is needed.
#[derive(Default)]
struct Compiler {
    messages: Vec<MessageDescriptor>,
    enums: Vec<Enum>,
    /// By full name.
    places: HashMap<String, u32>,
}

impl Compiler {
    fn message(&mut self, message: &MessageDescriptor) -> Result<Message, SchemaError> {
        let full_name = message.full_name();
        if message.descriptor_proto().options.as_ref().is_some_and(|options| options.message_set_wire_format()) {
            return Err(SchemaError(format!("{full_name}: message_set_wire_format is not supported")));
        }
        let (mut fields, mut packed_numbers, mut required_numbers) = (Vec::new(), Vec::new(), Vec::new());
        for own in message.fields() {
            let mut field = self.field(
                &clash::as_written(own.name()),
                own.field_descriptor_proto(),
                own.kind(),
                &own.parent_file(),
            );
            // A map's entry without a value stands for an empty message.
            let has_required = |value: &MessageDescriptor| value.fields().any(|field| field.is_required());
            if own.is_required() || message.is_map_entry() && own.kind().as_message().is_some_and(has_required) {
                let place = required_numbers.len();
                field.slot.required_bit = if place < REQUIRED_BITS { 1 << place } else { 0 };
                required_numbers.push(field.number);
            }
            packed_numbers.extend(own.is_packed().then_some(field.number));
            fields.push(field);
        }
        for extension in message.extensions() {
            let (name, file) = (format!("({})", extension.full_name()), extension.parent_file());
            fields.push(self.field(&name, extension.field_descriptor_proto(), extension.kind(), &file));
        }
        fields.sort_by_key(|field| field.number);
        packed_numbers.sort_unstable();

        let mut slots = Vec::new();
        for field in fields.iter().take_while(|field| (field.number as usize) < 16 + SLOTS_PER_FIELD_MAX * fields.len())
        {
            slots.resize(field.number as usize, Slot::of_no_field(Op::Unknown));
            slots.push(
                field.packed.filter(|_| packed_numbers.binary_search(&field.number).is_ok()).unwrap_or(field.slot),
            );
        }
        let mut extension_ranges: Box<[_]> = message.extension_ranges().collect();
        extension_ranges.sort_by_key(|range| range.end);
        Ok(Message {
            slots: slots.into(),
            required_bits: 1u64.unbounded_shl(required_numbers.len() as u32).wrapping_sub(1),
            required_numbers: required_numbers.into(),
            well_known: WellKnown::named(full_name),
            full_name: full_name.into(),
            is_map_entry: message.is_map_entry(),
            fields: fields.into(),
            extension_ranges,
        })
    }

    fn field(&mut self, name: &str, proto: &FieldDescriptorProto, kind: Kind, file: &FileDescriptor) -> Field {
        let (wire_type, op, target) = match &kind {
            Kind::Int32 => (wire::VARINT, Op::Int32, 0),
            Kind::Uint32 | Kind::Sint32 => (wire::VARINT, Op::Uint32, 0),
            Kind::Int64 | Kind::Uint64 | Kind::Sint64 | Kind::Bool => (wire::VARINT, Op::Varint64, 0),
            Kind::Fixed32 | Kind::Sfixed32 | Kind::Float => (wire::FIXED_32, Op::Fixed32, 0),
            Kind::Fixed64 | Kind::Sfixed64 | Kind::Double => (wire::FIXED_64, Op::Fixed64, 0),
            Kind::String => (wire::SIZED, Op::String, 0),
            Kind::Bytes => (wire::SIZED, Op::Bytes, 0),
            Kind::Enum(of) => {
                // C++ and Java also close a proto3 enum in a proto2 field.
                let is_closed = [file.syntax(), of.parent_file().syntax()].contains(&Syntax::Proto2);
                (wire::VARINT, if is_closed { Op::ClosedEnum } else { Op::OpenEnum }, self.place_of_enum(of))
            }
            Kind::Message(of) if proto.r#type() == Type::Group => {
                (wire::GROUP_START, Op::Group, self.place_of_message(of))
            }
            Kind::Message(of) => (wire::SIZED, Op::Message, self.place_of_message(of)),
        };
        let slot = Slot { wire_type, op, item: op, target, required_bit: 0 };
        let is_repeated = proto.label() == Label::Repeated;
        let is_packable = is_repeated && !matches!(wire_type, wire::SIZED | wire::GROUP_START);
        Field {
            number: proto.number() as u32,
            name: name.into(),
            of: if kind.as_enum().is_some() { Type::Enum } else { proto.r#type() },
            is_repeated,
            oneof: proto.oneof_index,
            slot,
            packed: is_packable.then_some(Slot { wire_type: wire::SIZED, op: Op::Packed, ..slot }),
        }
    }

    fn place_of_message(&mut self, message: &MessageDescriptor) -> u32 {
        *self.places.entry(message.full_name().into()).or_insert_with(|| {
            self.messages.push(message.clone());
            self.messages.len() as u32 - 1
        })
    }

    fn place_of_enum(&mut self, descriptor: &EnumDescriptor) -> u32 {
        *self.places.entry(descriptor.full_name().into()).or_insert_with(|| {
            self.enums.push(Enum::new(descriptor));
            self.enums.len() as u32 - 1
        })
    }
}

pub(super) fn scalar_name(of: Type) -> String {
    of.as_str_name().trim_start_matches("TYPE_").to_ascii_lowercase()
}
