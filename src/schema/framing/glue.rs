//! AWS Glue's framing: a three, a byte for the compression and the UUID of a schema version.

use flate2::{Decompress, FlushDecompress, Status};
use uuid::Uuid;

use super::{Form, Reading, Unframed, Unopened, WireId, after};
use crate::schema::Payload;

const PLAIN: u8 = 0;
const ZLIB: u8 = 5;
const FIRST_BUFFER_BYTES: usize = 4096;
/// The default of `limits.batch`.
const BODY_BYTES_MAX: usize = 128 << 20;

pub(super) fn by_prefix(framed: Payload) -> Result<Reading, Unframed> {
    let [3, compression @ (PLAIN | ZLIB), rest @ ..] = framed.bytes() else {
        return Err(Unframed::unlike("Glue's prefix: a three, a zero or a five, and a 16-byte id", framed.bytes()));
    };
    let id = WireId::Uuid(Uuid::from_bytes(*rest.first_chunk().ok_or(Unframed::Short(16))?));
    Ok(Reading { id, rest: after(framed, 18), form: Form::Glue { is_deflated: *compression == ZLIB } })
}

/// Decompresses one body after another into the same buffer, which it takes on first use.
#[derive(Debug)]
pub struct Zlib {
    stream: Option<Box<Decompress>>,
    buffer: Vec<u8>,
    body_bytes_max: usize,
    /// For all bodies together.
    allowance: Option<usize>,
    spent: usize,
}

impl Default for Zlib {
    fn default() -> Self {
        Self { stream: None, buffer: Vec::new(), body_bytes_max: BODY_BYTES_MAX, allowance: None, spent: 0 }
    }
}

impl Zlib {
    /// Limits all bodies together, until [`Zlib::settle`].
    pub fn allow(&mut self, bytes: usize) {
        (self.allowance, self.body_bytes_max, self.spent) = (Some(bytes), bytes, 0);
    }

    /// Frees the buffer. Returns how much was decompressed, which is over the allowance if that ran out.
    pub fn settle(&mut self) -> usize {
        std::mem::replace(self, Self { body_bytes_max: self.body_bytes_max, ..Self::default() }).spent
    }

    pub(super) fn inflate(&mut self, deflated: &[u8]) -> Result<&[u8], Unopened> {
        let past_limit = Unopened::InflatesPast(self.body_bytes_max);
        let left = self.allowance.map_or(Some(self.body_bytes_max), |allowance| allowance.checked_sub(self.spent));
        let Some(left) = left else { return Err(past_limit) };
        let stream = self.stream.get_or_insert_with(|| Box::new(Decompress::new(true)));
        stream.reset(true);
        let ended = loop {
            let (read, written) = (stream.total_in() as usize, stream.total_out() as usize);
            if written == self.buffer.len() {
                // The byte past the limit tells a body that just fits from one that does not.
                let len = (2 * written).max(FIRST_BUFFER_BYTES).min(left.saturating_add(1));
                self.buffer.reserve_exact(len - written);
                self.buffer.resize(len, 0);
            }
            let status = stream.decompress(&deflated[read..], &mut self.buffer[written..], FlushDecompress::None);
            match (status, stream.total_out() as usize) {
                (_, len) if len > left => break Err(past_limit),
                (Ok(Status::StreamEnd), len) if stream.total_in() == deflated.len() as u64 => break Ok(len),
                (Ok(Status::Ok | Status::BufError), len) if len == self.buffer.len() => {}
                _ => break Err(Unopened::DamagedZlib),
            }
        };
        self.spent = self.spent.saturating_add(stream.total_out() as usize);
        ended.map(|len| &self.buffer[..len])
    }
}
