//! Apicurio's framing: an id in a header, or a zero byte and an id whose kind and width are agreed on.

use strum::{EnumString, VariantNames};

use super::{Header, Part, Reading, Root, Unframed, Unopened, WireId, after, message};
use crate::schema::Payload;
use crate::schema::protobuf::Program;

/// For the key, and for the value.
const MESSAGE_HEADERS: [&[u8]; 2] = [b"apicurio.protobuf.type.key", b"apicurio.protobuf.type"];

/// The serializers' settings. The defaults read what both 2.x and 3.x write by theirs.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Apicurio {
    /// Of an id in a prefix.
    pub id_kind: IdKind,
    pub id_width: IdWidth,
    /// Whether the registry is asked through Confluent's API, which knows ids of `id_kind` only.
    pub has_one_kind: bool,
    pub has_type_ref: bool,
    pub has_message_index: bool,
}

#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, EnumString, VariantNames)]
#[strum(serialize_all = "snake_case", ascii_case_insensitive)]
pub enum IdKind {
    #[default]
    Content,
    Global,
}

/// In bytes.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, EnumString, VariantNames)]
pub enum IdWidth {
    #[default]
    #[strum(serialize = "4")]
    Four = 4,
    #[strum(serialize = "8")]
    Eight = 8,
}

#[derive(Debug, Clone, Copy)]
pub(super) struct Form<'a> {
    settings: Apicurio,
    pub is_by_header: bool,
    /// Whether a header says that the body is in Avro's JSON encoding.
    pub is_json: bool,
    /// The Protobuf message that a header names.
    message: Option<&'a [u8]>,
}

impl Default for Apicurio {
    fn default() -> Self {
        Self {
            id_kind: IdKind::default(),
            id_width: IdWidth::default(),
            has_one_kind: false,
            has_type_ref: true,
            has_message_index: false,
        }
    }
}

impl Apicurio {
    pub(super) fn by_prefix(self, framed: Payload) -> Result<Reading, Unframed> {
        let width = self.id_width as usize;
        let expected = match self.id_width {
            IdWidth::Four => "Apicurio's headers, or a zero byte and a 4-byte schema id",
            IdWidth::Eight => "Apicurio's headers, or a zero byte and an 8-byte schema id",
        };
        let [0, rest @ ..] = framed.bytes() else { return Err(Unframed::unlike(expected, framed.bytes())) };
        let number = match (self.id_width, rest) {
            (IdWidth::Four, &[a, b, c, d, ..]) => i32::from_be_bytes([a, b, c, d]).into(),
            (IdWidth::Eight, &[0, 0, 0, 0, a, b, c, d, ..]) => u32::from_be_bytes([a, b, c, d]).into(),
            // No registry counts this far, and the number would put payload into messages.
            (IdWidth::Eight, &[a, b, c, d, ..]) if [a, b, c, d] != [0; 4] => {
                return Err(Unframed::Unlike { expected, looks_like: Some("a 4-byte id") });
            }
            _ => return Err(Unframed::Short(width)),
        };
        let form = Form { settings: self, is_by_header: false, is_json: false, message: None };
        Ok(Reading {
            id: self.id(self.id_kind, number)?,
            rest: after(framed, 1 + width),
            form: super::Form::Apicurio(form),
        })
    }

    /// Of several headers with one name, the last counts.
    pub(super) fn by_header<'a>(
        self,
        part: Part,
        body: Payload<'a>,
        headers: impl Iterator<Item = Header<'a>>,
    ) -> Result<Option<Reading<'a>>, Unframed> {
        let mut form = Form { settings: self, is_by_header: true, is_json: false, message: None };
        let (mut global, mut content, mut has_hash, mut has_artifact) = (None, None, false, false);
        for (name, value) in headers {
            match name.strip_prefix(header_start(part)) {
                Some(b"globalId") => global = Some(value),
                Some(b"contentId") => content = Some(value),
                Some(b"contentHash") => has_hash = true,
                Some(b"artifactId") => has_artifact = true,
                Some(b"encoding") => form.is_json = value.is_some_and(|value| value != b"BINARY"),
                _ if name == MESSAGE_HEADERS[part as usize] => form.message = value,
                _ => {}
            }
        }
        let (kind, value) = match (global, content) {
            (None, None) if has_hash || has_artifact => return Err(Unframed::NoIdInHeaders),
            (None, None) if form.is_json || form.message.is_some() => {
                // Consumers that read headers follow these two, wherever the id is.
                let reading = self.by_prefix(body)?;
                let form = super::Form::Apicurio(Form { is_by_header: false, ..form });
                return Ok(Some(Reading { form, ..reading }));
            }
            (None, None) => return Ok(None),
            (Some(value), None) if !has_hash => (IdKind::Global, value),
            (None, Some(value)) if !has_hash => (IdKind::Content, value),
            _ => return Err(Unframed::HeadersDisagree),
        };
        let number = value.and_then(|value| value.try_into().ok()).ok_or(Unframed::BadHeader("an 8-byte id"))?;
        Ok(Some(Reading {
            id: self.id(kind, i64::from_be_bytes(number))?,
            rest: body,
            form: super::Form::Apicurio(form),
        }))
    }

    fn id(self, kind: IdKind, number: i64) -> Result<WireId, Unframed> {
        match kind {
            _ if self.has_one_kind && kind != self.id_kind => Err(Unframed::OtherKind),
            IdKind::Global if !self.has_one_kind => Ok(WireId::Global(number)),
            _ => Ok(WireId::Number(number)),
        }
    }
}

impl Form<'_> {
    /// Takes what names the message off the front of the body. Every name for it must agree.
    pub(super) fn message(self, program: &Program, body: &mut &[u8]) -> Result<Root, Unopened> {
        let type_ref = self.settings.has_type_ref.then(|| message::type_ref(body)).flatten();
        // 2.x leaves it out where a header has the name.
        if self.settings.has_type_ref && type_ref.is_none() && self.message.is_none() {
            return Err(Unopened::NoTypeRef);
        }
        let mut names = type_ref.into_iter().chain(self.message).peekable();
        let root = match names.peek() {
            _ if self.settings.has_message_index => message::by_indexes(program, message::MapEntries::Counted, body)?,
            Some(name) => str::from_utf8(name).ok().and_then(|name| program.named(name)).ok_or(Unopened::NoSuchName)?,
            None => Root::default(),
        };
        let simple_name = program.name_of(root).and_then(|name| name.rsplit('.').next()).map(str::as_bytes);
        if names.all(|name| Some(name) == simple_name) { Ok(root) } else { Err(Unopened::NamesDisagree) }
    }
}

pub(super) fn header_start(part: Part) -> &'static [u8] {
    match part {
        Part::Key => b"apicurio.key.",
        Part::Value => b"apicurio.value.",
    }
}
