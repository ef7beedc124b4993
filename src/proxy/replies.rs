//! From the broker to the client. Replies that need no change stream through.

use anyhow::anyhow;
use kafka_protocol::messages::ProduceResponse;
use tokio::time::Instant;

use super::connection::Connection;
use super::hangup::Hangup;
use super::pending::{Pending, Treatment};
use super::pipe::Pipe;
use crate::gate::Plan;
use crate::wire::addresses::Addressed;
use crate::wire::frame::{REPLY_START_BYTES, Reply, ReplyStart};
use crate::wire::share_fetch::{self, Step};

/// A larger ShareFetch reply is streamed.
const SHARE_FETCH_BYTES_HELD: usize = 64 << 10;
/// For the replies that are held whole. Metadata for a million partitions is under this.
const HELD_BYTES_MAX: usize = 100 << 20;

pub struct Replies<'c> {
    connection: &'c Connection,
    pipe: Pipe<'c>,
}

impl<'c> Replies<'c> {
    pub fn new(connection: &'c Connection, pipe: Pipe<'c>) -> Self {
        Self { connection, pipe }
    }

    /// Ends well once every request has its reply and no more come.
    pub async fn run(&mut self) -> Result<(), Hangup> {
        let ended = self.forward_all().await;
        self.pipe.flush().await?;
        ended
    }

    async fn forward_all(&mut self) -> Result<(), Hangup> {
        let pending = &self.connection.pending;
        loop {
            if self.pipe.ahead().is_empty() {
                self.pipe.flush().await?;
                tokio::select! {
                    biased;
                    () = pending.next_is_own() => {}
                    read = self.pipe.wait() => read?,
                }
            }
            match pending.pop().ok_or_else(|| unreadable(anyhow!("nothing was asked")))? {
                Pending::End => return Ok(()),
                Pending::Made(frame) => self.pipe.replace(0, &frame).await?,
                Pending::FromBroker { correlation_id, version, treatment } => {
                    self.pipe.fill(REPLY_START_BYTES).await?;
                    let start = ReplyStart::read(self.pipe.ahead()).map_err(unreadable)?;
                    if start.correlation_id != correlation_id {
                        return Err(unreadable(anyhow!("it answers another request")));
                    }
                    self.forward(start.frame_bytes, version, treatment).await?;
                }
            }
        }
    }

    async fn forward(&mut self, len: usize, version: i16, treatment: Treatment) -> Result<(), Hangup> {
        let proxy = &self.connection.proxy;
        let changed = match treatment {
            Treatment::Relay => return self.pipe.stream(len).await,
            Treatment::ShareFetch(_) if len > SHARE_FETCH_BYTES_HELD => {
                return Box::pin(self.stream_share_fetch(len)).await;
            }
            Treatment::ClampOffer => proxy.cluster.upstream.clamp_offer(self.hold(len).await?, version).map(Some),
            Treatment::Readdress(rewrite) | Treatment::ShareFetch(rewrite) => {
                rewrite(self.hold(len).await?, version, proxy).map(Some)
            }
            Treatment::Settle { plan, forwarded_at } => {
                let connection = self.connection;
                settle(connection, plan, forwarded_at, self.hold(len).await?, version)
            }
            Treatment::Keep(keep) => {
                _ = keep.send(self.hold(len).await?.to_vec());
                return Ok(self.pipe.skip(len).await?);
            }
            Treatment::Discard => {
                self.hold(len).await?;
                return Ok(self.pipe.skip(len).await?);
            }
        };
        match changed.map_err(unreadable)? {
            Some(frame) => self.pipe.replace(len, &frame).await?,
            None => self.pipe.pass(len),
        }
        Ok(())
    }

    async fn hold(&mut self, len: usize) -> Result<&[u8], Hangup> {
        if len > HELD_BYTES_MAX {
            return Err(unreadable(anyhow!("it is over {} MiB", HELD_BYTES_MAX >> 20)));
        }
        self.pipe.fill(len).await?;
        Ok(&self.pipe.ahead()[..len])
    }

    async fn stream_share_fetch(&mut self, mut left: usize) -> Result<(), Hangup> {
        let mut scan = share_fetch::Scan::default();
        loop {
            let shown = self.pipe.ahead().len().min(left);
            match scan.step(&self.pipe.ahead()[..shown]).map_err(unreadable)? {
                Step::Relay(len) if len <= left => {
                    self.pipe.stream(len).await?;
                    left -= len;
                }
                Step::NeedMore if shown < left => _ = self.hold((2 * shown + 1).min(left)).await?,
                Step::Addresses => {
                    let blank = share_fetch::blank_addresses(self.hold(left).await?).map_err(unreadable)?;
                    return self.pipe.replace(left, &blank).await;
                }
                Step::Relay(_) | Step::NeedMore => return Err(unreadable(anyhow!("it ends too early"))),
            }
        }
    }
}

/// Returns the reply to a Produce if it has to change. The records are counted before the producer
/// hears of them.
fn settle(
    connection: &Connection,
    mut plan: Plan,
    forwarded_at: Instant,
    frame: &[u8],
    version: i16,
) -> anyhow::Result<Option<Vec<u8>>> {
    let Connection { proxy, peer, streams, .. } = connection;
    let mut reply = Reply::<ProduceResponse>::decode(frame, version)?;
    let is_changed = plan.settle(&mut reply.body, version) || !reply.body.node_endpoints.is_empty();
    reply.body.readdress(proxy);
    streams.lock().note_reply(&plan.decisions);

    let now = Instant::now();
    proxy.telemetry.metrics.broker_seconds.observe((now - forwarded_at).as_secs_f64());
    proxy.telemetry.note_produce(&plan, *peer, now);
    is_changed.then(|| reply.encode()).transpose()
}

fn unreadable(error: impl Into<anyhow::Error>) -> Hangup {
    Hangup::MalformedReply(error.into())
}
