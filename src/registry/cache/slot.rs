//! What is known of one schema id, and how long each part of it can be believed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::View;
use crate::gate::{Lookup, Registration};
use crate::registry::Outage;
use crate::registry::load::{Earlier, Loaded};

/// A schema in use is asked about again in the background at this age,
const RENEW_AFTER: Duration = Duration::from_secs(20);
/// and at this age its records wait for the answer. This is how long a delete can take to apply.
const EXPIRES_AFTER: Duration = Duration::from_secs(28);
/// A schema's text is read again at this age.
const TEXT_TRUSTED_FOR: Duration = Duration::from_secs(300);
const REFUSAL_REMEMBERED_FOR: Duration = Duration::from_millis(900);
const RETRY_AFTER: Duration = Duration::from_millis(500);
/// Longer than a request to the registry can take, so that an outage counts without a break.
const FAILURE_COUNTS_FOR: Duration = Duration::from_secs(10);
const HANGS_AFTER: Duration = Duration::from_secs(3);
/// A slot that holds no schema is dropped this long after its last news.
const EMPTY_KEPT_FOR: Duration = Duration::from_secs(10);
const ASKERS_MAX: usize = 64;

#[derive(Default)]
pub struct Slot {
    answer: Option<Answer>,
    pub flight: Option<Flight>,
    /// Set while the last fetch was a failure.
    failed_at: Option<Instant>,
    /// For each subject that the id was waited for in, when the first fetch that it waited for began.
    askers: HashMap<String, Instant>,
}

struct Answer {
    /// `None` if there is no such id.
    registration: Option<Arc<Registration>>,
    asked_at: Instant,
    answered_at: Instant,
    text_read_at: Instant,
}

#[derive(Clone)]
pub struct Flight {
    pub started: Instant,
    /// Changes when the fetch ends, to whether it was of use.
    pub landed: watch::Receiver<bool>,
}

impl Slot {
    pub fn lookup(&self, subject: &str, view: View) -> Lookup {
        let is_outage = self.flight.as_ref().is_some_and(|flight| view.now >= flight.started + HANGS_AFTER);
        let Some(answer) = &self.answer else { return Lookup { is_outage, ..Lookup::default() } };
        // A subject's first "no" holds only for requests that were already here, so that a version
        // passes right after it is registered. A producer that goes on is answered from memory.
        let is_second_no = || self.askers.get(subject).is_some_and(|&first| answer.asked_at > first);
        let is_current = answer.asked_at >= view.arrived
            || (view.now < answer.answered_at + REFUSAL_REMEMBERED_FOR && is_second_no());
        let must_wait =
            view.is_patient && !is_current && self.is_expired(view.now) && self.retry_at(view.now).is_none();
        Lookup { registration: answer.registration.clone().filter(|_| !must_wait), is_current, is_outage }
    }

    pub fn wants_renewal(&self, now: Instant) -> bool {
        self.known_since().is_some_and(|since| now >= since + RENEW_AFTER)
            && self.flight.is_none()
            && self.retry_at(now).is_none_or(|at| now >= at)
    }

    pub fn is_expired(&self, now: Instant) -> bool {
        self.known_since().is_some_and(|since| now >= since + EXPIRES_AFTER)
    }

    /// When the registry may be asked again, if it has just failed.
    pub fn retry_at(&self, now: Instant) -> Option<Instant> {
        self.failed_at
            .filter(|&failed_at| now < failed_at + FAILURE_COUNTS_FOR)
            .map(|failed_at| failed_at + RETRY_AFTER)
    }

    /// When the schema was last confirmed, if there is one.
    pub fn known_since(&self) -> Option<Instant> {
        self.answer.as_ref().filter(|answer| answer.registration.is_some()).map(|answer| answer.asked_at)
    }

    pub fn is_unusable(&self) -> bool {
        self.registration().is_some_and(|registration| registration.schema.is_err())
    }

    pub fn is_spent(&self, now: Instant) -> bool {
        let last_news = self.failed_at.or(self.answer.as_ref().map(|answer| answer.answered_at));
        self.flight.is_none() && self.registration().is_none() && last_news.is_none_or(|at| now >= at + EMPTY_KEPT_FOR)
    }

    pub fn earlier(&self, now: Instant) -> Option<Earlier> {
        let answer = self.answer.as_ref()?;
        Some(Earlier {
            registration: answer.registration.clone()?,
            is_trusted: now < answer.text_read_at + TEXT_TRUSTED_FOR,
        })
    }

    /// Notes that a request waits for the fetch that is under way.
    pub fn note_asker(&mut self, subject: &str) {
        if self.askers.len() >= ASKERS_MAX {
            self.askers.clear();
        }
        if let Some(flight) = &self.flight {
            self.askers.entry(subject.to_owned()).or_insert(flight.started);
        }
    }

    /// Takes the result of a fetch, and returns whether it was of use.
    pub fn land(&mut self, loaded: Result<Option<Loaded>, Outage>, asked_at: Instant, now: Instant) -> bool {
        self.flight = None;
        self.failed_at = loaded.is_err().then_some(now);
        let Ok(loaded) = loaded else { return false };
        let is_news = loaded.as_ref().is_some_and(|loaded| {
            self.registration().is_none_or(|known| known.versions() != loaded.registration.versions())
        });
        let is_of_use = is_news || self.is_expired(now);
        let kept_text = self.answer.as_ref().filter(|_| loaded.as_ref().is_some_and(|loaded| loaded.kept_schema));
        let text_read_at = kept_text.map_or(now, |earlier| earlier.text_read_at);
        let registration = loaded.map(|loaded| Arc::new(loaded.registration));
        self.answer = Some(Answer { registration, asked_at, answered_at: now, text_read_at });
        is_of_use
    }

    fn registration(&self) -> Option<&Arc<Registration>> {
        self.answer.as_ref()?.registration.as_ref()
    }
}
