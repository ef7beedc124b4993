//! Frames, their headers, and whole messages through `kafka-protocol`.

use anyhow::Context;
use bytes::BufMut;
use kafka_protocol::messages::{self, ApiKey, ResponseHeader};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, Request, StrBytes};

use super::cursor::{self, Cursor};

pub const SIZE_BYTES: usize = 4;
/// Size, API key, version and correlation id: enough to tell a request from garbage.
pub const REQUEST_START_BYTES: usize = 12;
/// Size and correlation id.
pub const REPLY_START_BYTES: usize = 8;

/// The fields that every version of every request starts with.
#[derive(Debug, Clone, Copy)]
pub struct RequestStart {
    pub frame_bytes: usize,
    pub key: i16,
    pub version: i16,
    pub correlation_id: i32,
}

impl RequestStart {
    pub fn read(bytes: &[u8]) -> cursor::Result<Self> {
        let mut cursor = Cursor::new(bytes);
        Ok(Self {
            frame_bytes: frame_bytes(&mut cursor, REQUEST_START_BYTES)?,
            key: cursor.i16()?,
            version: cursor.i16()?,
            correlation_id: cursor.i32()?,
        })
    }
}

/// The fields that every reply starts with.
#[derive(Debug, Clone, Copy)]
pub struct ReplyStart {
    pub frame_bytes: usize,
    pub correlation_id: i32,
}

impl ReplyStart {
    pub fn read(bytes: &[u8]) -> cursor::Result<Self> {
        let mut cursor = Cursor::new(bytes);
        Ok(Self { frame_bytes: frame_bytes(&mut cursor, REPLY_START_BYTES)?, correlation_id: cursor.i32()? })
    }
}

/// The length of the frame that `bytes` start with.
pub fn len(bytes: &[u8]) -> cursor::Result<usize> {
    frame_bytes(&mut Cursor::new(bytes), SIZE_BYTES)
}

fn frame_bytes(cursor: &mut Cursor, least: usize) -> cursor::Result<usize> {
    let bytes = usize::try_from(cursor.i32()?).map_or(0, |size| size + SIZE_BYTES);
    cursor::require(bytes >= least, "its size is too small for a header")?;
    Ok(bytes)
}

/// Reads a request's header, and returns its client id and a cursor on its body.
pub(super) fn open_request(frame: &[u8], key: ApiKey, version: i16) -> cursor::Result<(&[u8], Cursor<'_>)> {
    let mut cursor = Cursor::new(frame);
    cursor.take(REQUEST_START_BYTES)?;
    // The client id is never compact, even in a flexible header.
    let client_id = cursor.string()?.unwrap_or_default();
    let mut body = cursor.flexible(key.request_header_version(version) >= 2);
    body.skip_tags()?;
    Ok((client_id, body))
}

/// Fills in the size of a frame that was started with four placeholder bytes.
pub(super) fn set_size(frame: &mut [u8], frame_bytes: usize) {
    (&mut frame[..SIZE_BYTES]).put_i32((frame_bytes - SIZE_BYTES) as i32);
}

pub fn encode_request<R: Request>(request: &R, version: i16, correlation_id: i32) -> anyhow::Result<Vec<u8>> {
    let header = messages::RequestHeader::default()
        .with_request_api_key(R::KEY)
        .with_request_api_version(version)
        .with_correlation_id(correlation_id)
        .with_client_id(Some(StrBytes::from_static_str("schemagate")));
    encode(&header, request, version)
}

fn encode<M: Encodable + HeaderVersion>(header: &impl Encodable, message: &M, version: i16) -> anyhow::Result<Vec<u8>> {
    let mut frame = vec![0; SIZE_BYTES];
    header.encode(&mut frame, M::header_version(version))?;
    message.encode(&mut frame, version)?;
    let frame_bytes = frame.len();
    set_size(&mut frame, frame_bytes);
    Ok(frame)
}

/// A decoded reply. Tagged fields that this build does not know survive a round trip.
pub struct Reply<M> {
    header: ResponseHeader,
    version: i16,
    pub body: M,
}

impl<M: Decodable + Encodable + HeaderVersion> Reply<M> {
    pub fn new(correlation_id: i32, version: i16, body: M) -> Self {
        Self { header: ResponseHeader::default().with_correlation_id(correlation_id), version, body }
    }

    pub fn decode(frame: &[u8], version: i16) -> anyhow::Result<Self> {
        let mut rest = frame.get(SIZE_BYTES..).context("the reply is empty")?;
        let header = ResponseHeader::decode(&mut rest, M::header_version(version))?;
        Ok(Self { header, version, body: M::decode(&mut rest, version)? })
    }

    pub fn encode(&self) -> anyhow::Result<Vec<u8>> {
        encode(&self.header, &self.body, self.version)
    }
}
