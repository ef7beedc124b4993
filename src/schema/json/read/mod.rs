//! Reads JSON text (RFC 8259) into tokens. The libraries that do this either hide repeated keys and
//! allocate for each payload, or refuse large numbers and need a copy that they can write to.

mod keys;
mod scalar;
mod stops;

use std::cell::RefCell;

use keys::KeyTable;
use stops::Stops;

use super::Flaw;
use super::tape::{Document, Kind, Node, Span, Token};
use crate::schema;

/// How deep arrays and objects may nest. It bounds all recursion over a payload.
const DEPTH_MAX: u32 = 128;
/// Their tokens take 48 MiB.
pub const VALUES_MAX: usize = 1 << 21;
/// What a thread's buffers may keep between payloads.
const KEPT_BYTES_MAX: usize = 2 << 20;
/// The `next` of a token whose value has not ended.
const UNFINISHED: u32 = u32::MAX;

/// Why a payload is not a document that can be validated.
#[derive(Clone, Copy)]
pub struct Failure {
    pub flaw: schema::Flaw,
    /// The index of the innermost token that holds the place.
    pub token: usize,
    pub offset: Option<usize>,
}

#[derive(Default)]
struct Reader {
    tokens: Vec<Token>,
    unescaped: String,
    stops: Stops,
    keys: KeyTable,
    failure: Option<Failure>,
}

thread_local! {
    static READER: RefCell<Reader> = RefCell::default();
}

/// Hands `visit` the payload's tokens. After a failure they go as far as the text could be read.
#[inline]
pub fn with_document<T>(payload: &[u8], visit: impl FnOnce(&Document, Option<Failure>) -> T) -> T {
    READER.with_borrow_mut(|reader| {
        let text = reader.read(payload);
        let result = visit(&reader.document(text), reader.failure);
        if reader.kept_bytes() > KEPT_BYTES_MAX {
            *reader = Reader::default();
        }
        result
    })
}

#[cfg(test)]
pub fn kept_bytes() -> usize {
    READER.with_borrow(Reader::kept_bytes)
}

/// A method that reads takes the offset to start at, and returns the one after what it read. Where it
/// returns nothing it has set `failure`.
impl Reader {
    /// Returns the text that the tokens point into.
    fn read<'a>(&mut self, payload: &'a [u8]) -> &'a str {
        self.tokens.clear();
        self.unescaped.clear();
        self.failure = None;
        let (text, flaw) = match simdutf8::basic::from_utf8(payload) {
            _ if u32::try_from(payload.len()).is_err() => ("", Some(Flaw::TooLarge.into())),
            Ok(text) if text.starts_with('\u{feff}') => ("", Some(Flaw::ByteOrderMark.into())),
            Ok(text) => (text, None),
            // Reading what comes before the bad byte finds the path to it.
            Err(_) => {
                (payload.utf8_chunks().next().map_or("", |chunk| chunk.valid()), Some(schema::Flaw::NotUtf8("JSON")))
            }
        };
        self.stops.mark(text);
        let is_whole = self.value(text, 0, (Span::default(), false), 0).and_then(|end| {
            let (end, _) = skip_space(text, end);
            if end == text.len() { Some(()) } else { self.fail(end, Flaw::Syntax("the end of the payload")) }
        });
        if let Some(flaw) = flaw
            && self.failure.and_then(|failure| failure.offset).is_none_or(|offset| offset == text.len())
        {
            self.fail::<()>(text.len(), flaw);
        }
        if is_whole.is_none() {
            self.finish_open_tokens();
        }
        text
    }

    #[inline(always)]
    fn value(&mut self, text: &str, at: usize, (key, is_key_escaped): (Span, bool), depth: u32) -> Option<usize> {
        let (at, first) = skip_space(text, at);
        let index = self.tokens.len();
        if index == VALUES_MAX {
            return self.fail(at, Flaw::TooLarge);
        }
        let token =
            |kind, value, is_value_escaped, next| Token { kind, key, is_key_escaped, value, is_value_escaped, next };
        let plain = |(kind, end)| (kind, (Span::between(at, end), false), end);
        let scalar = match first {
            b'"' => self.string(text, at + 1).map(|(content, end)| (Kind::String, content, end)),
            b'{' | b'[' => {
                let kind = if first == b'{' { Kind::Object } else { Kind::Array };
                self.tokens.push(token(kind, Span { start: index as u32 + 1, len: 0 }, false, UNFINISHED));
                return match kind {
                    _ if depth == DEPTH_MAX => self.fail(at, schema::Flaw::TooDeep(DEPTH_MAX)),
                    Kind::Object => self.object(text, at + 1, depth + 1),
                    _ => self.array(text, at + 1, depth + 1),
                };
            }
            b'-' | b'0'..=b'9' => self.number(text, at).map(plain),
            _ => self.literal(text, at).map(plain),
        };
        let Some((kind, (value, is_escaped), end)) = scalar else {
            self.tokens.push(token(Kind::Broken, Span::default(), false, UNFINISHED));
            return None;
        };
        self.tokens.push(token(kind, value, is_escaped, index as u32 + 1));
        Some(end)
    }

    fn object(&mut self, text: &str, at: usize, depth: u32) -> Option<usize> {
        let index = self.tokens.len() - 1;
        let end = self.children(text, at, b'}', |reader, at| {
            let at = reader.expect(text, at, b'"', "a key in quotes")?;
            let (key, at) = reader.string(text, at)?;
            let at = reader.expect(text, at, b':', "a colon")?;
            reader.value(text, at, key, depth)
        })?;
        if self.tokens[index].value.len > 1 && self.failure.is_none() {
            let document = Document { texts: [text, &self.unescaped], tokens: &self.tokens };
            // Reading goes on, so that such a payload can be shown whole.
            if let Some(repeat) = self.keys.repeat_in(Node { document: &document, token: &self.tokens[index] }) {
                let token = self.tokens.element_offset(repeat.token).expect("the node is of this document");
                self.failure = Some(Failure { flaw: Flaw::DuplicateKey.into(), token, offset: None });
            }
        }
        Some(end)
    }

    fn array(&mut self, text: &str, at: usize, depth: u32) -> Option<usize> {
        self.children(text, at, b']', |reader, at| reader.value(text, at, (Span::default(), false), depth))
    }

    /// Reads the rest of the container that the last token opens.
    #[inline(always)]
    fn children(
        &mut self,
        text: &str,
        at: usize,
        closer: u8,
        child: impl Fn(&mut Self, usize) -> Option<usize>,
    ) -> Option<usize> {
        let (index, mut count) = (self.tokens.len() - 1, 0);
        let (mut at, mut byte) = skip_space(text, at);
        if byte != closer {
            loop {
                (at, byte) = skip_space(text, child(self, at)?);
                count += 1;
                match byte {
                    b',' => at += 1,
                    _ if byte == closer => break,
                    _ => return self.fail(at, Flaw::Syntax("a comma or a closing bracket")),
                }
            }
        }
        let next = self.tokens.len() as u32;
        let token = &mut self.tokens[index];
        (token.value.len, token.next) = (count, next);
        Some(at + 1)
    }

    #[inline(always)]
    fn expect(&mut self, text: &str, at: usize, wanted: u8, name: &'static str) -> Option<usize> {
        match skip_space(text, at) {
            (at, byte) if byte == wanted => Some(at + 1),
            (at, _) => self.fail(at, Flaw::Syntax(name)),
        }
    }

    #[cold]
    fn fail<T>(&mut self, at: usize, flaw: impl Into<schema::Flaw>) -> Option<T> {
        self.failure = Some(Failure { flaw: flaw.into(), token: 0, offset: Some(at) });
        None
    }

    /// Ends the values that a failure left open, and places the failure in the innermost.
    #[cold]
    fn finish_open_tokens(&mut self) {
        let end = self.tokens.len() as u32;
        for (index, token) in self.tokens.iter_mut().enumerate().filter(|(_, token)| token.next == UNFINISHED) {
            token.next = end;
            self.failure.iter_mut().for_each(|failure| failure.token = index);
        }
    }

    fn document<'a>(&'a self, text: &'a str) -> Document<'a> {
        Document { texts: [text, &self.unescaped], tokens: &self.tokens }
    }

    fn kept_bytes(&self) -> usize {
        self.tokens.capacity() * size_of::<Token>() + self.unescaped.capacity() + self.stops.capacity_bytes()
    }
}

/// The offset of the next byte that is not white space, and that byte.
#[inline(always)]
fn skip_space(text: &str, mut at: usize) -> (usize, u8) {
    loop {
        let byte = byte_at(text, at);
        if byte > b' ' || !matches!(byte, b' ' | b'\n' | b'\r' | b'\t') {
            return (at, byte);
        }
        at += 1;
    }
}

/// Past the end it is zero, which JSON allows nowhere.
#[inline(always)]
fn byte_at(text: &str, at: usize) -> u8 {
    text.as_bytes().get(at).copied().unwrap_or(0)
}
