//! What is known in answer to one query, and how long each part of it can be believed.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;
use tokio::time::Instant;

use super::View;
use crate::gate::{Lookup, Query, Registration};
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
/// Records pass on the strength of a missing subject where it is optional, so that is kept for longer.
const MISSING_SUBJECT_KEPT_FOR: Duration = Duration::from_secs(600);
const ASKERS_MAX: usize = 64;

#[derive(Default)]
pub struct Slot {
    answer: Option<Answer>,
    pub flight: Option<Flight>,
    /// Set while the last fetch was a failure.
    failed_at: Option<Instant>,
    /// For each subject that the id was waited for in, when the first fetch that it waited for began.
    askers: HashMap<String, Instant>,
    /// It counts the changes to the answer.
    revision: u64,
    pub saved_revision: u64,
}

struct Answer {
    /// `None` if there is no such id or subject.
    registrations: Option<Arc<[Registration]>>,
    /// Whether it comes from an earlier run, and so is of any age.
    is_restored: bool,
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
    pub fn restored(registrations: Arc<[Registration]>, now: Instant) -> Self {
        let registrations = Some(registrations);
        let answer = Answer { registrations, is_restored: true, asked_at: now, answered_at: now, text_read_at: now };
        Self { answer: Some(answer), ..Self::default() }
    }

    pub fn lookup(&self, subject: &str, view: View) -> Lookup {
        let is_outage = self.flight.as_ref().is_some_and(|flight| view.now >= flight.started + HANGS_AFTER);
        let Some(answer) = &self.answer else { return Lookup { is_outage, ..Lookup::default() } };
        // A subject's first "no" holds only for requests that were already here, so that a version
        // passes right after it is registered. A producer that goes on is answered from memory.
        let is_second_no = || self.askers.get(subject).is_some_and(|&first| answer.asked_at > first);
        let is_recent = answer.asked_at >= view.arrived
            || (view.now < answer.answered_at + REFUSAL_REMEMBERED_FOR && is_second_no());
        let is_current = is_recent && !answer.is_restored;
        let must_wait =
            view.is_patient && !is_current && self.is_expired(view.now) && self.retry_at(view.now).is_none();
        let registrations = answer.registrations.clone().filter(|_| !must_wait);
        Lookup { registrations, is_current, was_missing: answer.registrations.is_none(), is_outage }
    }

    pub fn wants_renewal(&self, now: Instant) -> bool {
        self.is_as_old_as(RENEW_AFTER, now) && self.flight.is_none() && self.retry_at(now).is_none_or(|at| now >= at)
    }

    pub fn is_expired(&self, now: Instant) -> bool {
        self.is_as_old_as(EXPIRES_AFTER, now)
    }

    /// When the registry may be asked again, if it has just failed.
    pub fn retry_at(&self, now: Instant) -> Option<Instant> {
        self.failed_at
            .filter(|&failed_at| now < failed_at + FAILURE_COUNTS_FOR)
            .map(|failed_at| failed_at + RETRY_AFTER)
    }

    /// When the schema was last confirmed, if there is one.
    pub fn known_since(&self) -> Option<Instant> {
        self.answer.as_ref().filter(|answer| answer.registrations.is_some()).map(|answer| answer.asked_at)
    }

    pub fn is_unusable(&self) -> bool {
        self.registrations().is_some_and(|all| all.iter().any(|registration| registration.schema.is_err()))
    }

    pub fn is_spent(&self, query: &Query, now: Instant) -> bool {
        let kept_for = if matches!(query, Query::Id(_)) { EMPTY_KEPT_FOR } else { MISSING_SUBJECT_KEPT_FOR };
        let last_news = self.failed_at.or(self.answer.as_ref().map(|answer| answer.answered_at));
        self.flight.is_none() && self.registrations().is_none() && last_news.is_none_or(|at| now >= at + kept_for)
    }

    pub fn earlier(&self, now: Instant) -> Option<Earlier> {
        let answer = self.answer.as_ref()?;
        Some(Earlier {
            registrations: answer.registrations.clone()?,
            is_trusted: !answer.is_restored && now < answer.text_read_at + TEXT_TRUSTED_FOR,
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
        let kept_text = self.answer.as_ref().filter(|_| loaded.as_ref().is_some_and(|loaded| loaded.kept_schema));
        let text_read_at = kept_text.map_or(now, |earlier| earlier.text_read_at);
        let registrations = loaded.map(|loaded| Arc::from(loaded.registrations));
        let is_change = registrations.as_ref() != self.registrations();
        let is_of_use = (is_change && registrations.is_some()) || self.is_expired(now);
        if is_change {
            self.revision += 1;
            // Those who waited may have got a "yes", so the next "no" is a first one again.
            self.askers.clear();
        }
        self.answer = Some(Answer { registrations, is_restored: false, asked_at, answered_at: now, text_read_at });
        is_of_use
    }

    /// The revision and the answer, if the store lacks them.
    pub fn unsaved(&self) -> Option<(u64, Option<Arc<[Registration]>>)> {
        (self.revision != self.saved_revision).then(|| (self.revision, self.registrations().cloned()))
    }

    fn is_as_old_as(&self, age: Duration, now: Instant) -> bool {
        self.answer.as_ref().is_some_and(|answer| answer.is_restored)
            || self.known_since().is_some_and(|since| now >= since + age)
    }

    fn registrations(&self) -> Option<&Arc<[Registration]>> {
        self.answer.as_ref()?.registrations.as_ref()
    }
}
