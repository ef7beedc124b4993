//! Log lines that clients cause. Most client libraries hide a rejection's reason from their users,
//! so the first of each kind is logged, and repeats are left to the metrics.

use std::collections::HashSet;
use std::fmt::Display;
use std::hash::{BuildHasher, Hash};
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

use super::Peer;
use crate::gate::{Cause, Guard};
use crate::rate::RateLimit;

/// A kind that goes on is logged again after this long.
const REPEAT_AFTER: Duration = Duration::from_secs(300);
const LINES_PER_SECOND: u32 = 10;
const LINES_IN_BURST: u32 = 100;

#[derive(Default)]
pub struct ClientLog {
    violations: Mutex<Sieve>,
    hangups: Mutex<Sieve>,
    quarantine_failures: Mutex<Sieve>,
}

impl ClientLog {
    pub fn violations(&self, guard: &Guard, partition: i32, client_id: &str, peer: Peer, now: Instant) {
        for violation in &guard.findings.explained {
            let reason = violation.cause.reason();
            let field = match &violation.cause {
                Cause::Payload(fault) => fault.path.fields().collect(),
                _ => Vec::new(),
            };
            let kind = (&guard.topic, client_id, peer.address.ip(), peer.principal, violation.part, reason, field);
            let Some(suppressed) = self.violations.lock().admit(kind, now) else { continue };
            tracing::warn!(
                topic = &*guard.topic,
                partition,
                client_id,
                peer = %peer.address, principal = peer.principal,
                action = <&str>::from(guard.action),
                part = <&str>::from(violation.part),
                reason = <&str>::from(reason),
                violation = violation.to_string(),
                suppressed,
                "bad record"
            );
        }
    }

    pub fn quarantine_failure(&self, topic: &str, step: &str, error: &str, now: Instant) {
        let Some(suppressed) = self.quarantine_failures.lock().admit((topic, step, error), now) else { return };
        tracing::error!(topic, step, error, suppressed, "cannot quarantine");
    }

    pub fn hangup(&self, peer: Peer, cause: &str, detail: &dyn Display, now: Instant) {
        let detail = detail.to_string();
        let Some(suppressed) = self.hangups.lock().admit((peer.address.ip(), peer.principal, &detail), now) else {
            return;
        };
        tracing::warn!(peer = %peer.address, principal = peer.principal, cause, detail, suppressed, "closed a client connection");
    }
}

/// Lets through the first of each kind, up to a rate. The rate also bounds what it remembers.
struct Sieve {
    logged: HashSet<u64>,
    forget_at: Option<Instant>,
    rate: RateLimit,
    suppressed: u64,
}

impl Default for Sieve {
    fn default() -> Self {
        Self {
            logged: HashSet::new(),
            forget_at: None,
            rate: RateLimit::new(LINES_PER_SECOND, LINES_IN_BURST),
            suppressed: 0,
        }
    }
}

impl Sieve {
    /// If this is to be logged, returns how many lines the rate limit cost since the last one.
    fn admit(&mut self, kind: impl Hash, now: Instant) -> Option<u64> {
        if self.forget_at.is_none_or(|forget_at| now >= forget_at) {
            self.logged.clear();
            self.forget_at = Some(now + REPEAT_AFTER);
        }
        let kind = self.logged.hasher().hash_one(kind);
        if self.logged.contains(&kind) {
            return None;
        }
        if !self.rate.try_spend(now) {
            self.suppressed += 1;
            return None;
        }
        self.logged.insert(kind);
        Some(std::mem::take(&mut self.suppressed))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_kind_is_logged_once_and_a_flood_is_counted() {
        let (mut sieve, start) = (Sieve::default(), Instant::now());
        assert_eq!([sieve.admit("a", start), sieve.admit("a", start)], [Some(0), None]);
        assert_eq!((0..1000).filter_map(|kind| sieve.admit(kind, start)).count(), 99);
        assert_eq!(sieve.admit(999, start + Duration::from_secs(1)), Some(901));
        assert_eq!(sieve.admit("a", start + REPEAT_AFTER), Some(0));
    }
}
