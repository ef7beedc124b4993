//! The ledger's topic: every replica follows it, and appends the snapshots that it decides on.

use std::collections::HashSet;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use backon::Retryable;
use kafka_protocol::ResponseError;
use parking_lot::{RwLock, RwLockReadGuard};
use serde::{Deserialize, Serialize};
use tokio::sync::{Mutex, Notify, mpsc, oneshot, watch};
use tokio::time::{Instant, sleep, timeout};
use uuid::Uuid;

use crate::gate::ledger::{HORIZON_MS, Snapshot, Snapshots, StreamId};
use crate::kafka::retry::{self, Unfit};
use crate::kafka::{Cluster, Edge, Partition, Stored, now_ms};
use crate::stored::{self, Unreadable};
use crate::wire::batch::{BatchBuilder, Sequence};
use crate::wire::codec::Codec;
use crate::wire::record::Field;

pub const TOPIC: &str = "_schemagate.sequences";
const FORMAT: u32 = 1;
/// Small segments, because compaction leaves the newest alone and every start reads it.
const SETTINGS: [(&str, &str); 6] = [
    ("cleanup.policy", "compact,delete"),
    ("retention.ms", "1209600000"),
    ("retention.bytes", "-1"),
    ("segment.bytes", "33554432"),
    ("segment.ms", "86400000"),
    ("max.message.bytes", "16777216"),
];
const BATCH_BYTES: usize = 1 << 20;
/// Streams with a cut in the last ten days. Each takes under a kilobyte in every replica.
const STREAMS_MAX: usize = 1_000_000;
const POLL: Duration = Duration::from_secs(5);
/// Another replica can create the topic. Where the account may not even see it, that is unlikely.
const LOOK_EVERY: Duration = Duration::from_secs(1);
const LOOK_EVERY_WITHOUT_RIGHTS: Duration = Duration::from_secs(300);
const FORGET_EVERY: Duration = Duration::from_secs(3600);
const READ_BACK_TIME_MAX: Duration = Duration::from_secs(5);

/// A record's value. Users' data is in this format, and every later release must read it.
#[derive(Serialize, Deserialize)]
struct Line {
    format: u32,
    stream: StreamId,
    snapshot: Snapshot,
}

pub struct Ledger {
    cluster: Arc<Cluster>,
    snapshots: RwLock<Snapshots>,
    /// The offset that the follower has read up to.
    read_to: watch::Sender<i64>,
    /// Whether a rule quarantines, so that the topic has to exist.
    is_wanted: AtomicBool,
    wanted: Notify,
    /// The last end that was asked for, and when.
    end: Mutex<(Partition, Option<(i64, Instant)>)>,
    /// It needs no limit, since each request waits for its own.
    appends: mpsc::UnboundedSender<Append>,
}

struct Append {
    line: Line,
    done: oneshot::Sender<anyhow::Result<()>>,
}

impl Ledger {
    pub(super) fn new(cluster: Arc<Cluster>) -> Arc<Self> {
        let ((appends, queue), end) =
            (mpsc::unbounded_channel(), Mutex::new((Partition::new(cluster.clone(), TOPIC, 0), None)));
        let (snapshots, is_wanted, wanted) = Default::default();
        let ledger =
            Arc::new(Self { cluster, snapshots, read_to: watch::Sender::new(0), is_wanted, wanted, end, appends });
        tokio::spawn(ledger.clone().write(queue));
        ledger
    }

    pub fn set_wanted(&self, is_wanted: bool) {
        self.is_wanted.store(is_wanted, Ordering::Relaxed);
        self.wanted.notify_one();
    }

    /// What has been read so far.
    pub fn snapshots(&self) -> RwLockReadGuard<'_, Snapshots> {
        self.snapshots.read()
    }

    /// Reads the ledger, if there is one, and returns the work of following it.
    pub async fn open(self: &Arc<Self>) -> anyhow::Result<impl Future<Output = ()> + use<>> {
        let attempt = || async {
            let mut partition = Partition::new(self.cluster.clone(), TOPIC, 0);
            if self.find().await?.is_ok() {
                self.read_to.send_replace(partition.offset(Edge::Start).await?);
                let end = partition.offset(Edge::End).await?;
                while *self.read_to.borrow() < end {
                    self.read(&mut partition).await?;
                }
            }
            Ok(partition)
        };
        let report = |error: &anyhow::Error, delay| {
            if delay >= Duration::from_secs(1) {
                tracing::warn!(topic = TOPIC, error = format!("{error:#}"), "the ledger is not ready");
            }
        };
        let opened = attempt.retry(retry::backoff(Duration::from_secs(5))).when(retry::is_passing).notify(report).await;
        Ok(self.clone().follow(opened.with_context(|| format!("topic {TOPIC}"))?))
    }

    /// Waits until everything that any replica recorded before this call has been read.
    pub async fn catch_up(&self) -> anyhow::Result<()> {
        let called = Instant::now();
        let ask = || async {
            let (partition, last) = &mut *self.end.lock().await;
            // Callers that wait together share one answer.
            if let Some((end, _)) = last.filter(|&(_, asked)| asked > called) {
                return Ok(end);
            }
            let asked = Instant::now();
            Ok(last.insert((partition.offset(Edge::End).await?, asked)).0)
        };
        let end =
            ask.retry(retry::briefly()).when(retry::is_passing).await.with_context(|| format!("topic {TOPIC}"))?;
        self.await_offset(end).await
    }

    /// Appends a snapshot unless it has lost already, and waits until it has been read back.
    pub async fn record(&self, stream: StreamId, snapshot: Snapshot) -> anyhow::Result<()> {
        ensure!(
            snapshot.version > 1 || self.snapshots().streams() < STREAMS_MAX,
            "the ledger has {STREAMS_MAX} streams already"
        );
        let (done, recorded) = oneshot::channel();
        _ = self.appends.send(Append { line: Line { format: FORMAT, stream, snapshot }, done });
        recorded.await?
    }

    async fn await_offset(&self, offset: i64) -> anyhow::Result<()> {
        Ok(self.read_to.subscribe().wait_for(|&read_to| read_to >= offset).await.map(drop)?)
    }

    /// Makes sure of the topic if it is wanted. If it is not there, returns when to look again.
    async fn find(&self) -> anyhow::Result<Result<(), Duration>> {
        if !self.is_wanted.load(Ordering::Relaxed) {
            return match self.cluster.has_topic(TOPIC).await {
                Err(error) if retry::has_code(&error, ResponseError::TopicAuthorizationFailed) => {
                    Ok(Err(LOOK_EVERY_WITHOUT_RIGHTS))
                }
                exists => Ok(exists?.then_some(()).ok_or(LOOK_EVERY)),
            };
        }
        let advice = || {
            format!(
                "cannot find or create it; create it with {}",
                SETTINGS.map(|(name, value)| format!("{name}={value}")).join(" ")
            )
        };
        self.cluster.ensure_topic(TOPIC, &SETTINGS).await.with_context(advice)?;
        let settings = self.cluster.topic_settings(TOPIC).await.context("cannot read its settings")?;
        let setting = |name: &str| settings.get(name).map_or("", String::as_str);
        let keeps_long_enough = setting("retention.ms").parse().is_ok_and(|ms: i64| !(0..HORIZON_MS).contains(&ms))
            && setting("retention.bytes") == "-1";
        ensure!(
            keeps_long_enough || setting("cleanup.policy") == "compact",
            Unfit("it must keep records for at least ten days".into())
        );
        Ok(Ok(()))
    }

    async fn follow(self: Arc<Self>, mut partition: Partition) {
        let (mut is_found, mut failures, mut forgot_at) = (false, 0, Instant::now());
        loop {
            let round = async {
                if !is_found && let Err(pause) = self.find().await? {
                    _ = timeout(pause, self.wanted.notified()).await;
                    return Ok(false);
                }
                self.read(&mut partition).await.map(|()| true)
            };
            match round.await {
                Ok(found) => (is_found, failures) = (found, 0),
                Err(error) => {
                    (is_found, failures) = (false, failures + 1);
                    // A leader that moves costs a few.
                    if failures == 20 {
                        tracing::error!(topic = TOPIC, error = format!("{error:#}"), "cannot follow the ledger");
                    }
                    sleep(Duration::from_millis(25) * failures.min(20)).await;
                }
            }
            if forgot_at.elapsed() > FORGET_EVERY {
                self.snapshots.write().forget_expired(now_ms());
                forgot_at = Instant::now();
            }
        }
    }

    async fn read(&self, partition: &mut Partition) -> anyhow::Result<()> {
        let from = *self.read_to.borrow();
        let next = match partition.fetch(from, POLL).await {
            // Retention has passed this place, or the topic was made again.
            Err(error) if retry::has_code(&error, ResponseError::OffsetOutOfRange) => {
                partition.offset(Edge::Start).await?
            }
            fetched => fetched?.visit(|stored| self.apply(stored))?,
        };
        self.read_to.send_replace(next);
        Ok(())
    }

    fn apply(&self, Stored { offset, record, .. }: Stored) -> anyhow::Result<()> {
        match stored::decode(record.value.map_or(&[], Field::bytes), FORMAT) {
            Ok(Line { stream, snapshot, .. }) => self.snapshots.write().apply(stream, snapshot),
            Err(newer @ Unreadable::Newer { .. }) => Err(Unfit(format!("the record at offset {offset}: {newer}")))?,
            Err(Unreadable::Foreign) => {
                tracing::warn!(topic = TOPIC, offset, "skipping a record that schemagate did not write")
            }
        }
        Ok(())
    }

    /// A record's key is its stream and its writer. Compaction keeps the last of each key, which must
    /// therefore be that writer's highest version: one write is read back before the next, and after
    /// a write that may still land, the writer takes a new name.
    async fn write(self: Arc<Self>, mut queue: mpsc::UnboundedReceiver<Append>) {
        let (mut partition, mut writer, mut waiting) =
            (Partition::new(self.cluster.clone(), TOPIC, 0), Uuid::new_v4(), Vec::new());
        let mut retries = None;
        while !waiting.is_empty() || queue.recv_many(&mut waiting, usize::MAX).await > 0 {
            waiting.extend(std::iter::from_fn(|| queue.try_recv().ok()));
            let (batch, mut taken) = self.take_batch(&mut waiting, writer);
            if taken.is_empty() {
                continue;
            }
            let written = async {
                let last = partition.append(batch).await? + taken.len() as i64 - 1;
                timeout(READ_BACK_TIME_MAX, self.await_offset(last + 1)).await.context("it is not read back")?
            };
            let Err(error) = written.await else {
                retries = None;
                taken.into_iter().for_each(|append| _ = append.done.send(Ok(())));
                continue;
            };
            writer = Uuid::new_v4();
            match retries
                .get_or_insert_with(|| backon::BackoffBuilder::build(retry::briefly()))
                .next()
                .filter(|_| retry::is_passing(&error))
            {
                Some(pause) => {
                    sleep(pause).await;
                    waiting.append(&mut taken);
                }
                None => {
                    retries = None;
                    taken.into_iter().for_each(|append| _ = append.done.send(Err(anyhow!("topic {TOPIC}: {error:#}"))));
                }
            }
        }
    }

    /// Takes at most one snapshot of each stream. It answers those that have lost, and drops those
    /// whose request has given up.
    fn take_batch(&self, waiting: &mut Vec<Append>, writer: Uuid) -> (Vec<u8>, Vec<Append>) {
        let now_ms = now_ms();
        let has_lost =
            |Line { stream, snapshot, .. }: &Line| self.snapshots().get(stream, now_ms).version >= snapshot.version;
        waiting
            .extract_if(.., |append| append.done.is_closed() || has_lost(&append.line))
            .for_each(|append| _ = append.done.send(Ok(())));

        let (mut batch, mut bytes, mut streams) = (BatchBuilder::new(now_ms), 0, HashSet::new());
        let take = |Append { line, .. }: &mut Append| {
            let is_taken = bytes < BATCH_BYTES && streams.insert(line.stream.clone());
            if is_taken {
                let StreamId { topic, partition, producer_id, epoch } = &line.stream;
                let value = serde_json::to_vec(line).expect("a line has only text keys");
                batch.push(
                    Some(format!("{topic} {partition} {producer_id} {epoch} {writer}").as_bytes()),
                    Some(&value),
                    &[],
                );
                bytes += value.len();
            }
            is_taken
        };
        let taken = waiting.extract_if(.., take).collect();
        (batch.build(Codec::None, Sequence::NONE), taken)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Never change this text: it is what users' topics hold.
    const STORED_V1: &str = r#"{"format":1,"stream":{"topic":"orders","partition":3,"producer_id":7,"epoch":1},"snapshot":{"version":6,"written_ms":1800000000000,"floor":10,"shift":2,"cuts":[{"base":20,"count":10,"digest":"00ff","removed":[[0,2],[5,6]]}]}}"#;

    #[test]
    fn format_1_is_read_and_written() {
        let line: Line = stored::decode(STORED_V1.as_bytes(), FORMAT).unwrap();
        assert_eq!([9, 10, 20, 30].map(|base| line.snapshot.shift_at(base)), [None, Some(2), Some(2), Some(5)]);
        assert_eq!(serde_json::to_string(&line).unwrap(), STORED_V1);
    }
}
