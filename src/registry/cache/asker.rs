//! How long one connection waits for the registry, and how much it may ask of it.

use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout_at};

use super::slot::Flight;
use super::{Cache, View};
use crate::gate::{Stake, Wanted};
use crate::rate::RateLimit;

/// How long a request is held for a verdict. The least patient clients time out after ten seconds.
const HOLD: Duration = Duration::from_secs(4);
/// How long a fetch is waited for by records that can do without it,
const SHORT_WAIT: Duration = Duration::from_secs(1);
/// and how long if the last one failed.
const GLANCE: Duration = Duration::from_millis(250);
/// After a hold has run out, the requests queued behind it are hardly held for this long.
const RESPITE: Duration = Duration::from_secs(1);
const HOLD_IN_RESPITE: Duration = Duration::from_millis(50);
/// Fetches that bring nothing, as made-up ids cause them.
const IN_VAIN_PER_SECOND: u32 = 10;
const IN_VAIN_IN_BURST: u32 = 40;
/// For this long after one, a connection leaves half of the registry's rate to the others.
const IN_VAIN_COUNTS_FOR: Duration = Duration::from_secs(10);

pub struct Asker {
    in_vain: RateLimit,
    last_in_vain: Option<Instant>,
    respite_until: Option<Instant>,
}

enum Waited {
    Landed {
        was_of_use: bool,
    },
    /// The records can do without the answer, and it is slow to come.
    LongEnough,
}

impl Default for Asker {
    fn default() -> Self {
        Self { in_vain: RateLimit::new(IN_VAIN_PER_SECOND, IN_VAIN_IN_BURST), last_in_vain: None, respite_until: None }
    }
}

impl Asker {
    /// Waits for one round of fetches. Returns the least stake that is worth another, if any is.
    pub async fn ask(
        &mut self,
        cache: &Arc<Cache>,
        wanted: &[Wanted],
        View { arrived, is_patient, .. }: View,
    ) -> Option<Stake> {
        let in_respite = self.respite_until.is_some_and(|until| arrived < until);
        let deadline = arrived + if in_respite { HOLD_IN_RESPITE } else { HOLD };
        let round =
            timeout_at(deadline, join_all(wanted.iter().map(|wanted| self.wait_for(cache, wanted, is_patient)))).await;

        let (now, mut least) = (Instant::now(), Stake::Report);
        for (waited, wanted) in round.iter().flatten().zip(wanted) {
            match waited {
                Waited::Landed { was_of_use: true } => {}
                Waited::Landed { was_of_use: false } => {
                    self.in_vain.spend(now);
                    self.last_in_vain = Some(now);
                }
                Waited::LongEnough if wanted.stake == Stake::Report => least = least.max(Stake::Check),
                Waited::LongEnough => least = Stake::Delivery,
            }
        }
        if now >= deadline && !in_respite {
            self.respite_until = Some(now + RESPITE);
        }
        (now < deadline).then_some(least)
    }

    async fn wait_for(&self, cache: &Arc<Cache>, wanted: &Wanted, is_patient: bool) -> Waited {
        loop {
            let now = Instant::now();
            let state = cache
                .slots
                .get(&wanted.query)
                .map(|slot| (slot.retry_at(now), slot.is_expired(now), slot.flight.is_some()));
            let (retry_at, is_expired, is_in_flight) = state.unwrap_or_default();
            let patience = match (wanted.stake, retry_at) {
                (_, None) if is_expired && is_patient => Some(SHORT_WAIT),
                (Stake::Delivery, _) | (Stake::Check, None) => None,
                (Stake::Report, None) => Some(SHORT_WAIT),
                (_, Some(_)) => Some(GLANCE),
            };
            let delay = self.delay(cache, now).max(retry_at.map_or(Duration::ZERO, |retry_at| retry_at - now));
            let flight =
                (is_in_flight || delay.is_zero()).then(|| cache.join_flight(&wanted.query, Some(&wanted.subject)));
            match (flight.flatten(), patience) {
                (Some(flight), None) => return landing(flight).await,
                (Some(flight), Some(patience)) => {
                    return timeout_at(flight.started + patience, landing(flight)).await.unwrap_or(Waited::LongEnough);
                }
                (None, None) => sleep(if delay.is_zero() { GLANCE } else { delay }).await,
                (None, Some(_)) => return Waited::LongEnough,
            }
        }
    }

    /// How long until this connection may start a fetch.
    fn delay(&self, cache: &Cache, now: Instant) -> Duration {
        let gives_way = self.last_in_vain.is_some_and(|last| now < last + IN_VAIN_COUNTS_FOR);
        if gives_way { self.in_vain.delay(now).max(cache.pace_delay(now)) } else { Duration::ZERO }
    }
}

async fn landing(mut flight: Flight) -> Waited {
    let was_of_use = flight.landed.changed().await.is_ok() && *flight.landed.borrow();
    Waited::Landed { was_of_use }
}
