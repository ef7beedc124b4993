//! The life of one client connection. Both directions run in one task, so neither wakes a thread for
//! the other.

use std::future::poll_fn;
use std::io::IoSlice;
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, OnceLock};
use std::task::Poll;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpStream;
use tokio::sync::oneshot;
use tokio::time::{sleep, sleep_until, timeout};
use tokio_util::sync::CancellationToken;

use super::Proxy;
use super::arrival::{Client, Ends};
use super::departure::Watched;
use super::hangup::Hangup;
use super::inbox::Inbox;
use super::memory::Use;
use super::pending::{Pending, Queue, Treatment};
use super::pipe::{Outlet, Pipe, Sender};
use super::replies::Replies;
use super::requests::Requests;
use crate::gate::{Software, Streams};
use crate::kafka::socket;
use crate::telemetry::Peer;
use crate::wire::frame::RequestStart;
use crate::wire::sasl::Login;

/// How long the replies that are still owed may take, once no more requests come.
const LINGER: Duration = Duration::from_secs(30);
/// When the proxy stops, how long it looks for a moment with no request in flight,
const LULL_AWAITED_FOR: Duration = Duration::from_secs(2);
/// and how long a client that was seen off has to be silent before its socket is closed.
const SILENCE_BEFORE_CLOSING: Duration = Duration::from_millis(500);

/// What the two directions share. They never run at once, so nothing here is contended.
pub struct Connection<'p> {
    pub proxy: &'p Arc<Proxy>,
    pub client: &'p Client,
    pub pending: Queue,
    pub streams: Mutex<Streams>,
    pub software: Mutex<Software>,
    pub login: Mutex<Login>,
    pub login_name: OnceLock<String>,
    /// Set by every request and reply.
    pub has_stirred: AtomicBool,
    /// Whether a request has begun and is not forwarded yet.
    pub is_in_request: AtomicBool,
    /// Once set, no request that expects a reply is forwarded. Its client sends it again elsewhere.
    pub is_closing: AtomicBool,
    /// Whether the request in hand may have written to the quarantine, and so has to be answered.
    pub is_diverting: AtomicBool,
}

/// `node` is the broker that the port stands for, if any.
pub async fn serve(proxy: Arc<Proxy>, stream: TcpStream, peer: SocketAddr, node: Option<i32>) {
    let open = &proxy.telemetry.metrics.connections;
    open.inc();
    scopeguard::defer!(open.dec());
    // A token of its own, so that polling it takes no lock that all connections share.
    let stopping = proxy.stopping.child_token();
    // If this fails, so does the first read.
    _ = socket::tune(&stream);
    let mut client = Client { socket: Watched::new(stream), peer, node, subject: None, login_by: None };
    // Boxed, so that the connection does not carry the state of its handshakes for life.
    let Some(arrived) = Box::pin(stopping.run_until_cancelled(client.arrive(&proxy))).await else { return };
    let connection = Connection {
        proxy: &proxy,
        client: &client,
        pending: Queue::default(),
        streams: Mutex::default(),
        software: Mutex::default(),
        login: Mutex::default(),
        login_name: OnceLock::new(),
        has_stirred: AtomicBool::new(false),
        is_in_request: AtomicBool::new(true),
        is_closing: AtomicBool::new(false),
        is_diverting: AtomicBool::new(false),
    };
    let ended = match arrived {
        Ok(ends) => connection.run(ends, &stopping).await,
        Err(hangup) => hangup,
    };
    connection.report(&ended);
}

impl<'p> Connection<'p> {
    pub fn peer(&self) -> Peer<'_> {
        Peer {
            address: self.client.peer,
            principal: self.login_name.get().or(self.client.subject.as_ref()).map(String::as_str),
        }
    }

    /// Whether it has passed every login that the brokers ask for.
    pub fn is_admitted(&self) -> bool {
        let login = self.login.lock();
        !login.is_under_way() && (self.client.login_by.is_none() || login.is_complete())
    }

    /// Asks the broker on this connection, and so with the client's own rights. That is safe while
    /// one of its ordinary requests is held: it is logged in, and no login is under way.
    pub async fn ask_broker(
        &self,
        request: &mut [IoSlice<'_>],
        sender: &mut Sender<'_, '_>,
    ) -> Result<oneshot::Receiver<Vec<u8>>, Hangup> {
        let (start, (keep, kept)) = (RequestStart::read(&request[0])?, oneshot::channel());
        self.pending.expect(start.correlation_id, start.version, Treatment::Keep(keep));
        sender.send(request).await?;
        Ok(kept)
    }

    pub fn report(&self, hangup: &Hangup) {
        match hangup {
            Hangup::Closed => {}
            Hangup::Idle => self.proxy.telemetry.count_hangup(hangup.into()),
            _ => self.proxy.telemetry.note_hangup(self.peer(), hangup.into(), hangup),
        }
    }

    async fn run(&self, ends: Ends<'p>, stopping: &CancellationToken) -> Hangup {
        let Proxy { memory, telemetry, .. } = &**self.proxy;
        let to_broker = Outlet::to_broker(ends.broker.writer, &telemetry.metrics.request_bytes);
        let to_client = Outlet::to_client(ends.to_client, &telemetry.metrics.reply_bytes);
        let mut requests = Requests::new(self, Pipe::new(ends.from_client, to_broker));
        let mut replies =
            Replies::new(self, Pipe::new(Inbox::new(ends.broker.reader, memory, Use::Replies), to_client));
        let forward_requests = async {
            self.report(&requests.run().await);
            self.pending.push(Pending::End);
            Box::pin(sleep(LINGER)).await;
        };
        tokio::select! {
            biased;
            () = forward_requests => Hangup::Closed,
            hangup = replies.run() => hangup,
            hangup = self.run_out_of_time() => hangup,
            () = async { stopping.cancelled().await; Box::pin(self.see_off()).await } => Hangup::Closed,
        }
    }

    async fn run_out_of_time(&self) -> Hangup {
        const LOOKS: u32 = 4;
        if let Some(login_by) = self.client.login_by {
            sleep_until(login_by).await;
            if !self.login.lock().is_complete() {
                return Hangup::SlowHandshake;
            }
        }
        // Looking now and then is cheaper than moving a timer for every request.
        let mut quiet_looks = 0;
        while quiet_looks < LOOKS {
            sleep(self.proxy.limits.idle / LOOKS).await;
            quiet_looks = if self.has_stirred.swap(false, Relaxed) { 0 } else { quiet_looks + 1 };
        }
        Hangup::Idle
    }

    /// Answers every request that was forwarded, and then closes the sending side only. Closing both
    /// with requests unread would reset the connection on the last replies, and lose acks=0 records.
    async fn see_off(&self) {
        let is_lull = || self.pending.is_empty() && !self.is_in_request.load(Relaxed);
        _ = timeout(LULL_AWAITED_FOR, until(is_lull)).await;
        self.is_closing.store(true, Relaxed);
        until(|| !self.is_diverting.load(Relaxed)).await;
        self.pending.push(Pending::Farewell);
        loop {
            sleep(SILENCE_BEFORE_CLOSING).await;
            if !self.has_stirred.swap(false, Relaxed) && is_lull() {
                return;
            }
        }
    }
}

/// For a condition that only the two directions change. They are polled just before it, in the same
/// task, so it needs no waker.
async fn until(holds: impl Fn() -> bool) {
    poll_fn(|_| if holds() { Poll::Ready(()) } else { Poll::Pending }).await;
}
