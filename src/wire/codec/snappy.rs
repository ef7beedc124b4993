//! Snappy as one raw block (librdkafka, franz-go) or in xerial's chunks (Java, kafka-python, sarama).

use super::{DAMAGED, InflateError};
use crate::wire::cursor::Cursor;

const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";

pub fn inflate(payload: &[u8], room: &mut [u8]) -> Result<usize, InflateError> {
    let Some(chunks) = payload.strip_prefix(XERIAL_MAGIC) else { return inflate_block(payload, room) };
    let mut chunks = Cursor::new(chunks);
    let _versions = chunks.take(8)?;
    let mut filled = 0;
    while !chunks.rest().is_empty() {
        filled += inflate_block(chunks.bytes()?.ok_or(DAMAGED)?, &mut room[filled..])?;
    }
    Ok(filled)
}

fn inflate_block(block: &[u8], room: &mut [u8]) -> Result<usize, InflateError> {
    snap::raw::Decoder::new().decompress(block, room).map_err(|error| match error {
        snap::Error::BufferTooSmall { .. } => InflateError::NoRoom,
        _ => DAMAGED,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::codec::{Codec, tests::text};

    #[test]
    fn xerial_chunks_are_joined() {
        let plain = text(200_000);
        let mut packed = [XERIAL_MAGIC, &[0, 0, 0, 1, 0, 0, 0, 1]].concat();
        for chunk in plain.chunks(32 * 1024) {
            let block = Codec::Snappy.compress(chunk.to_vec());
            packed.extend((block.len() as u32).to_be_bytes().into_iter().chain(block));
        }
        let mut room = vec![0; plain.len()];
        assert_eq!(inflate(&packed, &mut room), Ok(plain.len()));
        assert_eq!(room, plain);
        assert!(inflate(&packed.repeat(2), &mut vec![0; 2 * plain.len()]).is_err());
    }
}
