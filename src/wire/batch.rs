//! A record batch (magic 2): reading one in place, and writing one.

use bytes::BufMut;

use super::codec::Codec;
use super::cursor::{self, Cursor, Malformed, require};
use super::record::{self, Record, Records};

/// The base offset and the length come before what the length counts.
const LOG_OVERHEAD: usize = 12;
const CRC_AT: usize = 17;
/// The CRC covers everything from here on.
const ATTRIBUTES_AT: usize = 21;
const CODEC_BITS: i16 = 0b111;
const CONTROL_BIT: i16 = 1 << 5;

#[derive(Debug, Clone, Copy)]
pub struct Header {
    pub base_offset: i64,
    attributes: i16,
    pub last_offset_delta: i32,
    base_timestamp: i64,
    max_timestamp: i64,
    pub sequence: Sequence,
    pub count: i32,
}

/// A batch's place in its producer's stream.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Sequence {
    pub producer_id: i64,
    pub epoch: i16,
    pub base: i32,
}

impl Sequence {
    pub const NONE: Self = Self { producer_id: -1, epoch: -1, base: -1 };

    /// Only the id tells: KafkaJS sends epoch and sequence 0 without idempotence.
    pub fn is_idempotent(self) -> bool {
        self.producer_id >= 0
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Batch<'a> {
    pub header: Header,
    pub codec: Codec,
    /// The records, compressed with `codec`.
    pub payload: &'a [u8],
    crc: u32,
    checksummed: &'a [u8],
}

impl<'a> Batch<'a> {
    /// Reads the header of the first batch in `bytes`, and returns what follows that batch too.
    pub fn split(bytes: &'a [u8]) -> Result<(Self, &'a [u8]), Malformed> {
        let mut outer = Cursor::new(bytes);
        let base_offset = outer.i64()?;
        let length = usize::try_from(outer.i32()?).map_err(|_| Malformed::Invalid("its length is negative"))?;
        let mut inner = Cursor::new(outer.take(length)?);
        let _leader_epoch = inner.i32()?;
        require(inner.u8()? == 2, "its magic is not 2")?;
        let crc = u32::from_be_bytes(inner.fixed()?);
        let checksummed = inner.rest();
        let header = Header {
            base_offset,
            attributes: inner.i16()?,
            last_offset_delta: inner.i32()?,
            base_timestamp: inner.i64()?,
            max_timestamp: inner.i64()?,
            sequence: Sequence { producer_id: inner.i64()?, epoch: inner.i16()?, base: inner.i32()? },
            count: inner.i32()?,
        };
        let codec = Codec::from_repr((header.attributes & CODEC_BITS) as u8)
            .ok_or(Malformed::Invalid("its codec is unknown"))?;
        Ok((Self { header, codec, payload: inner.rest(), crc, checksummed }, outer.rest()))
    }

    /// Reads the one batch that a producer may send for a partition.
    pub fn only(bytes: &'a [u8]) -> Result<Self, Malformed> {
        let (batch, rest) = Self::split(bytes)?;
        require(rest.is_empty(), "bytes follow the first batch")?;
        Ok(batch)
    }

    pub fn crc_matches(&self) -> bool {
        crc_fast::crc32_iscsi(self.checksummed) == self.crc
    }

    pub fn is_control(&self) -> bool {
        self.header.attributes & CONTROL_BIT != 0
    }

    /// Refuses a header that only a broker may write, or that consumers would read differently.
    pub fn check_produced(&self) -> cursor::Result<()> {
        let Header { base_offset, last_offset_delta, sequence, count, .. } = self.header;
        require(base_offset == 0, "its base offset is not 0")?;
        require(!self.is_control(), "it is a control batch")?;
        require(count >= 1, "its record count is below 1")?;
        require(last_offset_delta == count - 1, "its record count and offset range disagree")?;
        require(!sequence.is_idempotent() || sequence.base >= 0, "it has a producer id and a negative sequence")
    }

    /// `plain` is the payload after decompression.
    pub fn records<'b>(&self, plain: &'b [u8]) -> Records<'b> {
        Records::new(plain, self.header.count)
    }

    /// This batch with only `kept` in it, renumbered. Timestamps and codec stay.
    pub fn with_only<'b>(&self, kept: impl IntoIterator<Item = Record<'b>>) -> Vec<u8> {
        let (mut plain, mut count) = (Vec::new(), 0);
        let mut latest = i64::MIN;
        for record in kept {
            record.write_renumbered(&mut plain, count);
            latest = latest.max(self.header.base_timestamp.wrapping_add(record.timestamp_delta));
            count += 1;
        }
        assemble(
            Header { count, last_offset_delta: count - 1, max_timestamp: latest, ..self.header },
            &self.codec.compress(plain),
        )
    }
}

/// Writes a batch of new records.
pub struct BatchBuilder {
    timestamp_ms: i64,
    plain: Vec<u8>,
    count: i32,
}

impl BatchBuilder {
    pub fn new(timestamp_ms: i64) -> Self {
        Self { timestamp_ms, plain: Vec::new(), count: 0 }
    }

    pub fn push(&mut self, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[record::Header]) -> &mut Self {
        record::write(&mut self.plain, self.count, key, value, headers);
        self.count += 1;
        self
    }

    pub fn build(&mut self, codec: Codec, sequence: Sequence) -> Vec<u8> {
        let count = std::mem::take(&mut self.count);
        let header = Header {
            base_offset: 0,
            attributes: codec as i16,
            last_offset_delta: count - 1,
            base_timestamp: self.timestamp_ms,
            max_timestamp: self.timestamp_ms,
            sequence,
            count,
        };
        assemble(header, &codec.compress(std::mem::take(&mut self.plain)))
    }
}

fn assemble(header: Header, payload: &[u8]) -> Vec<u8> {
    const HEADER_BYTES: usize = 61;
    let mut out = Vec::with_capacity(HEADER_BYTES + payload.len());
    out.put_i64(header.base_offset);
    out.put_i32((HEADER_BYTES - LOG_OVERHEAD + payload.len()) as i32);
    out.put_i32(-1); // The leader epoch is the broker's to set.
    out.put_u8(2);
    out.put_u32(0);
    out.put_i16(header.attributes);
    out.put_i32(header.last_offset_delta);
    out.put_i64(header.base_timestamp);
    out.put_i64(header.max_timestamp);
    out.put_i64(header.sequence.producer_id);
    out.put_i16(header.sequence.epoch);
    out.put_i32(header.sequence.base);
    out.put_i32(header.count);
    out.put_slice(payload);
    let crc = crc_fast::crc32_iscsi(&out[ATTRIBUTES_AT..]);
    (&mut out[CRC_AT..]).put_u32(crc);
    out
}
