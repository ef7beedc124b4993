//! From the client to the broker. Each request is read whole before any of it is forwarded.

use std::convert::Infallible;
use std::sync::atomic::Ordering::Relaxed;

use kafka_protocol::messages::{ApiKey, ApiVersionsRequest};
use tokio::sync::oneshot;
use tokio::time::Instant;

use super::check::Checker;
use super::connection::Connection;
use super::divert::Diverter;
use super::hangup::Hangup;
use super::memory::Use;
use super::pending::{Forwarded, Pending, Treatment};
use super::pipe::Pipe;
use super::{Proxy, permission};
use crate::gate::Software;
use crate::wire::addresses;
use crate::wire::api::{self, Unsupported};
use crate::wire::frame::{self, REQUEST_START_BYTES, RequestStart, SIZE_BYTES};
use crate::wire::produce::ProduceRequest;
use crate::wire::sasl::{self, Handshake};

pub struct Requests<'c, 'p> {
    connection: &'c Connection<'p>,
    pipe: Pipe<'p>,
    checker: Checker<'c, 'p>,
    diverter: Diverter<'c, 'p>,
    /// Whether any request was forwarded that gets no reply.
    has_sent_unanswered: bool,
}

/// Reads the start of a request, and refuses what may not pass before any more of it is read. The
/// API is `None` for an ApiVersions that is too new, which has an answer.
pub fn read_start(bytes: &[u8], proxy: &Proxy, is_admitted: bool) -> Result<(RequestStart, Option<ApiKey>), Hangup> {
    read_size(bytes, proxy, is_admitted)?;
    let start = RequestStart::read(bytes)?;
    match proxy.cluster.upstream.admit(start.key, start.version) {
        Err(Unsupported::Version(ApiKey::ApiVersions, _)) => Ok((start, None)),
        Ok(key @ (ApiKey::ApiVersions | ApiKey::SaslHandshake | ApiKey::SaslAuthenticate)) => Ok((start, Some(key))),
        Ok(key) if !is_admitted => Err(Hangup::NotLoggedIn(key)),
        key => Ok((start, Some(key?))),
    }
}

/// The length of the next frame, if it is within the limit.
fn read_size(bytes: &[u8], proxy: &Proxy, is_admitted: bool) -> Result<usize, Hangup> {
    let frame_bytes = frame::len(bytes)?;
    let (limit, setting) = if is_admitted {
        (proxy.memory.limits.frame_bytes, "frame")
    } else {
        (proxy.limits.login_frame_bytes, "login_frame")
    };
    match bytes {
        _ if frame_bytes - SIZE_BYTES <= limit => Ok(frame_bytes),
        [0x16, 0x03, ..] => Err(Hangup::Tls("the client speaks TLS, and `listen.tls` is not set".into())),
        [b'P', b'R', b'O', b'X', ..] | [b'\r', b'\n', b'\r', b'\n', ..] => Err(Hangup::UnexpectedProxyHeader),
        _ => Err(Hangup::FrameTooLarge { bytes: frame_bytes - SIZE_BYTES, limit, setting }),
    }
}

impl<'c, 'p> Requests<'c, 'p> {
    pub fn new(connection: &'c Connection<'p>, pipe: Pipe<'p>) -> Self {
        Self {
            connection,
            pipe,
            checker: Checker::new(connection),
            diverter: Diverter::new(connection),
            has_sent_unanswered: false,
        }
    }

    pub async fn run(&mut self) -> Hangup {
        let Err(hangup) = self.forward_all().await;
        // The requests before a bad one are still forwarded, unless that is what failed.
        if !matches!(hangup, Hangup::Stalled) {
            _ = Box::pin(self.finish()).await;
        }
        self.pipe.abandon();
        self.connection.is_in_request.store(false, Relaxed);
        hangup
    }

    /// A broker can lose the last bytes of a connection that closes right behind them, under TLS above
    /// all. So acks=0 records are followed by a request whose reply shows that they were read.
    async fn finish(&mut self) -> Result<(), Hangup> {
        if self.has_sent_unanswered {
            let barrier =
                frame::encode_request(&ApiVersionsRequest::default(), 0, 0).map_err(Hangup::MalformedReply)?;
            self.connection.pending.expect(0, 0, Treatment::Discard);
            self.pipe.replace(0, &barrier).await?;
        }
        self.pipe.flush().await
    }

    async fn forward_all(&mut self) -> Result<Infallible, Hangup> {
        let Connection { pending, login, has_stirred, is_in_request, .. } = self.connection;
        loop {
            if pending.is_full() {
                self.pipe.flush().await?;
                pending.has_room().await;
            }
            if self.pipe.ahead().is_empty() {
                self.pipe.flush().await?;
                is_in_request.store(false, Relaxed);
                self.pipe.wait().await?;
                is_in_request.store(true, Relaxed);
            }
            has_stirred.store(true, Relaxed);
            let is_admitted = self.connection.is_admitted();
            self.pipe.charge_to(if is_admitted { Use::Requests(self.connection.client.node) } else { Use::Login });
            if login.lock().expects_bare_token() {
                Box::pin(self.forward_bare_token()).await?;
            } else {
                self.forward_request(is_admitted).await?;
            }
        }
    }

    async fn forward_request(&mut self, is_admitted: bool) -> Result<(), Hangup> {
        let Connection { proxy, pending, is_closing, .. } = self.connection;
        self.pipe.fill(REQUEST_START_BYTES).await?;
        let (start, key) = read_start(self.pipe.ahead(), proxy, is_admitted)?;
        self.pipe.fill(start.frame_bytes).await?;

        if start.key == ApiKey::ApiVersions as i16 && start.version >= 3 {
            let name = api::software_name(&self.pipe.ahead()[..start.frame_bytes], start.version);
            *self.connection.software.lock() = Software::named(name.unwrap_or_default());
        }
        match key {
            Some(ApiKey::Produce) => self.produce(start).await,
            _ if is_closing.load(Relaxed) => self.pipe.skip(start.frame_bytes).await,
            Some(key @ (ApiKey::SaslHandshake | ApiKey::SaslAuthenticate)) => Box::pin(self.log_in(start, key)).await,
            Some(key) => {
                pending.expect(start.correlation_id, start.version, treatment(key));
                self.pipe.pass(start.frame_bytes);
                Ok(())
            }
            None => {
                let offer = proxy.cluster.upstream.fallback_offer(start.correlation_id);
                pending.push(Pending::Made(offer.map_err(Hangup::MalformedReply)?));
                self.pipe.skip(start.frame_bytes).await
            }
        }
    }

    async fn produce(&mut self, start: RequestStart) -> Result<(), Hangup> {
        let Connection { proxy, pending, streams, software, is_closing, is_diverting, .. } = self.connection;
        let (frame, mut sender) = self.pipe.frame(start.frame_bytes);
        let request = ProduceRequest::parse(frame, start.version)?;
        let (client_awaits_reply, upstream) = (request.expects_reply(), proxy.cluster.upstream);
        let memory = self.checker.reserve(&request, &mut sender).await?;
        let (mut plan, arrived, mut at) = self.checker.decide(&request, frame.len(), &mut sender).await?;
        let is_dropped = || client_awaits_reply && is_closing.load(Relaxed) && !is_diverting.load(Relaxed);
        let mut _rebuilding_memory = None;
        scopeguard::defer!(is_diverting.store(false, Relaxed));
        if !plan.diversions.is_empty() {
            self.diverter.pass_clean(&mut plan, &request, arrived);
        }
        if !plan.diversions.is_empty() && !is_dropped() {
            is_diverting.store(true, Relaxed);
            _rebuilding_memory = Box::pin(self.diverter.divert(&mut plan, &request, arrived, &mut sender)).await?;
            at = Instant::now();
        }
        let software = *software.lock();
        if plan.refusal_spreads(&request, proxy.live.load().rules.refusal_scope, software)
            // Otherwise the answer for one topic would tell about a record for another that is not the client's.
            && Box::pin(permission::covers_all(self.connection, &request, &mut sender)).await?
        {
            plan.spread_refusal(&streams.lock());
        }
        if is_dropped() {
            return self.pipe.skip(start.frame_bytes).await;
        }
        if !streams.lock().note_request(&mut plan.decisions) {
            return Err(Hangup::TooManyStreams);
        }

        let changed = (!plan.is_untouched()).then(|| plan.apply(&request, upstream));
        let must_close = !client_awaits_reply && plan.defers();
        if client_awaits_reply || changed.is_some() {
            let forwarded = Forwarded { plan, at, client_awaits_reply, _memory: memory };
            pending.expect(start.correlation_id, start.version, Treatment::Settle(forwarded));
        } else {
            self.has_sent_unanswered = true;
            proxy.telemetry.note_produce(&plan, self.connection.peer(), at);
            if upstream.answers_acks_0() {
                pending.expect(start.correlation_id, start.version, Treatment::Discard);
            }
        }
        let Some(changed) = changed else {
            self.pipe.pass(start.frame_bytes);
            return Ok(());
        };
        sender.send(&mut changed.slices()).await?;
        self.pipe.skip(start.frame_bytes).await?;
        if must_close { Err(Hangup::Undecided) } else { Ok(()) }
    }

    async fn log_in(&mut self, start: RequestStart, key: ApiKey) -> Result<(), Hangup> {
        let Connection { login, pending, .. } = self.connection;
        let frame = &self.pipe.ahead()[..start.frame_bytes];
        let step = if key == ApiKey::SaslAuthenticate {
            login.lock().token(frame, start.version)?;
            frame.to_vec()
        } else {
            match login.lock().handshake(frame, start).map_err(Hangup::MalformedLogin)? {
                Handshake::Forward(step) => step,
                Handshake::Refuse { reply, mechanism } => {
                    pending.push(Pending::Made(reply));
                    return Err(Hangup::UnsupportedMechanism(mechanism));
                }
            }
        };
        self.take_login_step(start.frame_bytes, &step, (start.correlation_id, start.version)).await
    }

    async fn forward_bare_token(&mut self) -> Result<(), Hangup> {
        self.pipe.fill(SIZE_BYTES).await?;
        let frame_bytes = read_size(self.pipe.ahead(), self.connection.proxy, false)?;
        self.pipe.fill(frame_bytes).await?;
        let step = self
            .connection
            .login
            .lock()
            .bare_token(&self.pipe.ahead()[..frame_bytes])
            .map_err(Hangup::MalformedLogin)?;
        self.take_login_step(frame_bytes, &step, sasl::WRAPPED).await
    }

    /// Waits for the reply, which decides how the next frame is to be read.
    async fn take_login_step(
        &mut self,
        frame_bytes: usize,
        step: &[u8],
        (correlation_id, version): (i32, i16),
    ) -> Result<(), Hangup> {
        let (settle, settled) = oneshot::channel();
        self.connection.pending.expect(correlation_id, version, Treatment::Login(settle));
        self.pipe.replace(frame_bytes, step).await?;
        _ = settled.await;
        Ok(())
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
