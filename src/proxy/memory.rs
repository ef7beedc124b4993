//! The memory budget. Each use has a share of its own, so that none can lock out another.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use futures_util::future::OptionFuture;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::block::Block;

/// Reads of this size cost a third of the CPU that reads of 8 KiB do.
const CHUNK_BYTES: usize = 256 << 10;
/// What is lent once half of the share is out, as it is when many peers are slow.
const SMALL_CHUNK_BYTES: usize = 16 << 10;
/// What a connection reads into when all of it is out, so that it slows down and never waits.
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
        self.frame_bytes + self.batch_bytes + self.chunks_bytes() + 6 * self.minor_share_bytes() <= self.total_bytes
    }

    fn chunks_bytes(&self) -> usize {
        self.total_bytes / 16
    }

    /// One each is for held replies, plans and logins, and three are kept for ordinary requests.
    fn minor_share_bytes(&self) -> usize {
        self.total_bytes / 128
    }

    fn requests_bytes(&self) -> usize {
        self.total_bytes - self.batch_bytes - self.chunks_bytes() - 3 * self.minor_share_bytes()
    }
}

pub struct Memory {
    pub limits: MemoryLimits,
    chunks: Mutex<Chunks>,
    requests: Arc<Share>,
    /// The part of `requests` that unusually large frames may take.
    large_requests: Arc<Share>,
    /// The part that each broker's frames may take, so that one that stalls leaves room for the rest.
    broker_requests: Mutex<HashMap<Option<i32>, Arc<Share>>>,
    replies: Arc<Share>,
    logins: Arc<Share>,
    /// For the decisions on requests with very many partitions, until their replies come.
    pub plans: Arc<Share>,
    pub inflation: Arc<Share>,
}

struct Chunks {
    idle: Vec<Block>,
    lendable_bytes: usize,
}

#[derive(Clone, Copy)]
pub enum Use {
    /// For this broker, or for any.
    Requests(Option<i32>),
    Replies,
    /// Requests from a client that has yet to log in.
    Login,
}

/// Who waits for the memory that a frame holds.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Demand {
    None,
    ForSameBroker,
    FromAnyone,
}

impl Memory {
    pub fn new(limits: MemoryLimits) -> Self {
        Self {
            limits,
            chunks: Mutex::new(Chunks { idle: Vec::new(), lendable_bytes: limits.chunks_bytes() }),
            requests: Share::new(limits.requests_bytes()),
            large_requests: Share::new(limits.requests_bytes() - 3 * limits.minor_share_bytes()),
            broker_requests: Mutex::default(),
            replies: Share::new(limits.minor_share_bytes()),
            logins: Share::new(limits.minor_share_bytes()),
            plans: Share::new(limits.minor_share_bytes()),
            inflation: Share::new(limits.batch_bytes),
        }
    }

    /// A buffer to read into, at once.
    pub fn read_buffer(&self) -> Buffer<'_> {
        let mut chunks = self.chunks.lock();
        let block = match chunks.lendable_bytes {
            bytes if bytes > self.limits.chunks_bytes() / 2 => {
                chunks.idle.pop().unwrap_or_else(|| Block::new(CHUNK_BYTES))
            }
            SMALL_CHUNK_BYTES.. => Block::new(SMALL_CHUNK_BYTES),
            _ => return Buffer { block: Block::new(SPARE_BYTES), lender: None, reserved: None },
        };
        chunks.lendable_bytes -= block.len();
        Buffer { block, lender: Some(self), reserved: None }
    }

    /// A buffer for one frame that no read buffer holds. The whole frame is reserved at once, so
    /// half-read frames never wait for each other.
    pub async fn frame_buffer(&self, purpose: Use, bytes: usize) -> Buffer<'_> {
        let (part, whole) = match purpose {
            Use::Requests(_) if bytes > ORDINARY_FRAME_BYTES_MAX => (Some(self.large_requests.clone()), &self.requests),
            Use::Requests(node) => {
                let half = || Share::new(self.limits.requests_bytes() / 2);
                (Some(self.broker_requests.lock().entry(node).or_insert_with(half).clone()), &self.requests)
            }
            Use::Replies => (None, &self.replies),
            Use::Login => (None, &self.logins),
        };
        let part = OptionFuture::from(part.as_ref().map(|part| part.reserve(bytes))).await;
        let reserved = Reserved { part, whole: whole.reserve(bytes).await };
        Buffer { block: Block::new(bytes), lender: None, reserved: Some(Box::new(reserved)) }
    }
}

pub struct Share {
    bytes: usize,
    free: Arc<Semaphore>,
    waiters: AtomicUsize,
}

pub struct Reservation {
    share: Arc<Share>,
    _permit: OwnedSemaphorePermit,
}

impl Share {
    fn new(bytes: usize) -> Arc<Self> {
        Arc::new(Self { bytes, free: Arc::new(Semaphore::new(bytes)), waiters: AtomicUsize::new(0) })
    }

    /// Waits its turn. What is larger than the whole share gets all of it.
    pub async fn reserve(self: &Arc<Self>, bytes: usize) -> Reservation {
        self.waiters.fetch_add(1, Ordering::Relaxed);
        scopeguard::defer!(_ = self.waiters.fetch_sub(1, Ordering::Relaxed));
        let bytes = u32::try_from(bytes.min(self.bytes)).unwrap_or(u32::MAX);
        let permit = self.free.clone().acquire_many_owned(bytes).await.expect("the semaphore is never closed");
        Reservation { share: self.clone(), _permit: permit }
    }
}

impl Reservation {
    fn is_wanted(&self) -> bool {
        self.share.waiters.load(Ordering::Relaxed) > 0
    }
}

pub struct Buffer<'m> {
    pub block: Block,
    lender: Option<&'m Memory>,
    reserved: Option<Box<Reserved>>,
}

struct Reserved {
    part: Option<Reservation>,
    whole: Reservation,
}

impl Buffer<'_> {
    /// `None` for a read buffer, which nobody ever waits for.
    pub fn demand(&self) -> Option<Demand> {
        let Reserved { part, whole } = &**self.reserved.as_ref()?;
        Some(match (whole.is_wanted(), part.as_ref().is_some_and(Reservation::is_wanted)) {
            (false, false) => Demand::None,
            (false, true) if self.block.len() <= ORDINARY_FRAME_BYTES_MAX => Demand::ForSameBroker,
            _ => Demand::FromAnyone,
        })
    }
}

impl Drop for Buffer<'_> {
    fn drop(&mut self) {
        let Some(memory) = self.lender else { return };
        let mut chunks = memory.chunks.lock();
        chunks.lendable_bytes += self.block.len();
        if self.block.len() == CHUNK_BYTES && chunks.idle.len() < IDLE_CHUNKS_MAX {
            chunks.idle.push(std::mem::replace(&mut self.block, Block::new(0)));
        }
    }
}
