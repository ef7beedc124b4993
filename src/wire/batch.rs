//! A record batch (magic 2): reading one in place, and writing one.

use bytes::BufMut;

use super::codec::{Codec, InflateError, Inflater};
use super::cursor::{Cursor, Malformed, require};
use super::record::{self, Record, RecordSet, Records};

/// The base offset and the length come before what the length counts.
const LOG_OVERHEAD: usize = 12;
pub const HEADER_BYTES: usize = 61;
const CRC_AT: usize = 17;
/// The CRC covers everything from here on.
const ATTRIBUTES_AT: usize = 21;
const CODEC_BITS: i16 = 0b111;
const APPEND_TIME_BIT: i16 = 1 << 3;
const TRANSACTIONAL_BIT: u8 = 1 << 4;
const CONTROL_BIT: i16 = 1 << 5;
const MAGIC_AT: usize = 16;

/// Two transactional batches of no records, which a broker refuses just as it does zero bytes. But
/// first it checks the right to the transaction, as it would have for the real batch; otherwise a
/// client without that right could tell from the error whether its records were good.
pub static VOID_TRANSACTIONAL: [[u8; HEADER_BYTES]; 2] = {
    let mut header = [0; HEADER_BYTES];
    header[LOG_OVERHEAD - 1] = (HEADER_BYTES - LOG_OVERHEAD) as u8;
    header[MAGIC_AT] = 2;
    header[ATTRIBUTES_AT + 1] = TRANSACTIONAL_BIT;
    [header; 2]
};

pub fn claims_transaction(batch: &[u8]) -> bool {
    batch.get(MAGIC_AT) == Some(&2) && batch.get(ATTRIBUTES_AT + 1).is_some_and(|low| low & TRANSACTIONAL_BIT != 0)
}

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

    pub fn is_transactional(&self) -> bool {
        self.header.attributes & i16::from(TRANSACTIONAL_BIT) != 0
    }

    /// The offset after its last record, in a topic.
    pub fn end_offset(&self) -> i64 {
        self.header.base_offset + i64::from(self.header.last_offset_delta) + 1
    }

    pub fn timestamp_of(&self, record: &Record) -> i64 {
        let Header { attributes, base_timestamp, max_timestamp, .. } = self.header;
        if attributes & APPEND_TIME_BIT != 0 {
            max_timestamp
        } else {
            base_timestamp.wrapping_add(record.timestamp_delta)
        }
    }

    /// The same batch at another place in its stream.
    pub fn at(self, sequence: Sequence) -> Self {
        Self { header: Header { sequence, ..self.header }, ..self }
    }

    /// The bytes that go before the payload. Its old CRC must have been checked, or the new one would
    /// bless damaged bytes.
    pub fn header_bytes(&self) -> Vec<u8> {
        let mut header = vec![0; HEADER_BYTES];
        write_header(&mut header, self.header, self.payload);
        header
    }

    /// `plain` is the payload after decompression.
    pub fn records<'b>(&self, plain: &'b [u8]) -> Records<'b> {
        Records::new(plain, self.header.count)
    }
}

impl<'a> RecordSet for Batch<'a> {
    fn claimed_count(&self) -> i32 {
        self.header.count
    }

    fn is_compressed(&self) -> bool {
        self.codec != Codec::None
    }

    /// Refuses a header that only a broker may write, or that consumers would read differently.
    fn verify(&self) -> Result<(), Malformed> {
        if !self.crc_matches() {
            return Err(Malformed::WrongCrc);
        }
        let Header { base_offset, last_offset_delta, sequence, count, .. } = self.header;
        require(base_offset == 0, "its base offset is not 0")?;
        require(!self.is_control(), "it is a control batch")?;
        require(count >= 1, "its record count is below 1")?;
        require(last_offset_delta == count - 1, "its record count and offset range disagree")?;
        require(!sequence.is_idempotent() || sequence.base >= 0, "it has a producer id and a negative sequence")
    }

    fn inflate<'b>(&'b self, inflater: &'b mut Inflater) -> Result<&'b [u8], InflateError> {
        inflater.inflate(self.codec, self.payload)
    }

    fn reader<'b>(&self, plain: &'b [u8]) -> impl FnMut() -> Result<Option<Record<'b>>, Malformed> + use<'a, 'b> {
        let (mut records, mut next_delta) = (self.records(plain), 0);
        #[inline(always)]
        move || {
            let Some(record) = records.read()? else { return Ok(None) };
            require(record.offset_delta == next_delta, "its offset deltas do not count up from 0")?;
            next_delta += 1;
            Ok(Some(record))
        }
    }

    fn with_only<'b>(&self, kept: impl Iterator<Item = Record<'b>>) -> Vec<u8> {
        let (mut count, mut latest) = (0, i64::MIN);
        let batch = self.codec.compress_from(vec![0; HEADER_BYTES], |write| {
            for Record { timestamp_delta, content, .. } in kept {
                write(&record::preamble(timestamp_delta, count, content));
                write(content);
                latest = latest.max(self.header.base_timestamp.wrapping_add(timestamp_delta));
                count += 1;
            }
        });
        seal(batch, Header { count, last_offset_delta: count - 1, max_timestamp: latest, ..self.header })
    }
}

/// Writes a batch of new records.
pub struct BatchBuilder {
    timestamp_ms: i64,
    latest_ms: i64,
    plain: Vec<u8>,
    count: i32,
}

impl BatchBuilder {
    /// Records get this timestamp unless they bring their own.
    pub fn new(timestamp_ms: i64) -> Self {
        Self { timestamp_ms, latest_ms: i64::MIN, plain: Vec::new(), count: 0 }
    }

    pub fn push(&mut self, key: Option<&[u8]>, value: Option<&[u8]>, headers: &[record::Header]) -> &mut Self {
        self.push_content(self.timestamp_ms, &record::content(key, value, headers))
    }

    pub fn push_content(&mut self, timestamp_ms: i64, content: &[u8]) -> &mut Self {
        self.plain.extend(record::preamble(timestamp_ms.wrapping_sub(self.timestamp_ms), self.count, content));
        self.plain.extend_from_slice(content);
        (self.count, self.latest_ms) = (self.count + 1, self.latest_ms.max(timestamp_ms));
        self
    }

    pub fn build(&self, codec: Codec, sequence: Sequence) -> Vec<u8> {
        let header = Header {
            base_offset: 0,
            attributes: codec as i16,
            last_offset_delta: self.count - 1,
            base_timestamp: self.timestamp_ms,
            max_timestamp: self.latest_ms,
            sequence,
            count: self.count,
        };
        seal(codec.compress_from(vec![0; HEADER_BYTES], |write| write(&self.plain)), header)
    }
}

/// Fills in the header of a batch whose payload is in place.
fn seal(mut batch: Vec<u8>, header: Header) -> Vec<u8> {
    let (head, payload) = batch.split_at_mut(HEADER_BYTES);
    write_header(head, header, payload);
    batch
}

fn write_header(head: &mut [u8], header: Header, payload: &[u8]) {
    let mut out = &mut *head;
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
    let mut crc = crc_fast::Digest::new(crc_fast::CrcAlgorithm::Crc32Iscsi);
    crc.update(&head[ATTRIBUTES_AT..]);
    crc.update(payload);
    (&mut head[CRC_AT..]).put_u32(crc.finalize() as u32);
}
