//! The memory budget. Each use has a share of its own, so that none can lock out another.

use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use crate::block::Block;

/// Reads of this size cost a third of the CPU that reads of 8 KiB do.
const CHUNK_BYTES: usize = 256 << 10;
/// What a connection reads into when every chunk is out, so that it slows down and never waits.
const SPARE_BYTES: usize = 4 << 10;
/// Beyond these, chunks go back to the allocator.
const IDLE_CHUNKS_MAX: usize = 16;
/// Clients stay under this by default. Larger frames can never take all the room from smaller ones.
const ORDINARY_FRAME_BYTES_MAX: usize = 2 << 20;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct MemoryLimits {
    pub total_bytes: usize,
    pub frame_bytes: usize,
    /// After decompression.
    pub batch_bytes: usize,
}

impl MemoryLimits {
    pub const DEFAULT_TOTAL_BYTES: usize = 256 << 20;
    pub const TOTAL_BYTES_MIN: usize = 16 << 20;

    /// A broker's own limits, or less if `total_bytes` has no room for them.
    pub fn within(total_bytes: usize) -> Self {
        Self {
            total_bytes,
            frame_bytes: (total_bytes / 64 * 25).min(100 << 20),
            batch_bytes: (total_bytes / 2).min(128 << 20),
        }
    }

    /// Whether the largest frame and the largest batch fit beside everything else.
    pub fn fit(&self) -> bool {
        self.frame_bytes + self.batch_bytes + self.chunks_bytes() + self.replies_bytes() + self.total_bytes / 32
            <= self.total_bytes
    }

    fn chunks_bytes(&self) -> usize {
        self.total_bytes / 16
    }

    fn replies_bytes(&self) -> usize {
        self.total_bytes / 64
    }

    fn requests_bytes(&self) -> usize {
        self.total_bytes - self.batch_bytes - self.chunks_bytes() - self.replies_bytes()
    }
}

pub struct Memory {
    pub limits: MemoryLimits,
    chunks: Mutex<Chunks>,
    requests: Share,
    /// The part of `requests` that unusually large frames may take.
    large_requests: Share,
    replies: Share,
    pub inflation: Share,
}

struct Chunks {
    idle: Vec<Block>,
    lendable: usize,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Direction {
    Requests,
    Replies,
}

impl Memory {
    pub fn new(limits: MemoryLimits) -> Self {
        Self {
            limits,
            chunks: Mutex::new(Chunks { idle: Vec::new(), lendable: limits.chunks_bytes() / CHUNK_BYTES }),
            requests: Share::new(limits.requests_bytes()),
            large_requests: Share::new(limits.requests_bytes() - limits.total_bytes / 32),
            replies: Share::new(limits.replies_bytes()),
            inflation: Share::new(limits.batch_bytes),
        }
    }

    /// A buffer to read into, at once.
    pub fn read_buffer(&self) -> Buffer<'_> {
        let mut chunks = self.chunks.lock();
        let Some(lendable) = chunks.lendable.checked_sub(1) else {
            return Buffer { block: Block::new(SPARE_BYTES), lender: None, reserved: [None, None] };
        };
        chunks.lendable = lendable;
        let block = chunks.idle.pop().unwrap_or_else(|| Block::new(CHUNK_BYTES));
        Buffer { block, lender: Some(self), reserved: [None, None] }
    }

    /// A buffer for one frame that no read buffer holds. The whole frame is reserved at once,
    /// so half-read frames never wait for each other.
    pub async fn frame_buffer(&self, direction: Direction, bytes: usize) -> Buffer<'_> {
        let reserved = match direction {
            Direction::Requests if bytes > ORDINARY_FRAME_BYTES_MAX => {
                [Some(self.large_requests.reserve(bytes).await), Some(self.requests.reserve(bytes).await)]
            }
            Direction::Requests => [Some(self.requests.reserve(bytes).await), None],
            Direction::Replies => [Some(self.replies.reserve(bytes).await), None],
        };
        Buffer { block: Block::new(bytes), lender: None, reserved }
    }
}

pub struct Share {
    bytes: usize,
    free: Semaphore,
    waiters: AtomicUsize,
}

pub struct Reservation<'m> {
    share: &'m Share,
    _permit: SemaphorePermit<'m>,
}

impl Share {
    fn new(bytes: usize) -> Self {
        Self { bytes, free: Semaphore::new(bytes), waiters: AtomicUsize::new(0) }
    }

    /// Waits its turn. What is larger than the whole share gets all of it.
    pub async fn reserve(&self, bytes: usize) -> Reservation<'_> {
        self.waiters.fetch_add(1, Ordering::Relaxed);
        let _waiting = scopeguard::guard((), |()| _ = self.waiters.fetch_sub(1, Ordering::Relaxed));
        let bytes = u32::try_from(bytes.min(self.bytes)).unwrap_or(u32::MAX);
        Reservation {
            share: self,
            _permit: self.free.acquire_many(bytes).await.expect("the semaphore is never closed"),
        }
    }
}

pub struct Buffer<'m> {
    pub block: Block,
    lender: Option<&'m Memory>,
    reserved: [Option<Reservation<'m>>; 2],
}

impl Buffer<'_> {
    /// Whether other connections wait for the memory that this holds.
    pub fn is_wanted(&self) -> bool {
        self.reserved.iter().flatten().any(|reservation| reservation.share.waiters.load(Ordering::Relaxed) > 0)
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        let Some(memory) = self.lender else { return };
        let mut chunks = memory.chunks.lock();
        chunks.lendable += 1;
        if chunks.idle.len() < IDLE_CHUNKS_MAX {
            chunks.idle.push(std::mem::replace(&mut self.block, Block::new(0)));
        }
    }
}
