//! The records inside a batch, after decompression.

use super::codec::{InflateError, Inflater};
use super::cursor::{self, Cursor, Malformed, nullable, put_signed, require};

/// What a producer sends for one partition: a batch, or a message set.
pub trait RecordSet {
    /// How many records it says it has.
    fn claimed_count(&self) -> i32;

    fn is_compressed(&self) -> bool;

    /// Checks all that can be checked before it is decompressed.
    fn verify(&self) -> Result<(), Malformed>;

    /// The bytes that hold its records.
    fn inflate<'b>(&'b self, inflater: &'b mut Inflater) -> Result<&'b [u8], InflateError>;

    /// Gives each record of those bytes in turn, and then `None`.
    fn reader<'b>(&self, plain: &'b [u8]) -> impl FnMut() -> Result<Option<Record<'b>>, Malformed> + use<'b, Self>;

    /// The same set with only some of its records. Timestamps and codec stay.
    fn with_only<'b>(&self, kept: impl Iterator<Item = Record<'b>>) -> Vec<u8>;
}

/// A header's key and value.
pub type Header<'a> = (&'a [u8], Option<&'a [u8]>);

/// A key or a value, with the bytes of the batch that follow it.
#[derive(Debug, Clone, Copy)]
pub struct Field<'a> {
    pub onwards: &'a [u8],
    pub len: usize,
}

impl<'a> Field<'a> {
    pub fn bytes(self) -> &'a [u8] {
        &self.onwards[..self.len]
    }
}

#[derive(Debug, Clone, Copy)]
pub struct Record<'a> {
    /// In a message set, the timestamp itself.
    pub timestamp_delta: i64,
    pub offset_delta: i32,
    pub key: Option<Field<'a>>,
    pub value: Option<Field<'a>>,
    pub(super) header_bytes: &'a [u8],
    /// What is copied to keep it: key, value and headers as they were written, or a whole message.
    pub(super) content: &'a [u8],
}

impl<'a> Record<'a> {
    /// A record by itself, from its [`content`].
    pub fn of(content: &'a [u8]) -> Result<Self, Malformed> {
        read_content(&mut Cursor::new(content))
    }

    pub fn content(&self) -> &'a [u8] {
        self.content
    }

    #[inline]
    pub fn has_headers(&self) -> bool {
        !self.header_bytes.is_empty()
    }

    /// Every header, in order and with repeats.
    pub fn headers(&self) -> impl Iterator<Item = Header<'a>> {
        let mut cursor = Cursor::new(self.header_bytes);
        // They were all read once already, so the only failure is their end.
        std::iter::from_fn(move || read_header(&mut cursor).ok())
    }
}

/// Reads records in place. It holds the batch to its count and each record to its length, because
/// some consumers trust those and others walk the fields.
pub struct Records<'a> {
    cursor: Cursor<'a>,
    left: i32,
}

impl<'a> Records<'a> {
    pub(super) fn new(plain: &'a [u8], count: i32) -> Self {
        Self { cursor: Cursor::new(plain), left: count }
    }

    /// The next record, or `None` after the last.
    #[inline(always)]
    pub fn read(&mut self) -> Result<Option<Record<'a>>, Malformed> {
        let cursor = &mut self.cursor;
        if self.left <= 0 {
            return require(cursor.rest().is_empty(), "it holds more records than it counts").map(|()| None);
        }
        self.left -= 1;
        let length = cursor.varint()?;
        let start = cursor.rest();
        let _attributes = cursor.u8()?;
        let timestamp_delta = cursor.varlong()?;
        let offset_delta = cursor.varint()?;
        let record = Record { timestamp_delta, offset_delta, ..read_content(cursor)? };
        require(
            usize::try_from(length) == Ok(start.len() - cursor.rest().len()),
            "a record's length disagrees with its fields",
        )?;
        Ok(Some(record))
    }
}

#[inline(always)]
fn read_content<'a>(cursor: &mut Cursor<'a>) -> cursor::Result<Record<'a>> {
    let content = cursor.rest();
    let key = read_field(cursor)?;
    let value = read_field(cursor)?;
    let headers = cursor.varint()?;
    require(headers >= 0, "a header count is negative")?;
    let header_bytes = cursor.rest();
    for _ in 0..headers {
        read_header(cursor)?;
    }
    let read_since = |from: &'a [u8]| &from[..from.len() - cursor.rest().len()];
    Ok(Record {
        timestamp_delta: 0,
        offset_delta: 0,
        key,
        value,
        header_bytes: read_since(header_bytes),
        content: read_since(content),
    })
}

#[inline(always)]
fn read_field<'a>(cursor: &mut Cursor<'a>) -> cursor::Result<Option<Field<'a>>> {
    let Some(len) = nullable(cursor.varint()?)? else { return Ok(None) };
    let onwards = cursor.rest();
    cursor.take(len)?;
    Ok(Some(Field { onwards, len }))
}

#[inline]
fn read_header<'a>(cursor: &mut Cursor<'a>) -> cursor::Result<Header<'a>> {
    let key = read_field(cursor)?.ok_or(Malformed::Invalid("a header key is null"))?;
    Ok((key.bytes(), read_field(cursor)?.map(Field::bytes)))
}

/// A record's key, value and headers as a batch holds them.
pub fn content(key: Option<&[u8]>, value: Option<&[u8]>, headers: &[Header]) -> Vec<u8> {
    fn put_field(out: &mut Vec<u8>, field: Option<&[u8]>) {
        put_signed(out, field.map_or(-1, |bytes| bytes.len() as i64));
        out.extend_from_slice(field.unwrap_or_default());
    }
    let mut content = Vec::new();
    put_field(&mut content, key);
    put_field(&mut content, value);
    put_signed(&mut content, headers.len() as i64);
    for &(key, value) in headers {
        put_field(&mut content, Some(key));
        put_field(&mut content, value);
    }
    content
}

/// What comes before a record's content.
pub(super) fn preamble(timestamp_delta: i64, offset_delta: i32, content: &[u8]) -> Vec<u8> {
    let mut fields = vec![0]; // Record attributes are unused.
    put_signed(&mut fields, timestamp_delta);
    put_signed(&mut fields, offset_delta.into());
    let mut preamble = Vec::new();
    put_signed(&mut preamble, (fields.len() + content.len()) as i64);
    preamble.extend(fields);
    preamble
}
