//! Connections to brokers, and the few requests that the proxy makes on its own behalf.

mod account;
mod cluster;
mod connection;
mod partition;
mod producers;
pub mod retry;
pub mod socket;
pub mod tls;
mod topics;

pub use account::{Grant, Sasl, Security, Token};
pub use cluster::Cluster;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::TopicName;
pub use partition::{Edge, Fetched, INFLATED_BYTES_MAX, Partition, Stored};
pub use socket::{Reader, Socket, Writer};

const NO_ANSWER: &str = "the broker did not answer for the partition";

/// The time as Kafka counts it.
pub fn now_ms() -> i64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_millis() as i64)
}

/// The broker answered, and the config does not suit it.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Misconfigured(String);

/// Whether only a change of config would help, as with a wrong password or an untrusted certificate.
pub fn is_misconfigured(error: &anyhow::Error) -> bool {
    let from_tls = |error: &std::io::Error| error.get_ref().is_some_and(|cause| cause.is::<rustls::Error>());
    error.is::<Misconfigured>() || error.downcast_ref().is_some_and(from_tls)
}

/// Turns a reply's error code into an error.
fn check(code: i16) -> Result<(), ResponseError> {
    ResponseError::try_from_code(code).map_or(Ok(()), Err)
}

fn topic_name(name: &str) -> TopicName {
    TopicName(name.to_owned().into())
}
