//! Message sets of magic 0 and 1, which clients send in Produce v0 to v2.
//!
//! A set is a row of plain messages, or one wrapper whose value is such a row, compressed.

use bytes::BufMut;

use super::codec::{Codec, InflateError, Inflater};
use super::cursor::{self, Cursor, Malformed, require};
use super::record::{Field, Record, RecordSet};

const MAGIC_AT: usize = 16;
const CODEC_BITS: u8 = 0b111;

pub struct MessageSet<'a> {
    bytes: &'a [u8],
    first: Message<'a>,
}

struct Message<'a> {
    magic: u8,
    codec: Codec,
    timestamp: i64,
    record: Record<'a>,
}

impl<'a> MessageSet<'a> {
    /// Whether `bytes` start like a message set. The magic is at the same place in every format.
    pub fn is_one(bytes: &[u8]) -> bool {
        matches!(bytes.get(MAGIC_AT), Some(0 | 1))
    }

    pub fn open(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let mut cursor = Cursor::new(bytes);
        let first = read_message(&mut cursor)?;
        require(first.codec == Codec::None || cursor.rest().is_empty(), "bytes follow a compressed message")?;
        Ok(Self { bytes, first })
    }
}

impl<'a> RecordSet for MessageSet<'a> {
    fn claimed_count(&self) -> i32 {
        1
    }

    fn is_compressed(&self) -> bool {
        self.first.codec != Codec::None
    }

    /// Each message has a CRC of its own, which reading it checks.
    fn verify(&self) -> Result<(), Malformed> {
        Ok(())
    }

    fn inflate<'b>(&'b self, inflater: &'b mut Inflater) -> Result<&'b [u8], InflateError> {
        let wrapped = self.first.record.value.map_or(&[][..], Field::bytes);
        let plain = match (self.first.codec, self.first.magic) {
            (Codec::None, _) => self.bytes,
            (Codec::Lz4, 0) => inflater.inflate_magic_0_lz4(wrapped)?,
            (codec, _) => inflater.inflate(codec, wrapped)?,
        };
        require(!plain.is_empty(), "a compressed message is empty")?;
        Ok(plain)
    }

    fn reader<'b>(&self, plain: &'b [u8]) -> impl FnMut() -> Result<Option<Record<'b>>, Malformed> + use<'a, 'b> {
        let (mut cursor, magic) = (Cursor::new(plain), self.first.magic);
        move || {
            if cursor.rest().is_empty() {
                return Ok(None);
            }
            let message = read_message(&mut cursor)?;
            require(message.magic == magic, "its messages differ in magic")?;
            require(message.codec == Codec::None, "a compressed message is not alone in it")?;
            Ok(Some(message.record))
        }
    }

    /// The broker numbers the messages afresh, so they are kept as they are.
    fn with_only<'b>(&self, kept: impl Iterator<Item = Record<'b>>) -> Vec<u8> {
        let Message { magic, codec, timestamp, .. } = self.first;
        let value = codec.compress_from(Vec::new(), |write| kept.for_each(|record| write(record.content)));
        if codec == Codec::None { value } else { write_message(magic, codec, timestamp, None, Some(&value)) }
    }
}

fn read_message<'a>(set: &mut Cursor<'a>) -> cursor::Result<Message<'a>> {
    let start = set.rest();
    let _offset = set.i64()?;
    let mut message = Cursor::new(set.bytes()?.ok_or(Malformed::Invalid("a message's size is negative"))?);
    let crc = u32::from_be_bytes(message.fixed()?);
    let checksummed = message.rest();
    let [magic, attributes] = message.fixed()?;
    require(magic <= 1, "its messages differ in magic")?;
    if crc_fast::crc32_iso_hdlc(checksummed) != crc {
        return Err(Malformed::WrongCrc);
    }
    let codec = Codec::from_repr(attributes & CODEC_BITS).filter(|&codec| codec != Codec::Zstd);
    let codec = codec.ok_or(Malformed::Invalid("its codec is unknown"))?;
    let timestamp = if magic == 1 { message.i64()? } else { -1 };
    let mut field = || message.bytes().map(|bytes| bytes.map(|onwards| Field { onwards, len: onwards.len() }));
    let (key, value) = (field()?, field()?);
    require(message.rest().is_empty(), "a message's size disagrees with its fields")?;
    let content = &start[..start.len() - set.rest().len()];
    let record = Record { timestamp_delta: timestamp, offset_delta: 0, key, value, header_bytes: &[], content };
    Ok(Message { magic, codec, timestamp, record })
}

pub fn write_message(magic: u8, codec: Codec, timestamp: i64, key: Option<&[u8]>, value: Option<&[u8]>) -> Vec<u8> {
    let mut out = vec![0; MAGIC_AT];
    out.put_slice(&[magic, codec as u8]);
    if magic == 1 {
        out.put_i64(timestamp);
    }
    for field in [key, value] {
        out.put_i32(field.map_or(-1, |bytes| bytes.len() as i32));
        out.put_slice(field.unwrap_or_default());
    }
    let (size, crc) = (out.len() - 12, crc_fast::crc32_iso_hdlc(&out[MAGIC_AT..]));
    let mut after_offset = &mut out[8..];
    after_offset.put_i32(size as i32);
    after_offset.put_u32(crc);
    out
}
