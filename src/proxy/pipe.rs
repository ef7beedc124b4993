//! One direction of a connection. Frames that pass unchanged are written from the buffer they were
//! read into, and all that one read brought go out in one write.

use std::io::{self, IoSlice};
use std::time::Duration;

use prometheus::IntCounter;
use tokio::io::AsyncWriteExt;
use tokio::time::{Instant, timeout};

use super::hangup::Hangup;
use super::inbox::Inbox;
use super::memory::{Demand, Use};
use crate::kafka::Writer;

/// How long a peer may take no bytes while others wait for the memory that those are in.
const STALL_WHEN_WANTED: Duration = Duration::from_secs(5);
/// If they only wait to reach the same broker, that is back-pressure until clients give up anyway.
const STALL_WHEN_QUEUED_BEHIND: Duration = Duration::from_secs(30);

pub struct Pipe<'m> {
    inbox: Inbox<'m>,
    outlet: Outlet<'m>,
    /// How many of the inbox's bytes have passed.
    passed: usize,
}

pub struct Outlet<'m> {
    /// `None` once it is closed.
    writer: Option<Writer>,
    outlives_peer: bool,
    /// How many of the bytes that have passed were written.
    written: usize,
    counter: &'m IntCounter,
}

/// The writing end, while the next frame is borrowed.
pub struct Sender<'p, 'm> {
    inbox: &'p Inbox<'m>,
    passed: usize,
    outlet: &'p mut Outlet<'m>,
}

impl<'m> Outlet<'m> {
    pub fn to_broker(writer: Writer, counter: &'m IntCounter) -> Self {
        Self { writer: Some(writer), outlives_peer: false, written: 0, counter }
    }

    /// A client that has gone can have left acks=0 requests behind, which must still be read.
    pub fn to_client(writer: Writer, counter: &'m IntCounter) -> Self {
        Self { outlives_peer: true, ..Self::to_broker(writer, counter) }
    }
}

impl Sender<'_, '_> {
    /// Writes what has passed. Whoever is about to wait calls this first.
    pub async fn flush(&mut self) -> Result<(), Hangup> {
        let unwritten = &self.inbox.bytes()[std::mem::replace(&mut self.outlet.written, self.passed)..self.passed];
        if unwritten.is_empty() { Ok(()) } else { self.write(&mut [IoSlice::new(unwritten)]).await }
    }

    /// Writes other bytes behind what has passed.
    pub async fn send(&mut self, slices: &mut [IoSlice<'_>]) -> Result<(), Hangup> {
        self.flush().await?;
        self.write(slices).await
    }

    /// Waits on the broker, unless others need the frame's memory meanwhile.
    pub async fn unless_in_the_way<T>(&self, wait: impl Future<Output = T>) -> Result<T, Hangup> {
        unless_in_the_way(self.inbox, wait).await
    }

    async fn write(&mut self, slices: &mut [IoSlice<'_>]) -> Result<(), Hangup> {
        let Some(writer) = &mut self.outlet.writer else { return Ok(()) };
        self.outlet.counter.inc_by(slices.iter().map(|slice| slice.len() as u64).sum());
        match write_all(writer, slices, self.inbox).await {
            Err(Hangup::Closed | Hangup::Tls(_)) if self.outlet.outlives_peer => self.outlet.writer = None,
            written => written?,
        }
        Ok(())
    }
}

async fn write_all(writer: &mut Writer, mut slices: &mut [IoSlice<'_>], inbox: &Inbox<'_>) -> Result<(), Hangup> {
    // Drops empty slices.
    IoSlice::advance_slices(&mut slices, 0);
    while !slices.is_empty() {
        let written = match &*slices {
            _ if inbox.demand().is_some() => {
                Box::pin(unless_in_the_way(inbox, writer.write_vectored(slices))).await??
            }
            [only] => writer.write(only).await?,
            _ => writer.write_vectored(slices).await?,
        };
        if written == 0 {
            return Err(io::Error::from(io::ErrorKind::WriteZero).into());
        }
        IoSlice::advance_slices(&mut slices, written);
    }
    Ok(if inbox.demand().is_some() {
        Box::pin(unless_in_the_way(inbox, writer.flush())).await?
    } else {
        writer.flush().await
    }?)
}

/// Waits on a peer, unless that keeps others from the memory that `inbox` holds for too long.
async fn unless_in_the_way<T>(inbox: &Inbox<'_>, wait: impl Future<Output = T>) -> Result<T, Hangup> {
    let (started, mut wait) = (Instant::now(), std::pin::pin!(wait));
    loop {
        match (timeout(STALL_WHEN_WANTED, &mut wait).await, inbox.demand()) {
            (Ok(done), _) => return Ok(done),
            (_, Some(Demand::FromAnyone)) => return Err(Hangup::Stalled),
            (_, Some(Demand::ForSameBroker)) if started.elapsed() >= STALL_WHEN_QUEUED_BEHIND => {
                return Err(Hangup::Stalled);
            }
            _ => {}
        }
    }
}

impl<'m> Pipe<'m> {
    pub fn new(inbox: Inbox<'m>, outlet: Outlet<'m>) -> Self {
        Self { inbox, outlet, passed: 0 }
    }

    pub fn charge_to(&mut self, purpose: Use) {
        self.inbox.purpose = purpose;
    }

    /// The bytes that have been read and have not passed.
    pub fn ahead(&self) -> &[u8] {
        &self.inbox.bytes()[self.passed..]
    }

    /// The next `len` bytes, which must have been read.
    pub fn frame(&mut self, len: usize) -> (&[u8], Sender<'_, 'm>) {
        let Self { inbox, outlet, passed } = self;
        (&inbox.bytes()[*passed..][..len], Sender { inbox, passed: *passed, outlet })
    }

    /// Lets the next `len` bytes through. They are written by the next flush.
    pub fn pass(&mut self, len: usize) {
        self.passed += len;
    }

    pub async fn flush(&mut self) -> Result<(), Hangup> {
        self.frame(0).1.flush().await?;
        self.inbox.consume(std::mem::take(&mut self.passed));
        self.outlet.written = 0;
        Ok(())
    }

    /// Drops the next `len` bytes.
    pub async fn skip(&mut self, len: usize) -> Result<(), Hangup> {
        self.flush().await?;
        self.inbox.consume(len);
        Ok(())
    }

    /// Writes `frame` in place of the next `len` bytes, whose memory stands for it until it is out.
    pub async fn replace(&mut self, len: usize, frame: &[u8]) -> Result<(), Hangup> {
        self.frame(0).1.send(&mut [IoSlice::new(frame)]).await?;
        self.skip(len).await
    }

    /// Lets go of everything that was read.
    pub fn abandon(&mut self) {
        self.inbox.consume(self.inbox.bytes().len());
        (self.passed, self.outlet.written) = (0, 0);
    }

    /// Tells the peer that nothing more comes. Whatever passes from now on is dropped.
    pub async fn close(&mut self) -> Result<(), Hangup> {
        self.flush().await?;
        if let Some(mut writer) = self.outlet.writer.take() {
            _ = writer.shutdown().await;
        }
        Ok(())
    }

    /// Waits until any bytes are ahead. After a flush, it can be cancelled.
    pub async fn wait(&mut self) -> Result<(), Hangup> {
        if self.ahead().is_empty() {
            self.flush().await?;
            self.inbox.wait().await?;
        }
        Ok(())
    }

    /// Reads until `len` bytes are ahead.
    pub async fn fill(&mut self, len: usize) -> Result<(), Hangup> {
        if self.ahead().len() < len {
            self.flush().await?;
            self.inbox.fill(len).await?;
        }
        Ok(())
    }

    /// Lets the next `len` bytes through as they come, without ever holding them all.
    pub async fn stream(&mut self, mut len: usize) -> Result<(), Hangup> {
        while len > 0 {
            self.wait().await?;
            let present = self.ahead().len().min(len);
            self.pass(present);
            len -= present;
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::proxy::MemoryLimits;
    use crate::proxy::memory::Memory;

    const MIB: usize = 1 << 20;

    /// Forwards a frame after `delay` seconds. Returns whether it went through, and at which second.
    async fn forward(memory: &Memory, delay: u64, node: i32, len: usize, broker_reads: bool) -> (bool, u64) {
        let (start, counter) = (Instant::now(), IntCounter::new("n", "n").unwrap());
        tokio::time::sleep(Duration::from_secs(delay)).await;
        let (unread, _stalled_broker) = tokio::io::duplex(1);
        let writer: Writer = if broker_reads { Box::new(tokio::io::sink()) } else { Box::new(unread) };
        let inbox = Inbox::new(Box::new(tokio::io::repeat(1)), memory, Use::Requests(Some(node)));
        let mut pipe = Pipe::new(inbox, Outlet::to_broker(writer, &counter));
        let forwarded = timeout(Duration::from_secs(100), async {
            pipe.fill(len).await?;
            pipe.pass(len);
            pipe.flush().await
        });
        (matches!(forwarded.await, Ok(Ok(()))), start.elapsed().as_secs())
    }

    #[tokio::test(start_paused = true)]
    async fn a_stalled_broker_holds_up_only_its_own_producers() {
        let memory = Memory::new(MemoryLimits::within(32 * MIB));
        let stalled = futures_util::future::join_all((0..100).map(|_| forward(&memory, 0, 1, MIB, false)));
        let (stalled, elsewhere) = tokio::join!(stalled, forward(&memory, 1, 2, MIB, true));
        assert_eq!(elsewhere, (true, 1));
        assert_eq!(stalled.iter().min(), Some(&(false, 30)));
    }

    #[tokio::test(start_paused = true)]
    async fn a_large_frame_that_is_not_taken_gives_way() {
        let memory = Memory::new(MemoryLimits::within(32 * MIB));
        let both = tokio::join!(forward(&memory, 0, 1, 12 * MIB, false), forward(&memory, 1, 1, 5 * MIB, true));
        assert_eq!(both, ((false, 5), (true, 5)));
    }
}
