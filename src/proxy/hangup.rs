//! Why a connection ends.

use std::io;

use kafka_protocol::messages::ApiKey;

use crate::wire::Malformed;
use crate::wire::api::Unsupported;

#[derive(Debug, thiserror::Error, strum::IntoStaticStr)]
#[strum(serialize_all = "snake_case")]
pub enum Hangup {
    /// The client or the broker went away, which is their right.
    #[error("the peer closed the connection")]
    Closed,
    #[error("a request cannot be read: {0}")]
    MalformedRequest(#[from] Malformed),
    #[error("a step of the login cannot be read: {0}")]
    MalformedLogin(anyhow::Error),
    #[error("TLS failed: {0}")]
    Tls(String),
    #[error("the broker ended TLS ({0}); if it asks for certificates, check this client's in `kafka.identities`")]
    BrokerTls(String),
    #[error("the client's certificate, {0:?}, is not in `kafka.identities`")]
    UnmappedCertificate(String),
    #[error("`listen.proxy_protocol` is on, and the connection does not start with a PROXY header")]
    NoProxyHeader,
    #[error("the connection starts with a PROXY header, and `listen.proxy_protocol` is off")]
    UnexpectedProxyHeader,
    #[error("the client sent {0:?} without having logged in")]
    NotLoggedIn(ApiKey),
    #[error("the broker refused the client's login")]
    LoginRefused,
    #[error("the SASL mechanism {0:?} is not supported")]
    UnsupportedMechanism(String),
    #[error("the handshake and login took longer than `limits.handshake`")]
    SlowHandshake,
    #[error("nothing was sent for `limits.idle`")]
    Idle,
    #[error("{0} connections are open; if that is meant, raise `limits.connections` or the limit on open files")]
    TooManyConnections(usize),
    #[error(transparent)]
    Unsupported(#[from] Unsupported),
    #[error("a frame of {bytes} bytes is over the limit of {limit}; if that is meant, raise `limits.{setting}`")]
    FrameTooLarge { bytes: usize, limit: usize, setting: &'static str },
    #[error("a frame stalled halfway")]
    Stalled,
    #[error(
        "records sent with acks=0 can be neither judged nor stored just now, and closing is the only way to say so"
    )]
    Undecided,
    #[error("a request was given up, because its client has probably sent it again")]
    Stale,
    #[error("too many producers on one connection wait to retry")]
    TooManyStreams,
    #[error("{0:#}")]
    BrokerUnreachable(anyhow::Error),
    #[error("the broker's reply cannot be read: {0:#}")]
    MalformedReply(anyhow::Error),
}

impl From<io::Error> for Hangup {
    fn from(error: io::Error) -> Self {
        error.downcast::<rustls::Error>().map_or(Self::Closed, |error| Self::Tls(error.to_string()))
    }
}
