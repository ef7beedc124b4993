//! One direction of a connection. Frames that pass unchanged are written from the buffer they were
//! read into, and all that one read brought go out in one write.

use std::io::{self, IoSlice};
use std::time::Duration;

use prometheus::IntCounter;
use tokio::io::AsyncWriteExt;

use super::hangup::Hangup;
use super::inbox::Inbox;
use crate::kafka::Writer;

/// How long a client may leave a reply unread while others wait for the memory that it holds.
const UNREAD_TIME_WHEN_WANTED: Duration = Duration::from_secs(5);

pub struct Pipe<'m> {
    inbox: Inbox<'m>,
    outlet: Outlet<'m>,
    /// How many of the inbox's bytes have passed.
    passed: usize,
}

pub struct Outlet<'m> {
    /// `None` once it has failed, if its failure does not end the connection.
    writer: Option<Writer>,
    outlives_peer: bool,
    /// How many of the bytes that have passed were written.
    written: usize,
    counter: &'m IntCounter,
}

/// The writing end, while the next frame is borrowed.
pub struct Sender<'p, 'm> {
    passed: &'p [u8],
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

    async fn write(&mut self, slices: &mut [IoSlice<'_>]) -> io::Result<()> {
        let Some(writer) = &mut self.writer else { return Ok(()) };
        self.counter.inc_by(slices.iter().map(|slice| slice.len() as u64).sum());
        let written = write_all(writer, slices).await;
        if written.is_err() && self.outlives_peer {
            self.writer = None;
            return Ok(());
        }
        written
    }
}

async fn write_all(writer: &mut Writer, mut slices: &mut [IoSlice<'_>]) -> io::Result<()> {
    while !slices.is_empty() {
        let written = match &*slices {
            [only] => writer.write(only).await?,
            _ => writer.write_vectored(slices).await?,
        };
        if written == 0 {
            return Err(io::ErrorKind::WriteZero.into());
        }
        IoSlice::advance_slices(&mut slices, written);
    }
    writer.flush().await
}

impl Sender<'_, '_> {
    /// Writes what has passed. Whoever is about to wait calls this first.
    pub async fn flush(&mut self) -> io::Result<()> {
        let unwritten = &self.passed[std::mem::replace(&mut self.outlet.written, self.passed.len())..];
        if unwritten.is_empty() { Ok(()) } else { self.outlet.write(&mut [IoSlice::new(unwritten)]).await }
    }

    /// Writes other bytes behind what has passed.
    pub async fn send(&mut self, slices: &mut [IoSlice<'_>]) -> io::Result<()> {
        self.flush().await?;
        self.outlet.write(slices).await
    }
}

impl<'m> Pipe<'m> {
    pub fn new(inbox: Inbox<'m>, outlet: Outlet<'m>) -> Self {
        Self { inbox, outlet, passed: 0 }
    }

    /// The bytes that have been read and have not passed.
    pub fn ahead(&self) -> &[u8] {
        &self.inbox.bytes()[self.passed..]
    }

    /// The next `len` bytes, which must have been read.
    pub fn frame(&mut self, len: usize) -> (&[u8], Sender<'_, 'm>) {
        let (passed, ahead) = self.inbox.bytes().split_at(self.passed);
        (&ahead[..len], Sender { passed, outlet: &mut self.outlet })
    }

    /// Lets the next `len` bytes through. They are written by the next flush.
    pub fn pass(&mut self, len: usize) {
        self.passed += len;
    }

    pub async fn flush(&mut self) -> io::Result<()> {
        self.frame(0).1.flush().await?;
        self.inbox.consume(std::mem::take(&mut self.passed));
        self.outlet.written = 0;
        Ok(())
    }

    /// Drops the next `len` bytes.
    pub async fn skip(&mut self, len: usize) -> io::Result<()> {
        self.flush().await?;
        self.inbox.consume(len);
        Ok(())
    }

    /// Writes `frame` in place of the next `len` bytes, whose memory stands for it until it is out.
    pub async fn replace(&mut self, len: usize, frame: &[u8]) -> Result<(), Hangup> {
        self.flush().await?;
        let mut slices = [IoSlice::new(frame)];
        let mut writing = Box::pin(self.outlet.write(&mut slices));
        loop {
            match tokio::time::timeout(UNREAD_TIME_WHEN_WANTED, &mut writing).await {
                Ok(written) => break written?,
                Err(_) if self.inbox.is_wanted() => return Err(Hangup::Stalled),
                Err(_) => {}
            }
        }
        self.inbox.consume(len);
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
