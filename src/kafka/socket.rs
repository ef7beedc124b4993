//! Byte streams to brokers and from clients. What is above this does not know their transport.

use std::io;
use std::time::Duration;

use anyhow::Context;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;

use crate::wire::addresses::Address;

const CONNECT_TIME_MAX: Duration = Duration::from_secs(5);
/// Finds peers that vanished without closing, and keeps load balancers from dropping idle connections.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);

pub type Reader = Box<dyn AsyncRead + Send + Sync + Unpin>;
pub type Writer = Box<dyn AsyncWrite + Send + Sync + Unpin>;

pub struct Socket {
    pub reader: Reader,
    pub writer: Writer,
}

impl Socket {
    pub fn new(stream: TcpStream) -> io::Result<Self> {
        stream.set_nodelay(true)?;
        SockRef::from(&stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_AFTER))?;
        let (reader, writer) = stream.into_split();
        Ok(Self { reader: Box::new(reader), writer: Box::new(writer) })
    }

    pub async fn connect(address: &Address) -> anyhow::Result<Self> {
        let connecting = tokio::time::timeout(CONNECT_TIME_MAX, TcpStream::connect((&*address.host, address.port)));
        let connected = connecting.await.unwrap_or_else(|_| Err(io::ErrorKind::TimedOut.into()));
        connected.and_then(Self::new).with_context(|| format!("cannot connect to {address}"))
    }
}
