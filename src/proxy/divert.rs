//! Takes the steps that [`Passage`](crate::gate::passage::Passage) asks for, for all batches of a
//! request at once.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use anyhow::anyhow;
use futures_util::{StreamExt, TryStreamExt, stream};
use kafka_protocol::ResponseError;
use parking_lot::Mutex;
use tokio::sync::{OnceCell, oneshot};
use tokio::time::{Instant, timeout_at};

use super::connection::Connection;
use super::hangup::Hangup;
use super::memory::Reservation;
use super::pending::Pending;
use super::permission::{Answers, Probe};
use super::pipe::Sender;
use crate::gate::ledger::Snapshot;
use crate::gate::passage::{Disposition, Report, Route, Step};
use crate::gate::{Conclusion, Diversion, Opened, Plan};
use crate::kafka::now_ms;
use crate::kafka::retry::has_code;
use crate::quarantine::{Provenance, Storing};
use crate::wire::produce::ProduceRequest;

/// From when a request was taken up. By then it is told to try again,
const TIME_MAX: Duration = Duration::from_secs(7);
/// and by then, which takes a pause of the process, its client has probably given up on it.
const STALE_AFTER: Duration = Duration::from_secs(9);
/// After a failure, the requests queued behind get little of their own for this long.
const RESPITE: Duration = Duration::from_secs(1);
const TIME_IN_RESPITE: Duration = Duration::from_millis(200);
const PERMISSION_KEPT_FOR: Duration = Duration::from_secs(5);
/// An entry's headers take about this much.
const ENTRY_OVERHEAD_BYTES: usize = 600;
/// A larger batch is rebuilt while another thread takes over the other connections.
const INLINE_BYTES_MAX: usize = 1 << 20;
const BATCHES_AT_ONCE: usize = 32;

pub struct Diverter<'c, 'p> {
    connection: &'c Connection<'p>,
    /// When the broker last showed that the client may write each topic.
    permitted: Mutex<HashMap<Arc<str>, Instant>>,
    respite_until: Option<Instant>,
}

/// What the batches of one request share.
struct Trip<'a, 's, 'p> {
    connection: &'a Connection<'p>,
    request: &'a ProduceRequest<'a>,
    client_id: &'a str,
    sender: tokio::sync::Mutex<&'a mut Sender<'s, 'p>>,
    permitted: &'a Mutex<HashMap<Arc<str>, Instant>>,
    answers: OnceCell<Option<Answers>>,
    arrived: Instant,
    deadline: Instant,
    /// What the request has reserved for the batches that it found bad.
    reserved_bytes: usize,
    has_failed: AtomicBool,
}

/// One batch on its way.
struct Traveller<'a> {
    diversion: Diversion,
    bytes: &'a [u8],
    opened: Option<Opened<'a>>,
    storing: Option<Storing>,
    memory: Option<Reservation>,
}

impl<'c, 'p> Diverter<'c, 'p> {
    pub fn new(connection: &'c Connection<'p>) -> Self {
        Self { connection, permitted: Mutex::default(), respite_until: None }
    }

    /// Concludes the batches that need no step, which is nearly all, without the cost of a trip.
    pub fn pass_clean(&self, plan: &mut Plan, request: &ProduceRequest, arrived: Instant) {
        let (now_ms, is_stale, streams) =
            (now_ms(), is_stale(self.connection, request, arrived), self.connection.streams.lock());
        let mut diversions = std::mem::take(&mut plan.diversions);
        diversions.retain(|diversion| {
            let snapshot = snapshot_for(self.connection, diversion, now_ms);
            let Step::Done(route @ Route::Whole { .. }) = diversion.next(&streams, &snapshot, now_ms, is_stale) else {
                return true;
            };
            let bytes = request.entries[diversion.entry].records.unwrap_or_default();
            plan.adopt(diversion.conclude(route, bytes, None, snapshot, &streams));
            false
        });
        plan.diversions = diversions;
    }

    /// Returns the memory that stands for the rebuilt batches until they are written.
    pub async fn divert(
        &mut self,
        plan: &mut Plan,
        request: &ProduceRequest<'_>,
        arrived: Instant,
        sender: &mut Sender<'_, 'p>,
    ) -> Result<Option<Reservation>, Hangup> {
        let in_respite = self.respite_until.is_some_and(|until| arrived < until);
        let deadline = arrived + if in_respite { TIME_IN_RESPITE } else { TIME_MAX };
        let (proxy, diversions) = (self.connection.proxy, std::mem::take(&mut plan.diversions));

        let bytes: usize = diversions.iter().filter(|diversion| diversion.quarantine.is_some()).map(memory_for).sum();
        let (mut memory, started) = (None, Instant::now());
        if bytes > 0 {
            sender.flush().await?;
            // Without it, the plan stays as it is, and that says to try again.
            let Ok(reserved) = timeout_at(deadline, proxy.memory.inflation.reserve(bytes)).await else {
                return Ok(None);
            };
            memory = Some(reserved);
        }
        let (connection, permitted, client_id) = (self.connection, &self.permitted, &plan.client_id);
        let trip = Trip {
            connection,
            request,
            client_id,
            sender: sender.into(),
            permitted,
            answers: OnceCell::new(),
            arrived,
            deadline,
            reserved_bytes: bytes,
            has_failed: false.into(),
        };
        let at_once = if bytes > proxy.memory.limits.batch_bytes { 1 } else { BATCHES_AT_ONCE };
        let conclusions: Vec<_> = stream::iter(diversions)
            .map(|diversion| trip.travel(diversion))
            .buffer_unordered(at_once)
            .try_collect()
            .await?;
        // The first batches have waited for the last.
        if plan.decisions.len() > 1 && trip.is_stale() && plan.decisions.iter().any(|decision| decision.is_idempotent())
        {
            return Err(Hangup::Stale);
        }
        let has_failed = trip.has_failed.load(Relaxed);
        conclusions.into_iter().for_each(|conclusion| plan.adopt(conclusion));

        let now = Instant::now();
        if bytes > 0 {
            proxy.telemetry.metrics.quarantine_seconds.observe((now - started).as_secs_f64());
        }
        if (now >= deadline || has_failed) && !in_respite {
            self.respite_until = Some(now + RESPITE);
        }
        Ok(memory)
    }
}

/// Records with acks=0 are finished even after a close, as a broker finishes them.
fn is_stale(connection: &Connection, request: &ProduceRequest, arrived: Instant) -> bool {
    request.expects_reply() && (arrived.elapsed() > STALE_AFTER || connection.client.socket.peer_has_left())
}

fn snapshot_for(connection: &Connection, diversion: &Diversion, now_ms: i64) -> Arc<Snapshot> {
    let ledger = &connection.proxy.quarantine.ledger;
    diversion.stream.as_ref().map(|stream| ledger.snapshots().get(stream, now_ms)).unwrap_or_default()
}

/// The records decompressed, the bad ones as entries, and the rest compressed again.
fn memory_for(diversion: &Diversion) -> usize {
    3 * diversion.plain_bytes.unwrap_or(0) + ENTRY_OVERHEAD_BYTES * diversion.passage.bad().count() as usize
}

impl<'a> Trip<'a, '_, '_> {
    async fn travel(&self, diversion: Diversion) -> Result<Conclusion, Hangup> {
        let streams = &self.connection.streams;
        let bytes = self.request.entries[diversion.entry].records.unwrap_or_default();
        let mut batch = Traveller { diversion, bytes, opened: None, storing: None, memory: None };
        loop {
            let now_ms = now_ms();
            let snapshot = snapshot_for(self.connection, &batch.diversion, now_ms);
            let step = batch.diversion.next(&streams.lock(), &snapshot, now_ms, self.is_stale());
            match step {
                Step::Abandon => return Err(Hangup::Stale),
                Step::Done(Route::Without { .. } | Route::Padded { .. }) if batch.opened.is_none() => {
                    self.open(&mut batch).await
                }
                Step::Done(route) => {
                    let conclude =
                        || batch.diversion.conclude(route, bytes, batch.opened.as_ref(), snapshot, &streams.lock());
                    return Ok(at_size(batch.opened.as_ref().map_or(0, Opened::plain_bytes), conclude));
                }
                step => {
                    let report = Box::pin(self.take(step, &mut batch, &snapshot)).await?;
                    batch.diversion.passage.learn(report);
                }
            }
        }
    }

    fn is_stale(&self) -> bool {
        is_stale(self.connection, self.request, self.arrived)
    }

    async fn take(&self, step: Step, batch: &mut Traveller<'a>, snapshot: &Snapshot) -> Result<Report, Hangup> {
        self.sender.lock().await.flush().await?;
        let Connection { proxy, client, pending, .. } = self.connection;
        let (name, topic, stream): (&'static str, _, _) =
            ((&step).into(), batch.diversion.topic.clone(), batch.diversion.stream.clone());
        if step == Step::Permit {
            return Ok(if self.is_permitted(&batch.diversion).await? {
                Report::Permitted
            } else {
                Report::Failed(Route::TryAgain)
            });
        }
        let taking = async {
            Ok(match (step, stream) {
                (Step::ReadLedger, _) => proxy.quarantine.ledger.catch_up().await.map(|()| Report::LedgerRead)?,
                (Step::AwaitEarlier, _) => {
                    let (mark, reached) = oneshot::channel();
                    pending.push(Pending::Mark(mark));
                    _ = reached.await;
                    Report::EarlierAnswered
                }
                (Step::Digest, _) => {
                    self.open(batch).await;
                    Report::Digest(
                        batch
                            .opened
                            .as_ref()
                            .map(|opened| at_size(opened.plain_bytes(), || opened.digest()))
                            .unwrap_or_default(),
                    )
                }
                (Step::Store(disposition), _) => self.store(batch, disposition).await?,
                (Step::AwaitStored, _) => batch
                    .storing
                    .take()
                    .ok_or_else(|| anyhow!("nothing is being stored"))?
                    .durable()
                    .await
                    .map(|()| Report::Stored)?,
                (Step::Locate, Some(stream)) => {
                    Report::Located(proxy.quarantine.locate(client.node, &stream).await?, snapshot.version)
                }
                (Step::Record(next), Some(stream)) => {
                    proxy.quarantine.ledger.record(stream, next).await.map(|()| Report::Recorded)?
                }
                (step, _) => Err(anyhow!("{step:?} is no step for this batch"))?,
            })
        };
        let failure: anyhow::Error = match timeout_at(self.deadline, taking).await {
            Ok(Ok(report)) => return Ok(report),
            Ok(Err(error)) if has_code(&error, ResponseError::NotLeaderOrFollower) && name == "locate" => {
                return Ok(Report::Failed(Route::Fail(ResponseError::NotLeaderOrFollower)));
            }
            Ok(Err(error)) => error,
            Err(_) => anyhow!("it took too long"),
        };
        proxy.telemetry.note_quarantine_failure(&topic, name, &failure);
        let can_never_work = has_code(&failure, ResponseError::MessageTooLarge);
        self.has_failed.fetch_or(!can_never_work, Relaxed);
        Ok(Report::Failed(if can_never_work { Route::Reject } else { Route::TryAgain }))
    }

    async fn is_permitted(&self, diversion: &Diversion) -> Result<bool, Hangup> {
        if self.permitted.lock().get(&diversion.topic).is_some_and(|shown| shown.elapsed() < PERMISSION_KEPT_FOR) {
            return Ok(true);
        }
        let ask = async || {
            let probe = Probe::send(self.connection, self.request, &mut **self.sender.lock().await).await?;
            timeout_at(self.deadline, probe.answers(self.request)).await.ok().transpose()
        };
        let is_permitted = self
            .answers
            .get_or_try_init(ask)
            .await?
            .as_ref()
            .is_some_and(|answers| answers.permitted.contains(&diversion.entry));
        if is_permitted {
            let mut permitted = self.permitted.lock();
            permitted.retain(|_, shown| shown.elapsed() < PERMISSION_KEPT_FOR);
            permitted.insert(diversion.topic.clone(), Instant::now());
        }
        Ok(is_permitted)
    }

    async fn store(&self, batch: &mut Traveller<'a>, disposition: Disposition) -> anyhow::Result<Report> {
        self.open(batch).await;
        let Traveller { diversion, opened: Some(opened), .. } = batch else {
            return Err(anyhow!("the batch cannot be read"));
        };
        let Some(quarantine) = diversion.quarantine.clone() else { return Err(anyhow!("the topic has no quarantine")) };
        let (topic, principal) = (diversion.topic.clone(), self.connection.peer().principal);
        let provenance = Provenance {
            topic: &topic,
            partition: diversion.partition(),
            sequence: diversion.sequence,
            client_id: self.client_id,
            principal,
            disposition,
        };
        let entries: Vec<_> = at_size(diversion.plain_bytes.unwrap_or(0), || {
            diversion.bad_records(opened).map(|bad| provenance.entry(&bad)).collect()
        });
        anyhow::ensure!(
            entries.len() == diversion.passage.bad().count() as usize,
            "a verdict changed while the batch was held"
        );
        batch.storing = Some(self.connection.proxy.quarantine.store(quarantine, topic.clone(), entries));
        Ok(Report::StoreStarted)
    }

    /// If that fails, the passage is told.
    async fn open(&self, batch: &mut Traveller<'a>) {
        let (memory, is_reserved) = (&self.connection.proxy.memory, batch.diversion.quarantine.is_some());
        // Asking for more would wait for this very request.
        let utmost_bytes = memory.limits.batch_bytes.saturating_sub(if is_reserved { 0 } else { self.reserved_bytes });
        let rooms = batch.diversion.plain_bytes.map_or(vec![INLINE_BYTES_MAX, usize::MAX], |known| vec![known]);
        for room_bytes in rooms.into_iter().map(|bytes| bytes.min(utmost_bytes.max(INLINE_BYTES_MAX))) {
            if batch.opened.is_none() && !is_reserved && room_bytes > INLINE_BYTES_MAX {
                batch.memory = timeout_at(self.deadline, memory.inflation.reserve(room_bytes)).await.ok();
                if batch.memory.is_none() {
                    return batch.diversion.passage.learn(Report::Failed(Route::TryAgain));
                }
            }
            let open = || at_size(room_bytes, || Opened::new(batch.bytes, self.request.version, room_bytes));
            batch.opened = batch.opened.take().or_else(open);
        }
        if batch.opened.is_none() {
            let had_all_room = utmost_bytes == memory.limits.batch_bytes;
            batch.diversion.passage.learn(Report::Failed(if had_all_room { Route::Reject } else { Route::TryAgain }));
        }
    }
}

fn at_size<T>(bytes: usize, work: impl FnOnce() -> T) -> T {
    if bytes > INLINE_BYTES_MAX { tokio::task::block_in_place(work) } else { work() }
}
