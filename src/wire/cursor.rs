//! Checked reading and plain writing of Kafka's primitive types.

use bytes::BufMut;

/// Why bytes from a peer could not be read.
#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum Malformed {
    #[error("it ends too early")]
    Truncated,
    #[error("its CRC is wrong")]
    WrongCrc,
    #[error("{0}")]
    Invalid(&'static str),
}

pub type Result<T> = std::result::Result<T, Malformed>;

/// Fails with `complaint` unless `holds`.
#[inline]
pub fn require(holds: bool, complaint: &'static str) -> Result<()> {
    if holds { Ok(()) } else { Err(Malformed::Invalid(complaint)) }
}

#[derive(Clone)]
pub struct Cursor<'a> {
    rest: &'a [u8],
    /// Flexible versions write lengths as varints and end each structure with tagged fields.
    flexible: bool,
}

impl<'a> Cursor<'a> {
    #[inline]
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, flexible: false }
    }

    pub fn flexible(self, flexible: bool) -> Self {
        Self { flexible, ..self }
    }

    #[inline]
    pub fn rest(&self) -> &'a [u8] {
        self.rest
    }

    #[inline]
    pub fn take(&mut self, len: usize) -> Result<&'a [u8]> {
        let (taken, rest) = self.rest.split_at_checked(len).ok_or(Malformed::Truncated)?;
        self.rest = rest;
        Ok(taken)
    }

    #[inline]
    pub fn fixed<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (taken, rest) = self.rest.split_first_chunk().ok_or(Malformed::Truncated)?;
        self.rest = rest;
        Ok(*taken)
    }

    #[inline]
    pub fn u8(&mut self) -> Result<u8> {
        self.fixed().map(u8::from_be_bytes)
    }

    pub fn i16(&mut self) -> Result<i16> {
        self.fixed().map(i16::from_be_bytes)
    }

    pub fn i32(&mut self) -> Result<i32> {
        self.fixed().map(i32::from_be_bytes)
    }

    pub fn i64(&mut self) -> Result<i64> {
        self.fixed().map(i64::from_be_bytes)
    }

    /// An unsigned varint of at most `BITS` bits. Brokers drop excess bits and other readers keep
    /// them, so they are refused.
    #[inline(always)]
    fn unsigned<const BITS: u32>(&mut self) -> Result<u64> {
        let (value, rest) = match self.rest {
            [low @ ..0x80, rest @ ..] => (u64::from(*low), rest),
            [low, high @ ..0x80, rest @ ..] => (u64::from(low & 0x7f) | u64::from(*high) << 7, rest),
            long => long_varint(long, BITS)?,
        };
        self.rest = rest;
        Ok(value)
    }

    #[inline(always)]
    pub fn varint(&mut self) -> Result<i32> {
        self.unsigned::<32>().map(|zigzag| unzigzag(zigzag) as i32)
    }

    #[inline(always)]
    pub fn varlong(&mut self) -> Result<i64> {
        self.unsigned::<64>().map(unzigzag)
    }

    /// The length of an array or of a byte string. `None` is null.
    pub fn length(&mut self) -> Result<Option<usize>> {
        if self.flexible { Ok((self.unsigned::<32>()? as usize).checked_sub(1)) } else { nullable(self.i32()?) }
    }

    /// The number of items in an array that cannot be null.
    pub fn count(&mut self) -> Result<usize> {
        self.length()?.ok_or(Malformed::Invalid("an array is null"))
    }

    pub fn bytes(&mut self) -> Result<Option<&'a [u8]>> {
        self.length()?.map(|len| self.take(len)).transpose()
    }

    pub fn string(&mut self) -> Result<Option<&'a [u8]>> {
        let len = if self.flexible { self.length()? } else { nullable(self.i16()?.into())? };
        len.map(|len| self.take(len)).transpose()
    }

    pub fn skip_tags(&mut self) -> Result<()> {
        if self.flexible {
            for _ in 0..self.unsigned::<32>()? {
                self.unsigned::<32>()?;
                let size = self.unsigned::<32>()?;
                self.take(size as usize)?;
            }
        }
        Ok(())
    }
}

/// Reads a signed length, where -1 is null.
#[inline(always)]
pub fn nullable(length: i32) -> Result<Option<usize>> {
    require(length >= -1, "a length is below -1")?;
    Ok(usize::try_from(length).ok())
}

#[inline(never)]
fn long_varint(bytes: &[u8], bits: u32) -> Result<(u64, &[u8])> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().enumerate() {
        let shift = 7 * index as u32;
        require(bits - shift > 7 || byte >> (bits - shift) == 0, "a varint is too long for its type")?;
        value |= u64::from(byte & 0x7f) << shift;
        if byte < 0x80 {
            return Ok((value, &bytes[index + 1..]));
        }
    }
    Err(Malformed::Truncated)
}

#[inline(always)]
fn unzigzag(value: u64) -> i64 {
    (value >> 1) as i64 ^ -((value & 1) as i64)
}

pub fn put_unsigned(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

pub fn put_signed(out: &mut Vec<u8>, value: i64) {
    put_unsigned(out, ((value << 1) ^ (value >> 63)) as u64);
}

/// Writes the length of an array or of a byte string.
pub fn put_length(out: &mut Vec<u8>, length: usize, flexible: bool) {
    if flexible { put_unsigned(out, length as u64 + 1) } else { out.put_i32(length as i32) }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn varints_read_back_at_every_width() {
        for value in (0..63).flat_map(|bit| [1i64 << bit, -(1 << bit), (1 << bit) - 1]).chain([i64::MIN, i64::MAX]) {
            let mut bytes = Vec::new();
            put_signed(&mut bytes, value);
            assert_eq!(Cursor::new(&bytes).varlong(), Ok(value));
            assert_eq!(Cursor::new(&bytes).varint().ok(), i32::try_from(value).ok());
        }
    }

    #[test]
    fn varints_with_excess_bits_are_refused() {
        assert!(Cursor::new(&[0x80, 0x80, 0x80, 0x80, 0x10]).varint().is_err());
        assert!(Cursor::new(&[0x80, 0x80, 0x80, 0x80, 0x80, 0x00]).varint().is_err());
        assert!(Cursor::new(&[0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0xff, 0x02]).varlong().is_err());
    }
}
