//! Runs a [`Program`] over a payload. It builds no values.
//!
//! Each step takes the unread input and returns what is left of it, or `None` after noting a flaw.

use super::DEPTH_MAX;
use super::program::{Op, Program, Span};
use crate::schema::scan::{self, Trail, WINDOW, starts_with_ascii};
use crate::schema::{Fault, Flaw, Path, Payload, Step};

/// Four bytes can declare a million nulls, which a consumer then has to allocate.
const EMPTY_ITEMS_MAX: u32 = 1 << 20;

impl Program {
    #[inline]
    pub fn check(&self, payload: Payload) -> Result<(), Flaw> {
        // The walk only moves forward, so one that ends where the payload does never relied on the padding.
        let padded = payload.padded(WINDOW);
        match Walk::new(self, ()).value(&self.root, padded, DEPTH_MAX) {
            Some(rest) if padded.len() - rest.len() == payload.len => Ok(()),
            _ => self.walk_exactly(payload.bytes(), ()).map_err(|(flaw, ())| flaw),
        }
    }

    pub fn explain(&self, payload: &[u8]) -> Option<Fault> {
        let (flaw, steps) = self.walk_exactly(payload, Vec::new()).err()?;
        Some(Fault { path: Path::from_innermost(steps), ..flaw.into() })
    }

    #[cold]
    fn walk_exactly<T: Trail>(&self, payload: &[u8], trail: T) -> Result<(), (Flaw, T)> {
        let mut walk = Walk::new(self, trail);
        match walk.value(&self.root, payload, DEPTH_MAX) {
            Some([]) => Ok(()),
            Some(_) => Err((Flaw::TrailingBytes, walk.trail)),
            None => Err((walk.flaw, walk.trail)),
        }
    }
}

struct Walk<'p, T> {
    program: &'p Program,
    empty_items_left: u64,
    flaw: Flaw,
    trail: T,
}

impl<'p, T: Trail> Walk<'p, T> {
    #[inline]
    fn new(program: &'p Program, trail: T) -> Self {
        Self { program, empty_items_left: EMPTY_ITEMS_MAX.into(), flaw: Flaw::TrailingBytes, trail }
    }

    #[inline(always)]
    fn value<'a>(&mut self, mut op: &'p Op, mut input: &'a [u8], levels_left: u32) -> Option<&'a [u8]> {
        // A second round reads a union's branch.
        loop {
            return match *op {
                Op::Nothing => Some(input),
                Op::Boolean => match input {
                    [0 | 1, rest @ ..] => Some(rest),
                    [] => self.fail(Flaw::Truncated("a boolean")),
                    _ => self.fail(Flaw::Boolean),
                },
                Op::Int => self.skip_varint::<32>(input, "an int"),
                Op::Long => self.skip_varint::<64>(input, "a long"),
                Op::Float => self.skip(input, 4, "a float"),
                Op::Double => self.skip(input, 8, "a double"),
                Op::Fixed(size) => self.skip(input, size as usize, "a fixed"),
                Op::Bytes => self.sized(input, "bytes value").map(|(_, rest)| rest),
                Op::String => self.text(input, "string").map(|(_, rest)| rest),
                Op::Enum(symbols) => self.index(input, symbols, "an enum index", Flaw::EnumIndex).map(|(_, rest)| rest),
                Op::Union { null_index, .. } if input.first().is_some_and(|&index| u16::from(index) == null_index) => {
                    Some(&input[1..])
                }
                Op::Union { branches, .. } => {
                    let (branch, rest) = self.index(input, branches.len, "a union index", Flaw::UnionIndex)?;
                    (op, input) = (&self.program.ops[(branches.start + branch) as usize], rest);
                    continue;
                }
                Op::Record(fields) => self.record(fields, input, levels_left),
                Op::Array(item) => self.blocks::<false>(item, input, levels_left),
                Op::Map(item) => self.blocks::<true>(item, input, levels_left),
            };
        }
    }

    #[inline(never)]
    fn record<'a>(&mut self, fields: Span, mut input: &'a [u8], levels_left: u32) -> Option<&'a [u8]> {
        let levels_left = self.descend(levels_left)?;
        let Program { ops, field_names, .. } = self.program;
        let start = fields.start as usize;
        for (offset, op) in ops[start..start + fields.len as usize].iter().enumerate() {
            let Some(rest) = self.value(op, input, levels_left) else {
                return self.within(|| Step::field(field_names[start + offset].as_deref().unwrap_or_default()));
            };
            input = rest;
        }
        Some(input)
    }

    /// An array or a map: blocks of items, each with a count and perhaps a size, up to a count of 0.
    #[inline(never)]
    fn blocks<'a, const MAP: bool>(&mut self, item: u32, mut input: &'a [u8], levels_left: u32) -> Option<&'a [u8]> {
        let levels_left = self.descend(levels_left)?;
        let item = &self.program.ops[item as usize];
        let mut items_read = 0u64;
        loop {
            let (zigzag, rest) = self.varint::<64>(input, "an item count")?;
            input = rest;
            if zigzag == 0 {
                return Some(input);
            }
            // A negative count announces the block's size, which lets a reader skip it unread.
            let count = (zigzag >> 1) + (zigzag & 1);
            let mut left_after_block = None;
            if zigzag & 1 == 1 {
                let (size, rest) = self.length(input, "block")?;
                (input, left_after_block) = (rest, Some(rest.len() - size));
            }
            if !MAP && matches!(item, Op::Nothing) {
                let left = self.empty_items_left.checked_sub(count);
                self.empty_items_left = left.or_else(|| self.fail(Flaw::TooManyEmptyItems(EMPTY_ITEMS_MAX)))?;
            } else {
                for _ in 0..count {
                    let (key, rest) = if MAP { self.text(input, "map key")? } else { (&[][..], input) };
                    let Some(rest) = self.value(item, rest, levels_left) else {
                        return self.within(|| if MAP { Step::key(key) } else { Step::Index(items_read) });
                    };
                    (input, items_read) = (rest, items_read + 1);
                }
            }
            if left_after_block.is_some_and(|left| left != input.len()) {
                return self.fail(Flaw::BlockSize);
            }
        }
    }

    #[inline(always)]
    fn text<'a>(&mut self, input: &'a [u8], what: &'static str) -> Option<(&'a [u8], &'a [u8])> {
        if let [zigzag, rest @ ..] = input
            && let Some(window) = rest.first_chunk()
            // Rotating turns a sign bit or a continuation bit into a length that is too long.
            && let len @ ..=WINDOW = usize::from(zigzag.rotate_right(1))
            && starts_with_ascii(window, len)
        {
            return Some(rest.split_at(len));
        }
        self.long_text(input, what)
    }

    #[inline(never)]
    fn long_text<'a>(&mut self, input: &'a [u8], what: &'static str) -> Option<(&'a [u8], &'a [u8])> {
        let (text, rest) = self.sized(input, what)?;
        if scan::is_utf8(text) { Some((text, rest)) } else { self.fail(Flaw::NotUtf8(what)) }
    }

    #[inline(always)]
    fn sized<'a>(&mut self, input: &'a [u8], what: &'static str) -> Option<(&'a [u8], &'a [u8])> {
        self.length(input, what).map(|(len, rest)| rest.split_at(len))
    }

    /// A length that the rest of the input can hold.
    #[inline(always)]
    fn length<'a>(&mut self, input: &'a [u8], what: &'static str) -> Option<(usize, &'a [u8])> {
        let (zigzag, rest) = self.varint::<64>(input, "a length")?;
        if zigzag.rotate_right(1) <= rest.len() as u64 {
            return Some(((zigzag >> 1) as usize, rest));
        }
        self.fail(if zigzag & 1 == 1 { Flaw::NegativeLength(what) } else { Flaw::Overlong(what) })
    }

    #[inline(always)]
    fn index<'a>(
        &mut self,
        input: &'a [u8],
        choices: u32,
        what: &'static str,
        flaw: fn(u32) -> Flaw,
    ) -> Option<(u32, &'a [u8])> {
        let (zigzag, rest) = self.varint::<32>(input, what)?;
        // Rotating turns a negative index into a huge one.
        let index = (zigzag as u32).rotate_right(1);
        if index < choices { Some((index, rest)) } else { self.fail(flaw(choices)) }
    }

    /// Passes a number whose value does not matter, without a branch on its length.
    #[inline(always)]
    fn skip_varint<'a, const BITS: u32>(&mut self, input: &'a [u8], what: &'static str) -> Option<&'a [u8]> {
        scan::after_short_varint::<BITS>(input).or_else(|| self.long_varint(input, BITS, what).map(|(_, rest)| rest))
    }

    #[inline(always)]
    fn varint<'a, const BITS: u32>(&mut self, input: &'a [u8], what: &'static str) -> Option<(u64, &'a [u8])> {
        match input {
            [only @ ..0x80, rest @ ..] => Some((u64::from(*only), rest)),
            _ => self.long_varint(input, BITS, what),
        }
    }

    #[inline(never)]
    fn long_varint<'a>(&mut self, input: &'a [u8], bits: u32, what: &'static str) -> Option<(u64, &'a [u8])> {
        scan::varint(input, bits, what).map_or_else(|flaw| self.fail(flaw), Some)
    }

    #[inline(always)]
    fn skip<'a>(&mut self, input: &'a [u8], len: usize, what: &'static str) -> Option<&'a [u8]> {
        input.get(len..).or_else(|| self.fail(Flaw::Truncated(what)))
    }

    #[inline(always)]
    fn descend(&mut self, levels_left: u32) -> Option<u32> {
        levels_left.checked_sub(1).or_else(|| self.fail(Flaw::TooDeep(DEPTH_MAX)))
    }

    #[inline(always)]
    fn fail<R>(&mut self, flaw: Flaw) -> Option<R> {
        std::hint::cold_path();
        self.flaw = flaw;
        None
    }

    #[inline(always)]
    fn within<R>(&mut self, step: impl FnOnce() -> Step) -> Option<R> {
        self.trail.push_step(step);
        None
    }
}
