//! Strings, numbers and literals.

use super::{Reader, byte_at};
use crate::schema::json::Flaw;
use crate::schema::json::tape::{Kind, Span};

impl Reader {
    /// Starts after the opening quote. Returns the content, and whether it had escapes.
    #[inline(always)]
    pub(super) fn string(&mut self, text: &str, start: usize) -> Option<((Span, bool), usize)> {
        let end = self.stops.next_from(start);
        if byte_at(text, end) == b'"' {
            return Some(((Span::between(start, end), false), end + 1));
        }
        let unescaped_start = self.unescaped.len();
        let end = self.unescape(text, start, end)?;
        Some(((Span::between(unescaped_start, self.unescaped.len()), true), end))
    }

    #[inline(never)]
    fn unescape(&mut self, text: &str, mut start: usize, mut end: usize) -> Option<usize> {
        loop {
            self.unescaped.push_str(&text[start..end]);
            let character;
            (character, start) = match byte_at(text, end) {
                b'"' => return Some(end + 1),
                b'\\' => self.escape(text, end)?,
                _ if end == text.len() => return self.fail(end, Flaw::Syntax("a closing quote")),
                _ => return self.fail(end, Flaw::Syntax("an escape for a control character")),
            };
            self.unescaped.push(character);
            end = self.stops.next_from(start);
        }
    }

    fn escape(&mut self, text: &str, at: usize) -> Option<(char, usize)> {
        let character = match byte_at(text, at + 1) {
            byte @ (b'"' | b'\\' | b'/') => byte.into(),
            b'b' => '\u{8}',
            b'f' => '\u{c}',
            b'n' => '\n',
            b'r' => '\r',
            b't' => '\t',
            _ => {
                let Some(unit) = utf16_unit(text, at) else { return self.fail(at, Flaw::Syntax("a valid escape")) };
                let second = std::iter::once_with(|| utf16_unit(text, at + 6)).flatten();
                return match char::decode_utf16([unit].into_iter().chain(second)).next() {
                    Some(Ok(character)) => Some((character, at + 6 * character.len_utf16())),
                    _ => self.fail(at, Flaw::LoneSurrogate),
                };
            }
        };
        Some((character, at + 2))
    }

    #[inline(always)]
    pub(super) fn number(&mut self, text: &str, start: usize) -> Option<(Kind, usize)> {
        let digits = start + usize::from(byte_at(text, start) == b'-');
        let whole_end = if byte_at(text, digits) == b'0' { digits + 1 } else { self.digits(text, digits)? };
        let mut at = whole_end;
        if byte_at(text, at) == b'.' {
            at = self.digits(text, at + 1)?;
        }
        if matches!(byte_at(text, at), b'e' | b'E') {
            at = self.digits(text, at + 1 + usize::from(matches!(byte_at(text, at + 1), b'+' | b'-')))?;
        }
        Some((if at == whole_end { Kind::Integer } else { Kind::Float }, at))
    }

    #[inline(always)]
    fn digits(&mut self, text: &str, start: usize) -> Option<usize> {
        match digits_end(text, start) {
            end if end == start => self.fail(start, Flaw::Syntax("a digit")),
            end => Some(end),
        }
    }

    #[inline(always)]
    pub(super) fn literal(&mut self, text: &str, at: usize) -> Option<(Kind, usize)> {
        match text.as_bytes().get(at..).unwrap_or_default() {
            rest if rest.starts_with(b"null") => Some((Kind::Null, at + 4)),
            rest if rest.starts_with(b"true") => Some((Kind::True, at + 4)),
            rest if rest.starts_with(b"false") => Some((Kind::False, at + 5)),
            _ => self.fail(at, Flaw::Syntax("a value")),
        }
    }
}

/// The value of a `\uXXXX`.
fn utf16_unit(text: &str, at: usize) -> Option<u16> {
    let digits = text.as_bytes().get(at..at + 6)?.strip_prefix(b"\\u")?;
    digits.iter().try_fold(0, |high, &digit| Some(high << 4 | char::from(digit).to_digit(16)? as u16))
}

#[inline(always)]
fn digits_end(text: &str, mut at: usize) -> usize {
    let each = |byte: u8| u64::from_ne_bytes([byte; 8]);
    while let Some(bytes) = text.as_bytes().get(at..).and_then(<[u8]>::first_chunk) {
        // A digit becomes its value, and adding 0x76 takes any larger one into the top bit.
        let values = u64::from_le_bytes(*bytes) ^ each(b'0');
        match (values | values.wrapping_add(each(0x76))) & each(0x80) {
            0 => at += 8,
            others => return at + others.trailing_zeros() as usize / 8,
        }
    }
    (at..text.len()).find(|&at| !byte_at(text, at).is_ascii_digit()).unwrap_or(text.len())
}
