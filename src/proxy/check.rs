//! Runs the gate on a Produce request, and gets it whatever it asks for: a topic's name from the
//! broker, a schema from the registry, or more room on another thread.

use std::cell::RefCell;
use std::io::IoSlice;
use std::sync::Arc;
use std::time::Duration;

use tokio::time::Instant;
use uuid::Uuid;

use super::Proxy;
use super::connection::Connection;
use super::hangup::Hangup;
use super::memory::Reservation;
use super::pipe::Sender;
use super::topic_names;
use crate::gate::{Attempt, Effort, Knowledge, Lookup, Need, Plan, Query, Stake, Topics};
use crate::registry::{Asker, View};
use crate::wire::codec::Inflater;
use crate::wire::produce::ProduceRequest;

/// Up to these sizes, a check takes a few milliseconds at most and runs among the other connections.
const INLINE_FRAME_BYTES_MAX: usize = 4 << 20;
const INLINE_ROOM_BYTES: usize = 2 << 20;
const INLINE_ROOMS: usize = 4;
/// Tried before the whole limit, so that several large batches can be checked at once.
const LARGE_ROOM_BYTES: usize = 16 << 20;
/// How many of the largest batches one request may hold before the rest are told to try again.
const LARGE_ROOMS: usize = 8;
const UNRESERVED_PARTITIONS_MAX: usize = 1000;
const PLAN_BYTES_PER_PARTITION: usize = 400;
/// By then the client has given up.
const RESERVE_TIME_MAX: Duration = Duration::from_secs(30);
/// A connection that has been checking for this long lets the others run.
const TURN: Duration = Duration::from_millis(2);

thread_local! {
    static INFLATER: RefCell<Option<Inflater>> = const { RefCell::new(None) };
}

pub struct Checker<'c, 'p> {
    connection: &'c Connection<'p>,
    asker: Asker,
    checked_this_turn: Duration,
}

/// How far one request has come.
struct Progress {
    arrived: Instant,
    /// `None` while it is checked inline.
    room_bytes: Option<usize>,
    asked_broker: bool,
    asked_registry: bool,
    waits_from: Option<Stake>,
    in_registry: Duration,
}

impl<'c, 'p> Checker<'c, 'p> {
    pub fn new(connection: &'c Connection<'p>) -> Self {
        Self { connection, asker: Asker::default(), checked_this_turn: Duration::ZERO }
    }

    /// Takes the memory for the plan of a request with very many partitions.
    pub async fn reserve(
        &self,
        request: &ProduceRequest<'_>,
        sender: &mut Sender<'_, '_>,
    ) -> Result<Option<Reservation>, Hangup> {
        if request.entries.len() <= UNRESERVED_PARTITIONS_MAX {
            return Ok(None);
        }
        sender.flush().await?;
        let reserving = self.connection.proxy.memory.plans.reserve(request.entries.len() * PLAN_BYTES_PER_PARTITION);
        Box::pin(tokio::time::timeout(RESERVE_TIME_MAX, reserving)).await.map(Some).map_err(|_| Hangup::Stalled)
    }

    /// Returns the plan, when the request was taken up, and when the plan was made.
    pub async fn decide(
        &mut self,
        request: &ProduceRequest<'_>,
        frame_bytes: usize,
        sender: &mut Sender<'_, '_>,
    ) -> Result<(Plan, Instant, Instant), Hangup> {
        if self.checked_this_turn > TURN {
            self.checked_this_turn = Duration::ZERO;
            sender.flush().await?;
            tokio::task::yield_now().await;
        }
        let arrived = Instant::now();
        let waits_from = Some(Stake::Report);
        let mut progress = Progress {
            arrived,
            room_bytes: None,
            asked_broker: false,
            asked_registry: false,
            waits_from,
            in_registry: Duration::ZERO,
        };
        let plan = match self.attempt_inline(request, frame_bytes, &progress, arrived) {
            Ok(plan) => plan,
            // Boxed, so that the usual case and idle connections do not carry its state.
            Err(need) => Box::pin(self.decide_slowly(need, request, frame_bytes, &mut progress, sender)).await?,
        };

        let (metrics, decided_at) = (&self.connection.proxy.telemetry.metrics, Instant::now());
        let in_proxy = (decided_at - arrived).saturating_sub(progress.in_registry);
        self.checked_this_turn += in_proxy;
        metrics.proxy_seconds.observe(in_proxy.as_secs_f64());
        if progress.asked_registry {
            metrics.registry_seconds.observe(progress.in_registry.as_secs_f64());
        }
        Ok((plan, arrived, decided_at))
    }

    async fn decide_slowly(
        &mut self,
        mut need: Need,
        request: &ProduceRequest<'_>,
        frame_bytes: usize,
        progress: &mut Progress,
        sender: &mut Sender<'_, '_>,
    ) -> Result<Plan, Hangup> {
        let Proxy { cache, memory, .. } = &**self.connection.proxy;
        sender.flush().await?;
        loop {
            match need {
                Need::TopicNames(ids) => {
                    self.learn_names(&ids, sender).await?;
                    progress.asked_broker = true;
                    // That was a wait for the broker, so the registry's time starts now.
                    progress.arrived = Instant::now();
                }
                Need::Schemas(wanted) => {
                    let started = Instant::now();
                    let waits_from = self.asker.ask(cache, &wanted, progress.view(started)).await;
                    progress.waits_from = waits_from.zip(progress.waits_from).map(|(now, before)| now.max(before));
                    progress.asked_registry = true;
                    progress.in_registry += started.elapsed();
                }
                Need::Room => {
                    let wanted = if progress.room_bytes.is_none() { LARGE_ROOM_BYTES } else { usize::MAX };
                    progress.room_bytes = Some(wanted.min(memory.limits.batch_bytes));
                }
            }
            let planned = match progress.room_bytes {
                None => self.attempt_inline(request, frame_bytes, progress, Instant::now()),
                Some(room_bytes) => {
                    let _room = memory.inflation.reserve(room_bytes).await;
                    let is_utmost = room_bytes == memory.limits.batch_bytes;
                    tokio::task::block_in_place(|| {
                        self.attempt(
                            request,
                            Effort::new(&mut Inflater::new(room_bytes), LARGE_ROOMS, is_utmost),
                            progress,
                            Instant::now(),
                        )
                    })
                }
            };
            match planned {
                Ok(plan) => return Ok(plan),
                Err(next) => need = next,
            }
        }
    }

    fn attempt_inline(
        &self,
        request: &ProduceRequest,
        frame_bytes: usize,
        progress: &Progress,
        now: Instant,
    ) -> Result<Plan, Need> {
        if frame_bytes > INLINE_FRAME_BYTES_MAX {
            return Err(Need::Room);
        }
        let room_bytes = INLINE_ROOM_BYTES.min(self.connection.proxy.memory.limits.batch_bytes);
        INFLATER.with_borrow_mut(|inflater| {
            let inflater = inflater.get_or_insert_with(|| Inflater::new(room_bytes));
            self.attempt(request, Effort::new(inflater, INLINE_ROOMS, false), progress, now)
        })
    }

    fn attempt(
        &self,
        request: &ProduceRequest,
        effort: Effort,
        progress: &Progress,
        now: Instant,
    ) -> Result<Plan, Need> {
        let Connection { proxy, streams, .. } = self.connection;
        let &Progress { asked_broker, asked_registry, waits_from, .. } = progress;
        let attempt = Attempt {
            rules: &proxy.live.load().rules,
            knowledge: &Known { proxy, view: progress.view(now) },
            streams: &streams.lock(),
            topics: &***proxy,
            principal: self.connection.peer().principal,
            asked_broker,
            asked_registry,
            waits_from,
        };
        attempt.plan(request, effort)
    }

    async fn learn_names(&self, ids: &[Uuid], sender: &mut Sender<'_, '_>) -> Result<(), Hangup> {
        let query = topic_names::query(ids).map_err(Hangup::MalformedReply)?;
        let kept = self.connection.ask_broker(&mut [IoSlice::new(&query)], sender).await?;
        let reply = sender.unless_in_the_way(kept).await?.map_err(|_| Hangup::Closed)?;
        self.connection.proxy.topic_names.learn(&reply).map_err(Hangup::MalformedReply)
    }
}

impl Progress {
    fn view(&self, now: Instant) -> View {
        View { arrived: self.arrived, now, is_patient: self.waits_from == Some(Stake::Report) }
    }
}

struct Known<'a> {
    proxy: &'a Proxy,
    view: View,
}

impl Topics for Proxy {
    fn name(&self, id: Uuid) -> Option<Arc<str>> {
        self.topic_names.get(id)
    }

    fn has_cuts(&self, topic: &str) -> bool {
        self.quarantine.ledger.snapshots().has_topic(topic)
    }

    fn can_cut(&self) -> bool {
        self.cluster.describes_producers()
    }
}

impl Knowledge for Known<'_> {
    fn schema(&self, query: &Query, subject: &str) -> Lookup {
        self.proxy.cache.lookup(query, subject, self.view)
    }
}
