//! What operators see: metrics, and logs that no client can flood.

mod bounded;
mod logs;
mod metrics;

use std::net::SocketAddr;

use logs::ClientLog;
pub use metrics::Metrics;
use tokio::time::Instant;

use crate::gate::{Decision, Plan};

/// Longer ids are cut in labels and logs.
const CLIENT_ID_CHARS_MAX: usize = 100;

/// Is shown every decision on a guarded topic, with the client id if there were violations.
pub type Observer = Box<dyn Fn(&Decision, &str) + Send + Sync>;

#[derive(Clone, Copy)]
pub struct Peer<'a> {
    pub address: SocketAddr,
    /// The name that it logged in with, or else its certificate's subject.
    pub principal: Option<&'a str>,
}

pub struct Telemetry {
    pub metrics: Metrics,
    log: ClientLog,
    observer: Option<Observer>,
}

impl Telemetry {
    pub fn new(observer: Option<Observer>) -> Self {
        Self { metrics: Metrics::new(), log: ClientLog::default(), observer }
    }

    /// Takes note of a request whose fate is known.
    pub fn note_produce(&self, plan: &Plan, peer: Peer, now: Instant) {
        let client_id = printable(&plan.client_id);
        for decision in &plan.decisions {
            let Some(guard) = &decision.guard else { continue };
            self.metrics.count(decision, guard, &client_id);
            if decision.violations_stand() && decision.broker_agreed() {
                self.log.violations(guard, decision.partition(), &client_id, peer, now);
            }
            if let Some(observer) = &self.observer {
                observer(decision, &client_id);
            }
        }
    }

    /// Takes note of a connection that the proxy ends. `cause` is one of a few fixed words.
    pub fn note_hangup(&self, peer: Peer, cause: &'static str, detail: &dyn std::fmt::Display) {
        self.count_hangup(cause);
        self.log.hangup(peer, cause, detail, Instant::now());
    }

    /// Takes note of a batch that could not be set aside. `step` is one of a few fixed words.
    pub fn note_quarantine_failure(&self, topic: &str, step: &'static str, error: &anyhow::Error) {
        self.metrics.quarantine_failures.with_label_values(&[step]).inc();
        self.log.quarantine_failure(topic, step, &format!("{error:#}"), Instant::now());
    }

    /// [`Telemetry::note_hangup`] for a cause that is too ordinary for the log.
    pub fn count_hangup(&self, cause: &'static str) {
        self.metrics.hangups.with_label_values(&[cause]).inc();
    }
}

/// A client's own words, made safe for labels, logs and terminals.
fn printable(text: &str) -> String {
    text.chars()
        .take(CLIENT_ID_CHARS_MAX)
        .map(|letter| if letter.is_control() { char::REPLACEMENT_CHARACTER } else { letter })
        .collect()
}
