//! A new connection, up to its first request: who it is from, and which broker it is for.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use proxy_header::ParseConfig;
use proxy_header::io::ProxiedStream;
use rustls::ClientConfig;
use tokio::time::{Instant, timeout, timeout_at};
use tokio_rustls::TlsAcceptor;

use super::departure::Watched;
use super::hangup::Hangup;
use super::inbox::Inbox;
use super::memory::Use;
use super::{Proxy, requests};
use crate::kafka::tls::About;
use crate::kafka::{Socket, Writer, socket};
use crate::wire::frame::REQUEST_START_BYTES;

/// What is known of a client. It is filled in as the connection proceeds.
pub struct Client {
    pub socket: Watched,
    pub peer: SocketAddr,
    /// The broker that it wants, or `None` for any.
    pub node: Option<i32>,
    /// The subject of its certificate.
    pub subject: Option<String>,
    /// When it has to be logged in, where brokers ask for that.
    pub login_by: Option<Instant>,
}

pub struct Ends<'p> {
    pub from_client: Inbox<'p>,
    pub to_client: Writer,
    pub broker: Socket,
}

impl Client {
    pub async fn arrive<'p>(&mut self, proxy: &'p Proxy) -> Result<Ends<'p>, Hangup> {
        let handshake_by = Instant::now() + proxy.limits.handshake;
        self.login_by = proxy.cluster.security.load().sasl.is_some().then_some(handshake_by);
        let socket = timeout_at(handshake_by, self.shake_hands(proxy)).await.map_err(|_| Hangup::SlowHandshake)??;
        let tls = self.broker_tls(proxy)?;
        if let Some(node) = self.node {
            proxy.await_broker(node).await?;
        }

        // Port scans and health checks never reach a broker.
        let mut from_client = Inbox::new(socket.reader, &proxy.memory, Use::Login);
        let first_request = from_client.fill(REQUEST_START_BYTES);
        match self.login_by {
            Some(login_by) => timeout_at(login_by, first_request).await.map_err(|_| Hangup::SlowHandshake)??,
            None => timeout(proxy.limits.idle, first_request).await.map_err(|_| Hangup::Idle)??,
        }
        requests::read_start(from_client.bytes(), proxy, self.login_by.is_none())?;
        let broker = Box::pin(proxy.cluster.connect(self.node, tls)).await.map_err(Hangup::BrokerUnreachable)?;
        Ok(Ends { from_client, to_client: socket.writer, broker })
    }

    async fn shake_hands(&mut self, proxy: &Proxy) -> Result<Socket, Hangup> {
        let stream = self.socket.clone();
        let listen = &proxy.listeners.settings;
        let stream = if listen.proxy_protocol {
            let config = ParseConfig { include_tlvs: false, ..ParseConfig::default() };
            let read = ProxiedStream::create_from_tokio(stream, config).await;
            read.map_err(|error| {
                if error.kind() == io::ErrorKind::InvalidData { Hangup::NoProxyHeader } else { Hangup::Closed }
            })?
        } else {
            ProxiedStream::unproxied(stream)
        };
        self.peer = stream.proxy_header().proxied_address().map_or(self.peer, |proxied| proxied.source);

        let Some(tls) = proxy.live.load().tls.clone() else { return Ok(Socket::new(stream)) };
        let stream = Box::pin(TlsAcceptor::from(tls).accept(socket::under_tls(stream))).await.map_err(tls_failure)?;
        let session = stream.get_ref().1;
        let certificate = session.peer_certificates().and_then(<[_]>::first);
        self.subject = certificate
            .map(About::read)
            .transpose()
            .map_err(|error| Hangup::Tls(error.to_string()))?
            .map(|about| about.subject);
        if let Some(sni) = &listen.sni {
            self.node = session.server_name().and_then(|name| sni.node(name));
        }
        Ok(Socket::new(stream))
    }

    /// A client's traffic goes under its own identity or under none, never under the proxy's account.
    fn broker_tls(&self, proxy: &Proxy) -> Result<Option<Arc<ClientConfig>>, Hangup> {
        let security = proxy.cluster.security.load();
        let Some(tls) = &security.tls else { return Ok(None) };
        if tls.identities.is_empty() {
            return Ok(Some(tls.anonymous.clone()));
        }
        let subject = self.subject.as_deref().unwrap_or_default();
        tls.identities.get(subject).cloned().map(Some).ok_or_else(|| Hangup::UnmappedCertificate(subject.into()))
    }
}

fn tls_failure(error: io::Error) -> Hangup {
    match error.downcast::<rustls::Error>() {
        Ok(rustls::Error::InvalidMessage(_)) => Hangup::Tls("the client does not speak TLS".into()),
        Ok(error) => Hangup::Tls(error.to_string()),
        Err(_) => Hangup::Closed,
    }
}
