//! Prints a linked file as `.proto` text, with full type names and no comments.
//!
//! Records name their message by its place, so the messages keep their order, and so do the ones
//! that maps and groups declare among them.

use std::collections::{HashMap, HashSet, VecDeque};

use prost_reflect::prost_types::FieldDescriptorProto;
use prost_reflect::prost_types::field_descriptor_proto::{Label, Type};
use prost_reflect::{
    DynamicMessage, EnumDescriptor, ExtensionDescriptor, FieldDescriptor, Kind, MessageDescriptor, ServiceDescriptor,
    Syntax, Value,
};

use super::clash::as_written;
use super::link::Linked;
use super::options::{OptionPrinter, constant, enclosed, quoted};
use super::program::scalar_name;
use crate::schema::SchemaError;

const FIELD_NUMBER_MAX: i32 = (1 << 29) - 1;

type Printed = Result<(), SchemaError>;

pub(super) fn file(linked: &Linked) -> Result<String, SchemaError> {
    let (file, imports) = (&linked.file, linked.imports());
    let mut printer = Printer {
        text: String::new(),
        depth: 0,
        is_proto3: file.syntax() == Syntax::Proto3,
        options: OptionPrinter::new(file.parent_pool()),
        file: &linked.to_dynamic(),
    };
    printer.line(if printer.is_proto3 { "syntax = \"proto3\";" } else { "syntax = \"proto2\";" });
    if !file.package_name().is_empty() {
        printer.line(&format!("package {};", file.package_name()));
    }
    let mut imported = HashSet::new();
    for (path, place) in imports.paths.iter().zip(0..) {
        if !imported.insert(path) {
            return Err(SchemaError(format!("{path:?} is imported twice")));
        }
        let kinds = [("public ", &imports.public), ("weak ", &imports.weak)];
        let kind = kinds.iter().find(|(_, places)| places.contains(&place)).map_or("", |(kind, _)| kind);
        printer.line(&format!("import {kind}{};", quoted(path)));
    }
    printer.option_statements(&file.options());
    printer.finish(Scope::new(file.messages(), file.extensions(), &[]))?;
    file.enums().try_for_each(|of| printer.enumeration(&of))?;
    file.services().try_for_each(|service| printer.service(&service))?;
    Ok(printer.text)
}

struct Printer<'a> {
    text: String,
    depth: usize,
    is_proto3: bool,
    options: OptionPrinter,
    file: &'a DynamicMessage,
}

impl Printer<'_> {
    fn message_body(&mut self, message: &MessageDescriptor) -> Printed {
        self.option_statements(&message.options());
        let proto = message.descriptor_proto();
        let fields = proto.field.iter().filter_map(|field| message.get_field(field.number() as u32));
        let fields: Vec<_> = fields.map(Member::from).collect();
        let mut scope = Scope::new(message.child_messages(), message.child_extensions(), &fields);
        let oneofs: Vec<_> = message.oneofs().collect();
        for run in fields.chunk_by(|one, next| one.oneof().is_some() && one.oneof() == next.oneof()) {
            if let Some(place) = run.iter().find_map(|field| scope.place_declared_by(field)) {
                self.declare_before(place, &mut scope)?;
            }
            match run[0].oneof().map(|place| &oneofs[place]) {
                None => self.field(&run[0], &scope)?,
                Some(oneof) => self.block(&format!("oneof {}", oneof.name()), |printer| {
                    printer.option_statements(&oneof.options());
                    run.iter().try_for_each(|field| printer.field(field, &scope))
                })?,
            }
        }
        for (range, place) in proto.extension_range.iter().zip(0..) {
            let options = part_at(self.file, &[message.path(), &[EXTENSION_RANGES, place]].concat());
            let options = options.and_then(|range| range.fields().find_map(|(_, value)| value.as_message()));
            let options = bracketed(options.map(|options| self.options.settings(options)).unwrap_or_default());
            let mut numbers = span(range.start(), range.end().saturating_sub(1), FIELD_NUMBER_MAX);
            // protox cannot parse options after a single number.
            if !options.is_empty() && !numbers.contains("to") {
                numbers = format!("{numbers} to {numbers}");
            }
            self.line(&format!("extensions {numbers}{options};"));
        }
        let reserved = proto.reserved_range.iter();
        let reserved = reserved.map(|range| span(range.start(), range.end().saturating_sub(1), FIELD_NUMBER_MAX));
        self.reserved(reserved, &proto.reserved_name);
        self.finish(scope)?;
        message.child_enums().try_for_each(|of| self.enumeration(&of))
    }

    /// Prints the scope's messages that come before this place and have not been printed.
    fn declare_before(&mut self, place: usize, scope: &mut Scope) -> Printed {
        while scope.printed < place {
            let message = scope.messages[scope.printed].clone();
            match scope.declarers.get(&scope.printed).copied() {
                None => self.block(&format!("message {}", message.name()), |printer| printer.message_body(&message))?,
                Some(Declarer::Field) => {}
                Some(Declarer::Extension { followers }) => self.extend_until(followers, scope)?,
            }
            scope.printed += 1;
        }
        Ok(())
    }

    fn finish(&mut self, mut scope: Scope) -> Printed {
        self.declare_before(scope.messages.len(), &mut scope)?;
        self.extend_until(0, &mut scope)
    }

    /// Prints the scope's extensions until only so many are left.
    fn extend_until(&mut self, left: usize, scope: &mut Scope) -> Printed {
        let extensions: Vec<_> = scope.extensions.drain(..scope.extensions.len().saturating_sub(left)).collect();
        extensions.chunk_by(|one, next| one.proto.extendee == next.proto.extendee).try_for_each(|run| {
            self.block(&format!("extend {}", run[0].proto.extendee()), |printer| {
                run.iter().try_for_each(|field| printer.field(field, scope))
            })
        })
    }

    fn field(&mut self, field: &Member, scope: &Scope) -> Printed {
        let Member { proto, kind, .. } = field;
        let label = match proto.label() {
            Label::Repeated => "repeated ",
            Label::Required => "required ",
            Label::Optional if field.oneof().is_some() || self.is_proto3 && !proto.proto3_optional() => "",
            Label::Optional => "optional ",
        };
        let mut settings =
            Vec::from_iter(field.default.iter().map(|value| format!("default = {}", constant(value, kind))));
        if as_written(proto.json_name()) != camel_case(&as_written(proto.name()), false) {
            settings.push(format!("json_name = {}", quoted(proto.json_name())));
        }
        settings.extend(self.options.settings(&field.options));
        let (name, end) = (proto.name(), format!("= {}{}", proto.number(), bracketed(settings)));
        match (scope.place_declared_by(field).map(|place| &scope.messages[place]), proto.r#type()) {
            (Some(group), Type::Group) => {
                return self
                    .block(&format!("{label}group {} {end}", group.name()), |printer| printer.message_body(group));
            }
            (None, Type::Group) => return Err(SchemaError(format!("the group {name} does not declare its own type"))),
            (Some(entry), _) => {
                let types = entry.fields().map(|field| type_name(field.field_descriptor_proto()));
                self.line(&format!("map{} {name} {end};", enclosed('<', types, '>')));
            }
            (None, _) => self.line(&format!("{label}{} {name} {end};", type_name(proto))),
        }
        Ok(())
    }

    fn enumeration(&mut self, of: &EnumDescriptor) -> Printed {
        self.block(&format!("enum {}", of.name()), |printer| {
            printer.option_statements(&of.options());
            let proto = of.enum_descriptor_proto();
            for value in proto.value.iter().filter_map(|value| of.get_value_by_name(value.name())) {
                let options = bracketed(printer.options.settings(&value.options()));
                printer.line(&format!("{} = {}{options};", value.name(), value.number()));
            }
            let reserved = proto.reserved_range.iter().map(|range| span(range.start(), range.end(), i32::MAX));
            printer.reserved(reserved, &proto.reserved_name);
            Ok(())
        })
    }

    fn service(&mut self, service: &ServiceDescriptor) -> Printed {
        self.block(&format!("service {}", service.name()), |printer| {
            printer.option_statements(&service.options());
            service.methods().try_for_each(|method| {
                let side = |is_stream, of: MessageDescriptor| {
                    format!("({}.{})", if is_stream { "stream " } else { "" }, of.full_name())
                };
                let input = side(method.is_client_streaming(), method.input());
                let output = side(method.is_server_streaming(), method.output());
                let head = format!("rpc {}{input} returns {output}", method.name());
                if printer.options.settings(&method.options()).is_empty() {
                    printer.line(&format!("{head};"));
                    return Ok(());
                }
                printer.block(&head, |printer| {
                    printer.option_statements(&method.options());
                    Ok(())
                })
            })
        })
    }

    fn reserved(&mut self, spans: impl Iterator<Item = String>, names: &[String]) {
        spans.chain(names.iter().map(|name| quoted(name))).for_each(|item| self.line(&format!("reserved {item};")));
    }

    fn option_statements(&mut self, options: &DynamicMessage) {
        self.options.settings(options).iter().for_each(|setting| self.line(&format!("option {setting};")));
    }

    fn block(&mut self, head: &str, body: impl FnOnce(&mut Self) -> Printed) -> Printed {
        if self.depth == 0 {
            self.text.push('\n');
        }
        self.line(&format!("{head} {{"));
        self.depth += 1;
        body(self)?;
        self.depth -= 1;
        self.line("}");
        Ok(())
    }

    fn line(&mut self, line: &str) {
        self.text.extend(std::iter::repeat_n("  ", self.depth).chain([line, "\n"]));
    }
}

/// The messages and extensions that a file or a message declares, and how far they are printed.
struct Scope {
    messages: Vec<MessageDescriptor>,
    /// Of `messages`, by full name.
    places: HashMap<String, usize>,
    /// By place, for the messages that are written as a map or a group.
    declarers: HashMap<usize, Declarer>,
    printed: usize,
    /// Those that are not printed yet.
    extensions: VecDeque<Member>,
}

#[derive(Clone, Copy)]
enum Declarer {
    Field,
    /// With the number of extensions after it.
    Extension {
        followers: usize,
    },
}

impl Scope {
    fn new(
        messages: impl Iterator<Item = MessageDescriptor>,
        extensions: impl Iterator<Item = ExtensionDescriptor>,
        fields: &[Member],
    ) -> Self {
        let messages: Vec<_> = messages.collect();
        let places = messages.iter().map(|message| message.full_name().into()).zip(0..).collect();
        let extensions = extensions.map(Member::from).collect();
        let scope = Self { messages, places, declarers: HashMap::new(), printed: 0, extensions };
        let extensions = scope.extensions.iter().rev().zip((0..).map(|followers| Declarer::Extension { followers }));
        let members = fields.iter().map(|field| (field, Declarer::Field)).chain(extensions);
        let declarers = members.filter_map(|(member, role)| Some((scope.place_declared_by(member)?, role))).collect();
        Self { declarers, ..scope }
    }

    /// The place of the message that this field would declare if written as a map or a group.
    fn place_declared_by(&self, Member { proto, kind, .. }: &Member) -> Option<usize> {
        let message = kind.as_message()?;
        let declares = if proto.r#type() == Type::Group {
            message.name().to_ascii_lowercase() == proto.name()
        } else {
            message.is_map_entry()
                && proto.label() == Label::Repeated
                && message.name() == camel_case(proto.name(), true) + "Entry"
                && message.fields().map(|field| field.number()).eq([1, 2])
        };
        self.places.get(message.full_name()).copied().filter(|_| declares)
    }
}

/// A field or an extension, for which prost-reflect has no common type.
struct Member {
    proto: FieldDescriptorProto,
    kind: Kind,
    default: Option<Value>,
    options: DynamicMessage,
}

impl Member {
    /// A proto3 `optional` has a oneof that is not written.
    fn oneof(&self) -> Option<usize> {
        self.proto.oneof_index.filter(|_| !self.proto.proto3_optional()).map(|place| place as usize)
    }
}

impl From<FieldDescriptor> for Member {
    fn from(field: FieldDescriptor) -> Self {
        let proto = field.field_descriptor_proto().clone();
        let default = proto.default_value.as_ref().map(|_| Value::default_value_for_field(&field));
        Self { proto, kind: field.kind(), default, options: field.options() }
    }
}

impl From<ExtensionDescriptor> for Member {
    fn from(field: ExtensionDescriptor) -> Self {
        let proto = field.field_descriptor_proto().clone();
        let default = proto.default_value.as_ref().map(|_| Value::default_value_for_extension(&field));
        Self { proto, kind: field.kind(), default, options: field.options() }
    }
}

/// The number of `DescriptorProto.extension_range`, whose options prost-reflect has no method for.
const EXTENSION_RANGES: i32 = 5;

/// Follows pairs of a list's field number and a place in it.
fn part_at<'a>(file: &'a DynamicMessage, path: &[i32]) -> Option<&'a DynamicMessage> {
    path.as_chunks().0.iter().try_fold(file, |part, &[number, place]| {
        let (_, list) = part.fields().find(|(field, _)| field.number() == number as u32)?;
        list.as_list()?.get(place as usize)?.as_message()
    })
}

fn type_name(field: &FieldDescriptorProto) -> String {
    if field.type_name().is_empty() { scalar_name(field.r#type()) } else { field.type_name().into() }
}

fn bracketed(settings: Vec<String>) -> String {
    if settings.is_empty() { String::new() } else { format!(" {}", enclosed('[', settings, ']')) }
}

fn span(first: i32, last: i32, max: i32) -> String {
    match last {
        _ if last == first => first.to_string(),
        _ if last >= max => format!("{first} to max"),
        _ => format!("{first} to {last}"),
    }
}

/// As protoc derives a JSON name, or with a capital, the name of a map's entry type.
fn camel_case(name: &str, starts_with_capital: bool) -> String {
    let words = name.split('_').enumerate().map(|(place, word)| match word.split_at_checked(1) {
        Some((first, rest)) if place > 0 || starts_with_capital => first.to_ascii_uppercase() + rest,
        _ => word.into(),
    });
    words.collect()
}
