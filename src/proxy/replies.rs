//! From the broker to the client. Replies that need no change stream through.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;

use anyhow::anyhow;
use tokio::time::Instant;

use super::connection::Connection;
use super::hangup::Hangup;
use super::pending::{Forwarded, Pending, Treatment};
use super::pipe::Pipe;
use crate::wire::addresses::Addressed;
use crate::wire::frame::{REPLY_START_BYTES, ReplyStart};
use crate::wire::produce_reply;
use crate::wire::share_fetch::{self, Step};

/// A larger ShareFetch reply is streamed.
const SHARE_FETCH_BYTES_HELD: usize = 64 << 10;
/// For the replies that are held whole. Metadata for a million partitions is under this.
const HELD_BYTES_MAX: usize = 100 << 20;

pub struct Replies<'c, 'p> {
    connection: &'c Connection<'p>,
    pipe: Pipe<'p>,
}

impl<'c, 'p> Replies<'c, 'p> {
    pub fn new(connection: &'c Connection<'p>, pipe: Pipe<'p>) -> Self {
        Self { connection, pipe }
    }

    pub async fn run(&mut self) -> Hangup {
        let Err(hangup) = self.forward_all().await;
        if !matches!(hangup, Hangup::Stalled) {
            _ = self.pipe.close().await;
        }
        if let Hangup::Tls(error) = hangup { Hangup::BrokerTls(error) } else { hangup }
    }

    async fn forward_all(&mut self) -> Result<Infallible, Hangup> {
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
            self.connection.has_stirred.store(true, Relaxed);
            match pending.pop().ok_or_else(|| unreadable(anyhow!("nothing was asked")))? {
                Pending::End => return Err(Hangup::Closed),
                Pending::Mark(reached) => drop(reached),
                Pending::Farewell => self.pipe.close().await?,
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
        let proxy = self.connection.proxy;
        let changed = match treatment {
            Treatment::Relay => return self.pipe.stream(len).await,
            Treatment::ShareFetch(_) if len > SHARE_FETCH_BYTES_HELD => {
                return Box::pin(self.stream_share_fetch(len)).await;
            }
            Treatment::ClampOffer => proxy.cluster.upstream.clamp_offer(self.hold(len).await?, version).map(Some),
            Treatment::Readdress(rewrite) | Treatment::ShareFetch(rewrite) => {
                rewrite(self.hold(len).await?, version, proxy).map(Some)
            }
            Treatment::Settle(forwarded) => return self.settle(len, version, forwarded).await,
            Treatment::Login(_settled) => {
                self.hold(len).await?;
                self.follow_login(len, version)
            }
            Treatment::Keep(keep) => {
                _ = keep.send(self.hold(len).await?.to_vec());
                return self.pipe.skip(len).await;
            }
            Treatment::Discard => {
                self.hold(len).await?;
                return self.pipe.skip(len).await;
            }
        };
        match changed.map_err(unreadable)? {
            Some(frame) => self.pipe.replace(len, &frame).await?,
            None => self.pipe.pass(len),
        }
        Ok(())
    }

    /// The records are counted before the producer hears of them.
    async fn settle(&mut self, len: usize, version: i16, mut forwarded: Forwarded) -> Result<(), Hangup> {
        let Connection { proxy, streams, software, .. } = self.connection;
        let mut reply = produce_reply::decode(self.hold(len).await?, version).map_err(unreadable)?;
        let is_changed =
            forwarded.plan.settle(&mut reply.body, version, *software.lock()) || !reply.body.node_endpoints.is_empty();
        reply.body.readdress(*proxy);
        streams.lock().note_reply(&forwarded.plan.decisions);

        let now = Instant::now();
        proxy.telemetry.metrics.broker_seconds.observe((now - forwarded.at).as_secs_f64());
        proxy.telemetry.note_produce(&forwarded.plan, self.connection.peer(), now);
        match (forwarded.client_awaits_reply, is_changed) {
            (true, false) => self.pipe.pass(len),
            (true, true) => {
                let frame = produce_reply::encode(&reply, version).map_err(unreadable)?;
                drop((reply, forwarded));
                self.pipe.replace(len, &frame).await?;
            }
            // As the broker would have done, had the records been good.
            (false, _) if forwarded.plan.broker_objected() => return Err(Hangup::Closed),
            (false, _) => self.pipe.skip(len).await?,
        }
        Ok(())
    }

    /// Returns what the client gets in place of the reply, if anything.
    fn follow_login(&self, len: usize, version: i16) -> anyhow::Result<Option<Vec<u8>>> {
        let mut login = self.connection.login.lock();
        let changed = login.reply(&self.pipe.ahead()[..len], version)?;
        if let Some(name) = login.name() {
            self.connection.login_name.get_or_init(|| name.into());
        }
        if !login.is_under_way() && !login.is_complete() {
            // The broker's own log shows only the proxy's address.
            self.connection.report(&Hangup::LoginRefused);
        }
        Ok(changed)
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

fn unreadable(error: impl Into<anyhow::Error>) -> Hangup {
    Hangup::MalformedReply(error.into())
}
