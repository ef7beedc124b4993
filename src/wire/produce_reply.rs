//! Produce replies of every version. `kafka-protocol` starts at v3, which only adds fields to the
//! older ones.

use bytes::BufMut;
use kafka_protocol::messages::ProduceResponse;

use super::cursor::{self, Cursor};
use super::frame::{self, REPLY_START_BYTES, Reply};

/// A partition's index, error code and base offset.
const PARTITION_BYTES_IN_V0: usize = 14;
const NO_APPEND_TIME: [u8; 8] = [0xff; 8];
const NO_THROTTLE: [u8; 4] = [0; 4];

pub fn decode(frame: &[u8], version: i16) -> anyhow::Result<Reply<ProduceResponse>> {
    match version {
        0 | 1 => Reply::decode(&convert(frame, version, 3)?, 3),
        _ => Reply::decode(frame, version.max(3)),
    }
}

/// `version` is the one that the reply was decoded as.
pub fn encode(reply: &Reply<ProduceResponse>, version: i16) -> anyhow::Result<Vec<u8>> {
    let frame = reply.encode()?;
    Ok(if version < 2 { convert(&frame, 3, version)? } else { frame })
}

fn convert(frame: &[u8], from: i16, to: i16) -> cursor::Result<Vec<u8>> {
    let mut cursor = Cursor::new(frame);
    let mut out = cursor.take(REPLY_START_BYTES)?.to_vec();
    let carry = |cursor: &mut Cursor, out: &mut Vec<u8>, since: i16, default: &[u8]| {
        let field = if from >= since { cursor.take(default.len())? } else { default };
        out.put_slice(if to >= since { field } else { &[] });
        Ok(())
    };
    let topics = cursor.count()?;
    out.put_i32(topics as i32);
    for _ in 0..topics {
        let start = cursor.rest();
        cursor.string()?;
        let partitions = cursor.count()?;
        out.put_slice(&start[..start.len() - cursor.rest().len()]);
        for _ in 0..partitions {
            out.put_slice(cursor.take(PARTITION_BYTES_IN_V0)?);
            carry(&mut cursor, &mut out, 2, &NO_APPEND_TIME)?;
        }
    }
    carry(&mut cursor, &mut out, 1, &NO_THROTTLE)?;
    let frame_bytes = out.len();
    frame::set_size(&mut out, frame_bytes);
    Ok(out)
}
