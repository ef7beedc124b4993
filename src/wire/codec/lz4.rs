//! One LZ4 frame of independent blocks, which is all that a broker reads.
//!
//! The frame is walked here because `lz4_flex`'s frame reader allocates by the declared block size,
//! copies every byte again and takes a missing end mark for the end.

use lz4_flex::block::DecompressError;
use lz4_flex::frame::{BlockMode, BlockSize, FrameEncoder, FrameInfo};
use twox_hash::XxHash32;

use super::{DAMAGED, InflateError};
use crate::wire::cursor::{Cursor, require};

const MAGIC: [u8; 4] = [0x04, 0x22, 0x4d, 0x18];
const VERSION_1: u8 = 1 << 6;
const INDEPENDENT_BLOCKS: u8 = 1 << 5;
const BLOCK_CHECKSUMS: u8 = 1 << 4;
const CONTENT_SIZE: u8 = 1 << 3;
const CONTENT_CHECKSUM: u8 = 1 << 2;
const STORED_BLOCK: u32 = 1 << 31;

pub fn inflate(payload: &[u8], room: &mut [u8], checks_header: bool) -> Result<usize, InflateError> {
    let descriptor = payload.strip_prefix(&MAGIC).ok_or(DAMAGED)?;
    let mut frame = Cursor::new(descriptor);
    let [flags, block_code] = frame.fixed()?;
    let required = flags & !(BLOCK_CHECKSUMS | CONTENT_SIZE | CONTENT_CHECKSUM);
    require(required == VERSION_1 | INDEPENDENT_BLOCKS, "its lz4 frame has linked blocks or unknown flags")?;
    let block_bytes_max = match block_code {
        0x40 | 0x50 | 0x60 | 0x70 => 1usize << (8 + 2 * (block_code >> 4)),
        _ => return Err(DAMAGED),
    };
    let content_size = (flags & CONTENT_SIZE != 0).then(|| frame.fixed().map(u64::from_le_bytes)).transpose()?;
    let descriptor = &descriptor[..descriptor.len() - frame.rest().len()];
    require(
        frame.u8()? == (XxHash32::oneshot(0, descriptor) >> 8) as u8 || !checks_header,
        "its lz4 header checksum is wrong",
    )?;

    let mut filled = 0;
    while let size @ 1.. = u32::from_le_bytes(frame.fixed()?) {
        let block = frame.take((size & !STORED_BLOCK) as usize)?;
        if flags & BLOCK_CHECKSUMS != 0 {
            verify_checksum(&mut frame, block)?;
        }
        let written = inflate_block(block, size & STORED_BLOCK != 0, &mut room[filled..])?;
        // Java reads an empty block as the end of the frame.
        require(written > 0 && written.max(block.len()) <= block_bytes_max, "an lz4 block is empty or too large")?;
        filled += written;
    }
    if flags & CONTENT_CHECKSUM != 0 {
        verify_checksum(&mut frame, &room[..filled])?;
    }
    // liblz4 takes a size of 0 to mean "unknown".
    require(content_size.is_none_or(|size| size == 0 || size == filled as u64), "its lz4 content size is wrong")?;
    require(frame.rest().is_empty(), "bytes follow the first lz4 frame")?;
    Ok(filled)
}

fn inflate_block(block: &[u8], stored: bool, room: &mut [u8]) -> Result<usize, InflateError> {
    if stored {
        room.get_mut(..block.len()).ok_or(InflateError::NoRoom)?.copy_from_slice(block);
        return Ok(block.len());
    }
    lz4_flex::block::decompress_into(block, room).map_err(|error| match error {
        DecompressError::OutputTooSmall { .. } => InflateError::NoRoom,
        _ => DAMAGED,
    })
}

fn verify_checksum(frame: &mut Cursor, covered: &[u8]) -> Result<(), InflateError> {
    Ok(require(u32::from_le_bytes(frame.fixed()?) == XxHash32::oneshot(0, covered), "an lz4 checksum is wrong")?)
}

pub fn encoder(out: Vec<u8>) -> FrameEncoder<Vec<u8>> {
    FrameEncoder::with_frame_info(
        FrameInfo::new().block_mode(BlockMode::Independent).block_size(BlockSize::Max64KB),
        out,
    )
}

#[cfg(test)]
mod tests {
    use std::io::Write;

    use super::*;
    use crate::wire::codec::tests::text;

    fn encode(info: FrameInfo, plain: &[u8]) -> Vec<u8> {
        let mut encoder = FrameEncoder::with_frame_info(info, Vec::new());
        encoder.write_all(plain).unwrap();
        encoder.finish().unwrap()
    }

    #[test]
    fn every_optional_part_is_read_and_checked() {
        let mut rng = fastrand::Rng::with_seed(1);
        let incompressible = std::iter::repeat_with(|| rng.u8(..)).take(70_000);
        let plain: Vec<u8> = incompressible.chain(text(70_000)).collect();
        let mut room = vec![0; plain.len()];
        for block_size in [BlockSize::Max64KB, BlockSize::Max4MB] {
            let info = FrameInfo::new().block_size(block_size).content_size(Some(plain.len() as u64));
            for info in [info.clone().block_checksums(true), info.content_checksum(true)] {
                let mut packed = encode(info, &plain);
                assert_eq!(inflate(&packed, &mut room, true), Ok(plain.len()));
                assert_eq!(room, plain);
                packed[1000] ^= 1;
                assert!(inflate(&packed, &mut room, true).is_err());
            }
        }
    }

    #[test]
    fn linked_blocks_are_refused() {
        let packed = encode(FrameInfo::new().block_mode(BlockMode::Linked), &text(100));
        assert!(inflate(&packed, &mut [0; 100], true).is_err());
    }
}
