//! Finds where a run of plain characters in a string ends.

use wide::u8x16;

/// A bit for each byte of a text, set for quotes, backslashes, control characters and all that is past
/// the end. Marking the whole text first is faster than scanning each string, because the processor need
/// not wait for one scan to know where the next starts.
#[derive(Default)]
pub struct Stops(Vec<[u8; 2]>);

impl Stops {
    pub fn mark(&mut self, text: &str) {
        let (chunks, rest) = text.as_bytes().as_chunks();
        let mut last = [0; 16];
        last[..rest.len()].copy_from_slice(rest);
        self.0.clear();
        self.0.extend(chunks.iter().map(stops_in));
        // Room for a whole word to be loaded at the very end.
        self.0.extend([stops_in(&last), [0xff; 2], [0xff; 2], [0xff; 2], [0xff; 2]]);
    }

    /// `at` and the result are at most the text's length.
    #[inline(always)]
    pub fn next_from(&self, mut at: usize) -> usize {
        while let Some(word) = self.0.as_flattened().get(at / 8..at / 8 + 8).and_then(<[u8]>::as_array) {
            match u64::from_le_bytes(*word) >> (at % 8) {
                0 => at += 64 - at % 8,
                stops => return at + stops.trailing_zeros() as usize,
            }
        }
        unreachable!("the end of the text is marked")
    }

    pub fn capacity_bytes(&self) -> usize {
        self.0.capacity() * 2
    }
}

#[inline(always)]
fn stops_in(chunk: &[u8; 16]) -> [u8; 2] {
    let (bytes, each) = (u8x16::from_array(*chunk), u8x16::splat);
    let stops = bytes.simd_eq(each(b'"')) | bytes.simd_eq(each(b'\\')) | bytes.simd_le(each(0x1f));
    (stops.to_bitmask() as u16).to_le_bytes()
}
