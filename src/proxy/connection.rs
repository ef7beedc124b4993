//! The life of one client connection. Both directions run in one task, so neither wakes a thread for
//! the other.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::net::TcpStream;

use super::Proxy;
use super::hangup::Hangup;
use super::inbox::Inbox;
use super::memory::Direction;
use super::pending::{Pending, Queue};
use super::pipe::{Outlet, Pipe};
use super::replies::Replies;
use super::requests::{self, Requests};
use crate::gate::Streams;
use crate::kafka::Socket;
use crate::wire::frame::REQUEST_START_BYTES;

/// How long the replies that are still owed may take, once no more requests come.
const LINGER: Duration = Duration::from_secs(30);

/// What the two directions share.
pub struct Connection {
    pub proxy: Arc<Proxy>,
    pub peer: SocketAddr,
    pub pending: Queue,
    pub streams: Mutex<Streams>,
}

/// `node` is the broker that the port stands for, or `None` on the bootstrap port.
pub async fn serve(proxy: Arc<Proxy>, stream: TcpStream, peer: SocketAddr, node: Option<i32>) {
    let connection = Connection { proxy, peer, pending: Queue::default(), streams: Mutex::default() };
    let open = &connection.proxy.telemetry.metrics.connections;
    open.inc();
    scopeguard::defer!(open.dec());
    if let Err(hangup) = connection.run(stream, node).await {
        connection.report(&hangup);
    }
}

impl Connection {
    async fn run(&self, stream: TcpStream, node: Option<i32>) -> Result<(), Hangup> {
        let Proxy { memory, cluster, telemetry, .. } = &*self.proxy;
        let client = Socket::new(stream)?;
        let mut from_client = Inbox::new(client.reader, memory, Direction::Requests);
        // Port scans and health checks never reach a broker.
        from_client.fill(REQUEST_START_BYTES).await?;
        requests::read_start(from_client.bytes(), &self.proxy)?;
        let broker = Box::pin(cluster.connect(node)).await.map_err(|error| {
            self.proxy.listeners.look_again();
            Hangup::BrokerUnreachable(error)
        })?;

        let to_broker = Outlet::to_broker(broker.writer, &telemetry.metrics.request_bytes);
        let to_client = Outlet::to_client(client.writer, &telemetry.metrics.reply_bytes);
        let mut requests = Requests::new(self, Pipe::new(from_client, to_broker));
        let mut replies =
            Replies::new(self, Pipe::new(Inbox::new(broker.reader, memory, Direction::Replies), to_client));
        let forward_requests = async {
            self.report(&requests.run().await);
            self.pending.push(Pending::End);
            Box::pin(tokio::time::sleep(LINGER)).await;
        };
        tokio::select! {
            biased;
            () = forward_requests => Ok(()),
            ended = replies.run() => ended,
        }
    }

    fn report(&self, hangup: &Hangup) {
        if !matches!(hangup, Hangup::Closed) {
            self.proxy.telemetry.note_hangup(self.peer, hangup.into(), hangup);
        }
    }
}
