//! Byte streams to brokers and from clients. What is above this does not know their transport.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Context;
use rustls::ClientConfig;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncWrite, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;

use crate::wire::addresses::Address;

const CONNECT_TIME_MAX: Duration = Duration::from_secs(5);
/// Finds peers that vanished without closing, and keeps load balancers from dropping idle connections.
const KEEPALIVE_AFTER: Duration = Duration::from_secs(60);
/// One TLS record. By itself rustls reads 4 KiB at a time.
const TLS_READ_BYTES: usize = 17 << 10;

pub type Reader = Box<dyn AsyncRead + Send + Sync + Unpin>;
pub type Writer = Box<dyn AsyncWrite + Send + Sync + Unpin>;

pub struct Socket {
    pub reader: Reader,
    pub writer: Writer,
}

impl Socket {
    pub fn new(stream: impl AsyncRead + AsyncWrite + Send + Sync + 'static) -> Self {
        let (reader, writer) = tokio::io::split(stream);
        Self { reader: Box::new(reader), writer: Box::new(writer) }
    }

    pub async fn connect(address: &Address, tls: Option<Arc<ClientConfig>>) -> anyhow::Result<Self> {
        let connecting = async {
            let stream = TcpStream::connect((&*address.host, address.port)).await?;
            tune(&stream)?;
            let Some(tls) = tls else { return anyhow::Ok(Self::new(stream)) };
            let handshake = TlsConnector::from(tls).connect(address.host.clone().try_into()?, under_tls(stream));
            Ok(Self::new(handshake.await.map_err(explain_tls)?))
        };
        let connected =
            tokio::time::timeout(CONNECT_TIME_MAX, connecting).await.unwrap_or_else(|late| Err(late.into()));
        connected.with_context(|| format!("cannot connect to {address}"))
    }
}

fn explain_tls(error: io::Error) -> anyhow::Error {
    let hint = match error.kind() {
        io::ErrorKind::UnexpectedEof | io::ErrorKind::ConnectionReset => {
            "; if that listener has no TLS, remove `kafka.tls`"
        }
        _ if error.to_string().contains("CaUsedAsEndEntity") => {
            "; a broker's certificate must not be that of an authority, as `openssl req -x509` makes it"
        }
        _ => "",
    };
    anyhow::Error::new(error).context(format!("the TLS handshake failed{hint}"))
}

pub fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    SockRef::from(stream).set_tcp_keepalive(&TcpKeepalive::new().with_time(KEEPALIVE_AFTER))
}

pub fn under_tls<S: AsyncRead>(stream: S) -> BufReader<S> {
    BufReader::with_capacity(TLS_READ_BYTES, stream)
}
