//! The replies that a client is owed, in the order of its requests.
//!
//! Replies are matched by position, because a client may use any correlation id.

use std::collections::VecDeque;

use parking_lot::Mutex;
use tokio::sync::{Notify, oneshot};
use tokio::time::Instant;

use super::memory::Reservation;
use crate::gate::Plan;
use crate::wire::addresses::Rewrite;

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
    /// Dropped once every earlier request has had its reply.
    Mark(oneshot::Sender<()>),
    /// The client is sent nothing more.
    Farewell,
    /// No more requests come.
    End,
}

pub enum Treatment {
    Relay,
    ClampOffer,
    Readdress(Rewrite),
    ShareFetch(Rewrite),
    Settle(Forwarded),
    /// A step of a login. The sender is dropped once its result is known.
    Login(oneshot::Sender<()>),
    /// It answers a request of the proxy's own.
    Keep(oneshot::Sender<Vec<u8>>),
    Discard,
}

/// A Produce request that has gone to the broker.
pub struct Forwarded {
    pub plan: Plan,
    pub at: Instant,
    /// False if the client sent acks=0, and only the proxy reads the reply.
    pub client_awaits_reply: bool,
    pub _memory: Option<Reservation>,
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
    entries: VecDeque<Pending>,
    weight: usize,
}

impl Pending {
    fn weight(&self) -> usize {
        if let Self::FromBroker { treatment: Treatment::Settle(forwarded), .. } = self {
            1 + forwarded.plan.weight()
        } else {
            1
        }
    }

    fn is_own(&self) -> bool {
        !matches!(self, Self::FromBroker { .. })
    }
}

impl Queue {
    /// Comes before the request is written, so that its reply cannot come first.
    pub fn expect(&self, correlation_id: i32, version: i16, treatment: Treatment) {
        self.push(Pending::FromBroker { correlation_id, version, treatment });
    }

    pub fn push(&self, pending: Pending) {
        if pending.is_own() {
            self.unannounced.notify_one();
        }
        let mut state = self.state.lock();
        state.weight += pending.weight();
        state.entries.push_back(pending);
    }

    pub fn pop(&self) -> Option<Pending> {
        let mut state = self.state.lock();
        let pending = state.entries.pop_front()?;
        if state.weight >= WEIGHT_MAX {
            self.lighter.notify_one();
        }
        state.weight -= pending.weight();
        Some(pending)
    }

    pub fn is_empty(&self) -> bool {
        self.state.lock().entries.is_empty()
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
        while !self.state.lock().entries.front().is_some_and(Pending::is_own) {
            self.unannounced.notified().await;
        }
    }
}
