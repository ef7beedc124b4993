//! What the registry said in answer to each query, and one fetch at a time for what it has not.

mod asker;
mod line;
mod slot;
mod store;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

pub use asker::Asker;
use dashmap::DashMap;
use slot::{Flight, Slot};
pub use store::{Store, TOPIC as STORE_TOPIC};
use tokio::sync::{Notify, watch};
use tokio::time::Instant;

use super::load::{self, Loaded};
use super::{Answer, Source};
use crate::gate::{Lookup, Query};
use crate::telemetry::Telemetry;

/// Beyond this, the schemas that were used longest ago are forgotten.
const SCHEMAS_MAX: usize = 20_000;
/// Fetches under way at once. With the default rate limit, the last of them waits about ten seconds.
const FLIGHTS_MAX: usize = 256;
const BUSY_FLIGHTS: usize = 32;
const BUSY_DELAY: Duration = Duration::from_millis(50);
const SWEEP_EVERY: Duration = Duration::from_secs(10);

pub struct Cache {
    source: Arc<dyn Source>,
    telemetry: Arc<Telemetry>,
    slots: DashMap<Query, Slot>,
    /// Tells the store that a slot has news.
    changed: Notify,
    flights: Arc<tokio::sync::Semaphore>,
    last_fetch_failed: AtomicBool,
}

/// The cache as one request sees it.
#[derive(Clone, Copy)]
pub struct View {
    /// When the request was read. Whatever was registered before that must be found.
    pub arrived: Instant,
    pub now: Instant,
    /// Whether to wait for news of a schema that was last seen long ago.
    pub is_patient: bool,
}

impl Cache {
    pub fn new(source: Arc<dyn Source>, telemetry: Arc<Telemetry>) -> Arc<Self> {
        let flights = Arc::new(tokio::sync::Semaphore::new(FLIGHTS_MAX));
        let (slots, changed) = Default::default();
        Arc::new(Self { source, telemetry, slots, changed, flights, last_fetch_failed: false.into() })
    }

    /// Answers from memory. An ageing answer is renewed in the background.
    pub fn lookup(self: &Arc<Self>, query: &Query, subject: &str, view: View) -> Lookup {
        let found = self.slots.get(query).map(|slot| (slot.lookup(subject, view), slot.wants_renewal(view.now)));
        let (mut lookup, wants_renewal) = found.unwrap_or_default();
        lookup.is_outage |= self.last_fetch_failed.load(Ordering::Relaxed);
        if wants_renewal && self.pace_delay(view.now).is_zero() {
            self.join_flight(query, None);
        }
        let metrics = &self.telemetry.metrics;
        if lookup.registrations.is_some() || lookup.is_current { &metrics.cache_hits } else { &metrics.cache_misses }
            .inc();
        lookup
    }

    /// Keeps the cache within its limits. It never returns.
    pub async fn sweep(&self) {
        let mut ticks = tokio::time::interval(SWEEP_EVERY);
        loop {
            let now = ticks.tick().await;
            self.slots.retain(|query, slot| !slot.is_spent(query, now));
            let mut ages: Vec<_> =
                self.slots.iter().filter_map(|slot| Some((slot.known_since()?, slot.key().clone()))).collect();
            ages.sort_unstable_by_key(|(since, _)| *since);
            for (_, query) in &ages[..ages.len().saturating_sub(SCHEMAS_MAX)] {
                self.slots.remove(query);
            }
            let unusable = self.slots.iter().filter(|slot| slot.is_unusable()).count();
            self.telemetry.metrics.unusable_schemas.set(unusable as i64);
        }
    }

    /// How long work that can wait should, so that it leaves the registry's rate to work that cannot.
    fn pace_delay(&self, now: Instant) -> Duration {
        let delay = self.source.pace().map_or(Duration::ZERO, |pace| pace.lock().delay_sparing_half(now));
        // Fetches that have only just started are not in the rate yet.
        let is_busy = FLIGHTS_MAX - self.flights.available_permits() >= BUSY_FLIGHTS;
        if is_busy { delay.max(BUSY_DELAY) } else { delay }
    }

    /// The fetch for a query, started if there is none. `None` if too many are under way.
    fn join_flight(self: &Arc<Self>, query: &Query, subject: Option<&str>) -> Option<Flight> {
        let permit = self.flights.clone().try_acquire_owned();
        let mut slot =
            if permit.is_ok() { self.slots.entry(query.clone()).or_default() } else { self.slots.get_mut(query)? };
        if slot.flight.is_none() {
            let (permit, started) = (permit.ok()?, Instant::now());
            let (land, landed) = watch::channel(false);
            slot.flight = Some(Flight { started, landed });
            // A task of its own, so that a producer that stops waiting does not cancel it for the rest.
            let (cache, subject, earlier) = (self.clone(), subject.map(str::to_owned), slot.earlier(started));
            let query = query.clone();
            tokio::spawn(async move {
                let loaded = load::load(&*cache.source, &query, subject.as_deref(), earlier).await;
                cache.report(&query, &loaded);
                let mut slot = cache.slots.entry(query).or_default();
                land.send_replace(slot.land(loaded, started, Instant::now()));
                if slot.unsaved().is_some() {
                    cache.changed.notify_one();
                }
                drop(permit);
            });
        }
        if let Some(subject) = subject {
            slot.note_asker(subject);
        }
        slot.flight.clone()
    }

    fn report(&self, query: &Query, loaded: &Answer<Loaded>) {
        let metrics = &self.telemetry.metrics;
        if loaded.is_ok() { &metrics.registry_answers } else { &metrics.registry_errors }.inc();
        match (loaded, self.last_fetch_failed.swap(loaded.is_err(), Ordering::Relaxed)) {
            (Err(outage), false) => {
                tracing::warn!(error = outage.0, "the schema registry does not answer; known schemas keep working")
            }
            (Ok(_), true) => tracing::info!("the schema registry answers again"),
            _ => {}
        }
        if let Ok(Some(Loaded { registrations, .. })) = loaded
            && let Some(error) = registrations.iter().find_map(|registration| registration.schema.as_ref().err())
            && !self.slots.get(query).is_some_and(|slot| slot.is_unusable())
        {
            metrics.unusable_schemas.inc();
            tracing::error!(schema = %query, error = error.0, "cannot load a schema");
        }
    }
}

#[cfg(test)]
mod tests;
