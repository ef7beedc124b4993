//! The bytes that were read from one peer and are not dealt with yet. While there are none, it holds
//! no buffer.

use std::future::poll_fn;
use std::io;
use std::ops::Range;
use std::pin::Pin;
use std::task::{Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, ReadBuf};
use tokio::time::{Instant, timeout_at};

use super::hangup::Hangup;
use super::memory::{Buffer, Demand, Memory, Use};
use crate::kafka::Reader;

/// A frame that has begun must bring [`PROGRESS_BYTES`], or its end, in this time,
const PROGRESS_TIME_MAX: Duration = Duration::from_secs(30);
/// and in this time while others wait for the memory that it holds.
const PROGRESS_TIME_WHEN_WANTED: Duration = Duration::from_secs(2);
/// Waiting for memory does not stop the clock. A sender that was held back has this much ready,
const PROGRESS_BYTES: usize = 32 << 10;
/// and sends more within this time.
const RESUME_TIME_WHEN_WANTED: Duration = Duration::from_millis(300);

pub struct Inbox<'m> {
    reader: Reader,
    memory: &'m Memory,
    pub purpose: Use,
    buffer: Option<Buffer<'m>>,
    /// Where the bytes are in `buffer`.
    unconsumed: Range<usize>,
}

impl<'m> Inbox<'m> {
    pub fn new(reader: Reader, memory: &'m Memory, purpose: Use) -> Self {
        Self { reader, memory, purpose, buffer: None, unconsumed: 0..0 }
    }

    pub fn bytes(&self) -> &[u8] {
        self.buffer.as_ref().map_or(&[], |buffer| &buffer.block[self.unconsumed.clone()])
    }

    pub fn consume(&mut self, len: usize) {
        self.unconsumed.start += len;
        if self.unconsumed.is_empty() {
            (self.buffer, self.unconsumed) = (None, 0..0);
        }
    }

    pub fn demand(&self) -> Option<Demand> {
        self.buffer.as_ref()?.demand()
    }

    /// Waits, for as long as it takes, until there are any bytes. It can be cancelled.
    pub async fn wait(&mut self) -> Result<(), Hangup> {
        if self.buffer.is_none() {
            self.read().await?;
        }
        Ok(())
    }

    /// Reads until there are `len` bytes.
    pub async fn fill(&mut self, len: usize) -> Result<(), Hangup> {
        self.wait().await?;
        if self.bytes().len() < len {
            // Boxed, so that idle connections do not carry its timers.
            Box::pin(self.finish(len)).await?;
        }
        Ok(())
    }

    async fn finish(&mut self, len: usize) -> Result<(), Hangup> {
        let (mut progress_at, mut progress_len) = (Instant::now(), self.bytes().len());
        let (mut check_at, mut resumed_at) = (progress_at + PROGRESS_TIME_WHEN_WANTED, None);
        while self.bytes().len() < len {
            if self.make_room(len).await && Instant::now() >= check_at {
                resumed_at = Some(Instant::now());
            }
            if self.bytes().len() >= progress_len + PROGRESS_BYTES {
                (progress_at, progress_len) = (Instant::now(), self.bytes().len());
                let is_resuming =
                    resumed_at.is_some_and(|resumed_at| progress_at < resumed_at + RESUME_TIME_WHEN_WANTED);
                check_at = progress_at + if is_resuming { RESUME_TIME_WHEN_WANTED } else { PROGRESS_TIME_WHEN_WANTED };
            }
            match timeout_at(check_at, self.read()).await {
                Ok(read) => read?,
                Err(_)
                    if self.demand().is_some_and(|demand| demand != Demand::None)
                        || check_at
                            >= resumed_at.map_or(progress_at, |at: Instant| at.max(progress_at))
                                + PROGRESS_TIME_MAX =>
                {
                    return Err(Hangup::Stalled);
                }
                Err(_) => check_at = Instant::now() + PROGRESS_TIME_WHEN_WANTED / 4,
            }
        }
        Ok(())
    }

    /// A frame gets a buffer of its own only once it has filled the one it is in, so a size that is
    /// merely claimed reserves nothing. Returns whether it got one.
    async fn make_room(&mut self, len: usize) -> bool {
        let Some(buffer) = &mut self.buffer else { return false };
        if self.unconsumed.start > 0 {
            buffer.block.copy_within(self.unconsumed.clone(), 0);
            self.unconsumed = 0..self.unconsumed.len();
        }
        if self.unconsumed.end < buffer.block.len() {
            return false;
        }
        let mut whole = self.memory.frame_buffer(self.purpose, len).await;
        whole.block[self.unconsumed.clone()].copy_from_slice(&buffer.block);
        *buffer = whole;
        true
    }

    async fn read(&mut self) -> io::Result<()> {
        poll_fn(|context| {
            let buffer = self.buffer.get_or_insert_with(|| self.memory.read_buffer());
            let mut room = ReadBuf::new(&mut buffer.block[self.unconsumed.end..]);
            // TLS gives one record at a time. On a plain socket, the extra poll makes no system call.
            let (polled, read) = loop {
                let read = room.filled().len();
                let polled = Pin::new(&mut self.reader).poll_read(context, &mut room);
                if room.filled().len() == read || room.remaining() == 0 {
                    break (polled, room.filled().len());
                }
            };
            self.unconsumed.end += read;
            self.consume(0);
            if read > 0 {
                Poll::Ready(Ok(()))
            } else {
                Poll::Ready(ready!(polled).and(Err(io::ErrorKind::UnexpectedEof.into())))
            }
        })
        .await
    }
}

#[cfg(test)]
mod tests {
    use tokio::io::AsyncWriteExt;

    use super::*;
    use crate::proxy::MemoryLimits;

    const MIB: usize = 1 << 20;

    /// Reads a frame of `len` bytes from a peer that sends `sent` and stalls. Returns whether it
    /// was read whole, and when that was settled.
    async fn read_frame(memory: &Memory, len: usize, sent: usize) -> (bool, u64) {
        let (start, (mut peer, reader)) = (Instant::now(), tokio::io::duplex(MIB));
        let mut inbox = Inbox::new(Box::new(reader), memory, Use::Requests(None));
        let stall = async {
            peer.write_all(&vec![1; sent]).await.unwrap();
            std::future::pending().await
        };
        tokio::select! {
            filled = inbox.fill(len) => (filled.is_ok(), start.elapsed().as_secs()),
            never = stall => never,
        }
    }

    fn memory() -> Memory {
        Memory::new(MemoryLimits::within(MemoryLimits::DEFAULT_TOTAL_BYTES))
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_frame_is_given_up() {
        assert_eq!(read_frame(&memory(), 1000, 999).await, (false, 30));
    }

    async fn read_whole_frame_later(memory: &Memory, len: usize) -> (bool, u64) {
        tokio::time::sleep(Duration::from_secs(1)).await;
        read_frame(memory, len, len).await
    }

    #[tokio::test(start_paused = true)]
    async fn half_sent_frames_hold_up_no_ordinary_one() {
        let memory = memory();
        let claims = (0..200).map(|index| read_frame(&memory, 100 * MIB, if index < 10 { MIB } else { 100 }));
        let (_, ordinary) = tokio::join!(futures_util::future::join_all(claims), read_whole_frame_later(&memory, MIB));
        assert_eq!(ordinary, (true, 0));
    }

    #[tokio::test(start_paused = true)]
    async fn hundreds_of_stalled_ordinary_frames_give_way_together() {
        let memory = memory();
        let claims = (0..600).map(|index| read_frame(&memory, 2 * MIB, if index < 40 { 270_000 } else { 20_000 }));
        let (_, (is_whole, seconds)) =
            tokio::join!(futures_util::future::join_all(claims), read_whole_frame_later(&memory, MIB));
        assert!(is_whole && seconds <= 2, "{seconds}");
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_frame_yields_its_memory_to_one_that_waits() {
        let memory = memory();
        let (stalled, waiting) =
            tokio::join!(read_frame(&memory, 100 * MIB, MIB), read_whole_frame_later(&memory, 20 * MIB));
        assert_eq!([stalled, waiting], [(false, 2), (true, 1)]);
    }
}
