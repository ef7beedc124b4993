//! Connections to brokers, and the few requests that the proxy makes on its own behalf.

mod cluster;
mod connection;
mod partition;
mod socket;
mod topics;

pub use cluster::Cluster;
pub use partition::{Partition, StoredRecord};
pub use socket::{Reader, Socket, Writer};

/// Turns a reply's error code into an error.
fn check(code: i16) -> Result<(), kafka_protocol::ResponseError> {
    kafka_protocol::ResponseError::try_from_code(code).map_or(Ok(()), Err)
}

fn topic_name(name: &str) -> kafka_protocol::messages::TopicName {
    kafka_protocol::messages::TopicName(name.to_owned().into())
}
