//! Trying again while brokers restart and leaders move.

use std::time::Duration;

use backon::ExponentialBuilder;
use kafka_protocol::ResponseError;

use super::is_misconfigured;

/// A fault that no retry mends.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct Unfit(pub String);

/// Without end, and never slower than `delay_max`.
pub fn backoff(delay_max: Duration) -> ExponentialBuilder {
    ExponentialBuilder::new().with_min_delay(Duration::from_millis(25)).with_max_delay(delay_max).without_max_times()
}

/// For about three seconds, so that a producer's request has the cause before its time runs out.
pub fn briefly() -> ExponentialBuilder {
    backoff(Duration::from_millis(500)).with_max_times(9)
}

/// For about half a minute, as a command waits.
pub fn patiently() -> ExponentialBuilder {
    backoff(Duration::from_secs(1)).with_max_times(35)
}

pub fn is_passing(error: &anyhow::Error) -> bool {
    // A cluster that is starting may not have its brokers together yet.
    let is_passing_code =
        |code: &ResponseError| code.is_retriable() || *code == ResponseError::InvalidReplicationFactor;
    !error.is::<Unfit>() && !is_misconfigured(error) && error.downcast_ref().is_none_or(is_passing_code)
}

pub fn has_code(error: &anyhow::Error, code: ResponseError) -> bool {
    error.downcast_ref() == Some(&code)
}
