//! Variable-length integers, for code that is off the walkers' fast paths.

/// Takes a varint of at most ten bytes off the front.
pub fn unsigned(input: &mut &[u8]) -> Option<u64> {
    let len = input.iter().take(10).position(|byte| byte & 0x80 == 0)? + 1;
    Some(input.split_off(..len)?.iter().rfold(0, |high, byte| high << 7 | u64::from(byte & 0x7f)))
}

pub fn zigzag(input: &mut &[u8]) -> Option<i64> {
    unsigned(input).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
}
