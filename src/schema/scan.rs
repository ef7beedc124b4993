//! What the walkers of the binary formats share.

use super::{Flaw, Step};

/// Strings up to this long are tested for ASCII without a loop.
pub(super) const WINDOW: usize = 48;
const CONTINUATION_BITS: u64 = 0x8080_8080_8080_8080;

/// Collects the path to a flaw while a walk unwinds. `()` collects nothing, at no cost.
pub(super) trait Trail {
    fn push_step(&mut self, step: impl FnOnce() -> Step);
}

impl Trail for () {
    fn push_step(&mut self, _: impl FnOnce() -> Step) {}
}

impl Trail for Vec<Step> {
    fn push_step(&mut self, step: impl FnOnce() -> Step) {
        self.push(step());
    }
}

/// A varint of at most `bits` bits, in no more bytes than those can fill, and what follows it.
#[inline(always)]
pub(super) fn varint<'a>(input: &'a [u8], bits: u32, what: &'static str) -> Result<(u64, &'a [u8]), Flaw> {
    let (mut value, mut shift, mut rest) = (0, 0, input);
    while let [byte, after @ ..] = rest {
        if bits - shift <= 7 && byte >> (bits - shift) != 0 {
            return Err(Flaw::TooWide(what, bits));
        }
        (value, shift, rest) = (value | u64::from(byte & 0x7f) << shift, shift + 7, after);
        if *byte < 0x80 {
            return Ok((value, rest));
        }
    }
    Err(Flaw::Truncated(what))
}

/// What follows a varint that is too short to hold more than `BITS` bits, found without a branch on
/// its length. `None` leaves the question to [`varint`].
#[inline(always)]
pub(super) fn after_short_varint<const BITS: u32>(input: &[u8]) -> Option<&[u8]> {
    let len = (!u64::from_le_bytes(*input.first_chunk()?) & CONTINUATION_BITS).trailing_zeros() / 8 + 1;
    if len <= (BITS / 7).min(8) { Some(&input[len as usize..]) } else { None }
}

/// Whether the first `len` bytes are ASCII. It compiles to three masked vector loads.
#[inline(always)]
pub(super) fn starts_with_ascii(window: &[u8; WINDOW], len: usize) -> bool {
    static HIGH_BITS_THEN_ZEROS: [[u8; WINDOW]; 2] = [[0x80; WINDOW], [0; WINDOW]];
    let mask = &HIGH_BITS_THEN_ZEROS.as_flattened()[WINDOW - len..][..WINDOW];
    let mut lanes = [0u8; 16];
    for (bytes, mask) in window.as_chunks::<16>().0.iter().zip(mask.as_chunks::<16>().0) {
        for lane in 0..16 {
            lanes[lane] |= bytes[lane] & mask[lane];
        }
    }
    lanes == [0; 16]
}

#[inline(always)]
pub(super) fn is_utf8(text: &[u8]) -> bool {
    text.is_ascii() || simdutf8::basic::from_utf8(text).is_ok()
}
