//! Takes varints off the front of a slice, for code that needs no flaw when there is none.

use super::scan;

pub fn unsigned(input: &mut &[u8]) -> Option<u64> {
    let (value, rest) = scan::varint(input, 64, "a varint").ok()?;
    *input = rest;
    Some(value)
}

pub fn zigzag(input: &mut &[u8]) -> Option<i64> {
    unsigned(input).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}
