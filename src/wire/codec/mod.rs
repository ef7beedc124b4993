//! Kafka's compression codecs, in the framings that every consumer reads alike.
//!
//! Consumers differ in what they do with a second gzip member or lz4 frame, and with bytes after the
//! end, so those are refused. Nothing is allocated from a size that the input declares.

mod lz4;
mod snappy;

use std::io::{Read, Write};

use zstd::zstd_safe::{self, DCtx, zstd_sys::ZSTD_ErrorCode};

use super::cursor::{Malformed, require};
use crate::block::Block;

#[derive(Debug, Clone, Copy, PartialEq, Eq, strum::FromRepr, strum::VariantArray)]
#[repr(u8)]
pub enum Codec {
    None,
    Gzip,
    Snappy,
    Lz4,
    Zstd,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub enum InflateError {
    #[error("it decompresses to more than there is room for")]
    NoRoom,
    #[error(transparent)]
    Malformed(#[from] Malformed),
}

const DAMAGED: InflateError = InflateError::Malformed(Malformed::Invalid("its compressed data is damaged"));

/// Room to decompress into, reused from batch to batch.
pub struct Inflater {
    room: Block,
    zstd: Option<DCtx<'static>>,
}

impl Inflater {
    pub fn new(room_bytes: usize) -> Self {
        Self { room: Block::new(room_bytes), zstd: None }
    }

    pub fn room_bytes(&self) -> usize {
        self.room.len()
    }

    /// The start of what was last decompressed.
    pub fn output(&self, len: usize) -> &[u8] {
        &self.room[..len]
    }

    /// The plain bytes of a batch's payload.
    pub fn inflate<'a>(&'a mut self, codec: Codec, payload: &'a [u8]) -> Result<&'a [u8], InflateError> {
        let len = match codec {
            Codec::None => return Ok(payload),
            Codec::Gzip => inflate_gzip(payload, &mut self.room),
            Codec::Snappy => snappy::inflate(payload, &mut self.room),
            Codec::Lz4 => lz4::inflate(payload, &mut self.room, true),
            Codec::Zstd => inflate_zstd(self.zstd.get_or_insert_with(DCtx::create), payload, &mut self.room),
        }?;
        Ok(&self.room[..len])
    }

    /// Clients of magic 0 compute the lz4 header's checksum wrongly, so brokers ignore it.
    pub fn inflate_magic_0_lz4(&mut self, payload: &[u8]) -> Result<&[u8], InflateError> {
        lz4::inflate(payload, &mut self.room, false).map(|len| &self.room[..len])
    }
}

fn inflate_gzip(payload: &[u8], room: &mut [u8]) -> Result<usize, InflateError> {
    let mut member = flate2::bufread::GzDecoder::new(payload);
    let (mut filled, mut overflow) = (0, [0]);
    loop {
        let full = filled == room.len();
        match member.read(if full { &mut overflow } else { &mut room[filled..] }).map_err(|_| DAMAGED)? {
            0 => break,
            _ if full => return Err(InflateError::NoRoom),
            read => filled += read,
        }
    }
    require(member.into_inner().is_empty(), "bytes follow the first gzip member")?;
    Ok(filled)
}

fn inflate_zstd(context: &mut DCtx, payload: &[u8], room: &mut [u8]) -> Result<usize, InflateError> {
    const MAGIC: [u8; 4] = [0x28, 0xb5, 0x2f, 0xfd];
    const SINGLE_SEGMENT: u8 = 1 << 5;
    /// 128 MiB, the largest window that a streaming consumer accepts by default.
    const WINDOW_DESCRIPTOR_MAX: u8 = 17 << 3;

    let mut rest = payload;
    while !rest.is_empty() {
        let Some([flags, window, ..]) = rest.strip_prefix(&MAGIC) else { return Err(DAMAGED) };
        require(flags & SINGLE_SEGMENT != 0 || *window <= WINDOW_DESCRIPTOR_MAX, "its zstd window is over 128 MiB")?;
        rest = zstd_safe::find_frame_compressed_size(rest).ok().and_then(|size| rest.get(size..)).ok_or(DAMAGED)?;
    }
    // One-shot decoding uses the output as its window, so it allocates nothing.
    context.decompress(room, payload).map_err(|code| {
        if zstd_safe::is_error_kind(code, ZSTD_ErrorCode::ZSTD_error_dstSize_tooSmall) {
            InflateError::NoRoom
        } else {
            DAMAGED
        }
    })
}

impl Codec {
    pub fn compress(self, plain: &[u8]) -> Vec<u8> {
        self.compress_from(Vec::new(), |write| write(plain))
    }

    /// Appends to `out` whatever `source` writes, compressed as it comes.
    pub fn compress_from(self, out: Vec<u8>, source: impl FnOnce(&mut dyn FnMut(&[u8]))) -> Vec<u8> {
        const IN_MEMORY: &str = "compressing into memory cannot fail";
        fn fill<W: Write>(mut encoder: W, source: impl FnOnce(&mut dyn FnMut(&[u8]))) -> W {
            source(&mut |bytes| encoder.write_all(bytes).expect(IN_MEMORY));
            encoder
        }
        match self {
            Self::None => fill(out, source),
            Self::Gzip => fill(flate2::write::GzEncoder::new(out, flate2::Compression::default()), source)
                .finish()
                .expect(IN_MEMORY),
            Self::Snappy => fill(snappy::encoder(out), source).into_inner().ok().expect(IN_MEMORY).0,
            Self::Lz4 => fill(lz4::encoder(out), source).finish().expect(IN_MEMORY),
            Self::Zstd => fill(zstd::Encoder::new(out, zstd::DEFAULT_COMPRESSION_LEVEL).expect(IN_MEMORY), source)
                .finish()
                .expect(IN_MEMORY),
        }
    }
}

#[cfg(test)]
mod tests {
    use strum::VariantArray;

    use super::*;

    /// Cut to this, xerial snappy is whole and empty.
    const XERIAL_HEADER_BYTES: usize = 16;

    pub fn text(len: usize) -> Vec<u8> {
        let mut rng = fastrand::Rng::with_seed(1);
        (0..len).map(|_| rng.u8(b'a'..=b'c')).collect()
    }

    fn compressing() -> impl Iterator<Item = Codec> {
        Codec::VARIANTS[1..].iter().copied()
    }

    #[test]
    fn output_may_fill_the_room_and_no_more() {
        let plain = text(200_000);
        for codec in compressing() {
            let packed = codec.compress(&plain);
            assert_eq!(Inflater::new(plain.len()).inflate(codec, &packed), Ok(&plain[..]), "{codec:?}");
            assert_eq!(Inflater::new(plain.len() - 1).inflate(codec, &packed), Err(InflateError::NoRoom), "{codec:?}");
        }
    }

    #[test]
    fn cut_or_extended_input_is_refused() {
        let mut inflater = Inflater::new(10_000);
        for codec in compressing() {
            let packed = codec.compress(&text(500));
            assert!(
                (XERIAL_HEADER_BYTES + 1..packed.len()).all(|cut| inflater.inflate(codec, &packed[..cut]).is_err()),
                "{codec:?}"
            );
            assert!(inflater.inflate(codec, &[&packed[..], b"garbage"].concat()).is_err(), "{codec:?}");
        }
    }

    #[test]
    fn only_zstd_may_repeat_its_frame() {
        for codec in compressing() {
            let twice = codec.compress(&text(500)).repeat(2);
            let inflated = Inflater::new(10_000).inflate(codec, &twice).map(<[u8]>::len);
            assert_eq!(inflated.ok(), (codec == Codec::Zstd).then_some(1000), "{codec:?}");
        }
    }

    #[test]
    fn zstd_without_a_content_size_is_read_unless_its_window_is_huge() {
        for (window_log, readable) in [(27, true), (28, false)] {
            let mut encoder = zstd::Encoder::new(Vec::new(), 1).unwrap();
            encoder.window_log(window_log).unwrap();
            encoder.write_all(&text(500)).unwrap();
            assert_eq!(Inflater::new(500).inflate(Codec::Zstd, &encoder.finish().unwrap()).is_ok(), readable);
        }
    }
}
