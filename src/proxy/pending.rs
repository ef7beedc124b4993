//! The replies that a client is owed, in the order of its requests.
//!
//! Replies are matched by position, because a client may use any correlation id.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use crate::gate::Plan;
use crate::wire::addresses::Rewrite;
use crate::wire::frame::RequestStart;

/// Requests, partitions and bad records that may await their reply before reading stops. A broker
/// works on one request of a connection at a time, so more would gain nothing.
const WEIGHT_MAX: usize = 1024;

pub enum Pending {
    FromBroker {
        correlation_id: i32,
        version: i16,
        treatment: Treatment,
    },
    /// A reply that the proxy made.
    Made(Vec<u8>),
    /// No more requests come.
    End,
}

pub enum Treatment {
    Relay,
    ClampOffer,
    Readdress(Rewrite),
    ShareFetch(Rewrite),
    Settle {
        plan: Plan,
        forwarded_at: Instant,
    },
    /// It answers a request of the proxy's own.
    Keep(oneshot::Sender<Vec<u8>>),
    Discard,
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    /// Signals an entry that no bytes from the broker will announce.
    unannounced: Notify,
    lighter: Notify,
}

#[derive(Default)]
struct State {
    entries: VecDeque<(Pending, usize)>,
    weight: usize,
}

impl Queue {
    /// Comes before the request is written, so that its reply cannot come first.
    pub fn expect(&self, RequestStart { correlation_id, version, .. }: RequestStart, treatment: Treatment) {
        self.push(Pending::FromBroker { correlation_id, version, treatment });
    }

    pub fn push(&self, pending: Pending) {
        let weight = match &pending {
            Pending::FromBroker { treatment: Treatment::Settle { plan, .. }, .. } => 1 + plan.weight(),
            Pending::FromBroker { .. } => 1,
            Pending::Made(_) | Pending::End => {
                self.unannounced.notify_one();
                1
            }
        };
        let mut state = self.state.lock();
        state.weight += weight;
        state.entries.push_back((pending, weight));
    }

    pub fn pop(&self) -> Option<Pending> {
        let mut state = self.state.lock();
        let (pending, weight) = state.entries.pop_front()?;
        if state.weight >= WEIGHT_MAX {
            self.lighter.notify_one();
        }
        state.weight -= weight;
        Some(pending)
    }

    pub fn is_full(&self) -> bool {
        self.state.lock().weight >= WEIGHT_MAX
    }

    pub async fn has_room(&self) {
        while self.is_full() {
            self.lighter.notified().await;
        }
    }

    /// Waits until the next entry needs nothing from the broker.
    pub async fn next_is_own(&self) {
        while !matches!(self.state.lock().entries.front(), Some((Pending::Made(_) | Pending::End, _))) {
            self.unannounced.notified().await;
        }
    }
}
