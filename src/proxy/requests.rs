//! From the client to the broker. Each request is read whole before any of it is forwarded.

use std::convert::Infallible;

use kafka_protocol::messages::ApiKey;

use super::Proxy;
use super::check::Checker;
use super::connection::Connection;
use super::hangup::Hangup;
use super::pending::{Pending, Treatment};
use super::pipe::Pipe;
use crate::wire::addresses;
use crate::wire::api::Unsupported;
use crate::wire::frame::{REQUEST_START_BYTES, RequestStart, SIZE_BYTES};
use crate::wire::produce::ProduceRequest;

pub struct Requests<'c> {
    connection: &'c Connection,
    pipe: Pipe<'c>,
    checker: Checker<'c>,
}

/// Reads the start of a request, and refuses what may not pass before any more of it is read. The
/// API is `None` for an ApiVersions that is too new, which has an answer.
pub fn read_start(bytes: &[u8], proxy: &Proxy) -> Result<(RequestStart, Option<ApiKey>), Hangup> {
    const TLS_HANDSHAKE: [u8; 2] = [0x16, 0x03];
    let start = RequestStart::read(bytes)?;
    let (size, limit) = (start.frame_bytes - SIZE_BYTES, proxy.memory.limits.frame_bytes);
    if size > limit {
        return Err(if bytes.starts_with(&TLS_HANDSHAKE) {
            Hangup::UnexpectedTls
        } else {
            Hangup::FrameTooLarge { bytes: size, limit }
        });
    }
    match proxy.cluster.upstream.admit(start.key, start.version) {
        Err(Unsupported::Version(ApiKey::ApiVersions, _)) => Ok((start, None)),
        admitted => Ok((start, Some(admitted?))),
    }
}

impl<'c> Requests<'c> {
    pub fn new(connection: &'c Connection, pipe: Pipe<'c>) -> Self {
        Self { connection, pipe, checker: Checker::new(connection) }
    }

    pub async fn run(&mut self) -> Hangup {
        let Err(hangup) = self.forward_all().await;
        // The requests before a bad one are still forwarded, and what is behind it is let go.
        if self.pipe.flush().await.is_ok() {
            _ = self.pipe.skip(self.pipe.ahead().len()).await;
        }
        hangup
    }

    async fn forward_all(&mut self) -> Result<Infallible, Hangup> {
        let Connection { proxy, pending, .. } = self.connection;
        loop {
            if pending.is_full() {
                self.pipe.flush().await?;
                pending.has_room().await;
            }
            self.pipe.fill(REQUEST_START_BYTES).await?;
            let (start, key) = read_start(self.pipe.ahead(), proxy)?;
            self.pipe.fill(start.frame_bytes).await?;

            self.checker.client_named_itself |= start.key == ApiKey::ApiVersions as i16 && start.version >= 3;
            match key {
                Some(ApiKey::Produce) => self.produce(start).await?,
                Some(key) => {
                    pending.expect(start, treatment(key));
                    self.pipe.pass(start.frame_bytes);
                }
                None => {
                    let offer = proxy.cluster.upstream.fallback_offer(start.correlation_id);
                    pending.push(Pending::Made(offer.map_err(Hangup::MalformedReply)?));
                    self.pipe.skip(start.frame_bytes).await?;
                }
            }
        }
    }

    async fn produce(&mut self, start: RequestStart) -> Result<(), Hangup> {
        let Connection { proxy, peer, pending, streams } = self.connection;
        let (frame, mut sender) = self.pipe.frame(start.frame_bytes);
        let request = ProduceRequest::parse(frame, start.version)?;
        let (mut plan, decided_at) = self.checker.decide(&request, frame.len(), &mut sender).await?;
        if !streams.lock().note_request(&plan.decisions) {
            return Err(Hangup::TooManyStreams);
        }

        let changed = (!plan.is_untouched()).then(|| plan.apply(&request, proxy.cluster.upstream));
        let must_close = !request.expects_reply() && plan.defers();
        if request.expects_reply() {
            pending.expect(start, Treatment::Settle { plan, forwarded_at: decided_at });
        } else {
            proxy.telemetry.note_produce(&plan, *peer, decided_at);
            if proxy.cluster.upstream.answers_acks_0() && !matches!(changed, Some(None)) {
                pending.expect(start, Treatment::Discard);
            }
        }
        let Some(changed) = changed else {
            self.pipe.pass(start.frame_bytes);
            return Ok(());
        };
        if let Some(frame) = changed {
            sender.send(&mut frame.slices()).await?;
        }
        self.pipe.skip(start.frame_bytes).await?;
        if must_close { Err(Hangup::Undecided) } else { Ok(()) }
    }
}

fn treatment(key: ApiKey) -> Treatment {
    match (key, addresses::rewriter(key)) {
        (ApiKey::ApiVersions, _) => Treatment::ClampOffer,
        (ApiKey::ShareFetch, Some(rewrite)) => Treatment::ShareFetch(rewrite),
        (_, Some(rewrite)) => Treatment::Readdress(rewrite),
        (_, None) => Treatment::Relay,
    }
}
