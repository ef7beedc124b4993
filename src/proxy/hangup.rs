//! Why a connection ends.

use std::io;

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
    #[error("the client speaks TLS, and this port does not")]
    UnexpectedTls,
    #[error(transparent)]
    Unsupported(#[from] Unsupported),
    #[error("a frame of {bytes} bytes is over the limit of {limit}; if that is meant, raise limits.frame")]
    FrameTooLarge { bytes: usize, limit: usize },
    #[error("a frame stalled halfway")]
    Stalled,
    #[error("records sent with acks=0 got no verdict, and closing is the only way to say so")]
    Undecided,
    #[error("too many producers on one connection wait to retry")]
    TooManyStreams,
    #[error("{0:#}")]
    BrokerUnreachable(anyhow::Error),
    #[error("the broker's reply cannot be read: {0:#}")]
    MalformedReply(anyhow::Error),
}

impl From<io::Error> for Hangup {
    fn from(_: io::Error) -> Self {
        Self::Closed
    }
}
