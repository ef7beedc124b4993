//! Snappy as one raw block (librdkafka, franz-go) or in xerial's chunks (Java, kafka-python, sarama).

use std::io::{self, BufWriter, Write};

use super::{DAMAGED, InflateError};
use crate::wire::cursor::Cursor;

const XERIAL_MAGIC: &[u8] = b"\x82SNAPPY\0";
const XERIAL_VERSIONS: [u8; 8] = [0, 0, 0, 1, 0, 0, 0, 1];
const CHUNK_BYTES: usize = 32 << 10;

pub fn inflate(payload: &[u8], room: &mut [u8]) -> Result<usize, InflateError> {
    let Some(chunks) = payload.strip_prefix(XERIAL_MAGIC) else { return inflate_block(payload, room) };
    let mut chunks = Cursor::new(chunks);
    chunks.take(XERIAL_VERSIONS.len())?;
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

/// Writes xerial's chunks, which every consumer reads.
pub fn encoder(mut out: Vec<u8>) -> BufWriter<Chunks> {
    out.extend([XERIAL_MAGIC, &XERIAL_VERSIONS].concat());
    BufWriter::with_capacity(CHUNK_BYTES, Chunks(out))
}

pub struct Chunks(pub Vec<u8>);

impl Write for Chunks {
    fn write(&mut self, plain: &[u8]) -> io::Result<usize> {
        let chunk = &plain[..plain.len().min(CHUNK_BYTES)];
        let block = snap::raw::Encoder::new().compress_vec(chunk)?;
        self.0.extend((block.len() as u32).to_be_bytes().into_iter().chain(block));
        Ok(chunk.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::codec::tests::text;

    #[test]
    fn a_raw_block_is_read_whole_or_not_at_all() {
        let plain = text(200_000);
        let packed = snap::raw::Encoder::new().compress_vec(&plain).unwrap();
        let mut room = vec![0; plain.len()];
        assert_eq!(inflate(&packed, &mut room), Ok(plain.len()));
        assert_eq!(room, plain);
        assert_eq!(inflate(&packed, &mut room[1..]), Err(InflateError::NoRoom));
        assert_eq!(inflate(&packed.repeat(2), &mut room), Err(DAMAGED));
    }
}
