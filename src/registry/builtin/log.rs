//! Keeps the registry's state in step with its topic.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
use backon::Retryable;
use parking_lot::{RwLock, RwLockReadGuard};
use tokio::sync::Mutex;
use tokio::time::{Instant, timeout};
use uuid::Uuid;

use super::Refusal;
use super::entry::Entry;
use super::state::State;
use crate::kafka::retry::{self, Unfit, backoff};
use crate::kafka::{Cluster, Edge, Partition, Stored, now_ms};
use crate::registry::Outage;
use crate::stored::Unreadable;
use crate::wire::api::Upstream;
use crate::wire::batch::{BatchBuilder, Sequence};
use crate::wire::codec::Codec;
use crate::wire::record::Field;

pub const TOPIC: &str = "_schemagate.schemas";
/// Every record has a key of its own, so compaction removes none, and nothing else expires them.
const SETTINGS: [(&str, &str); 2] = [("cleanup.policy", "compact"), ("max.message.bytes", "17825792")];
const ENTRY_BYTES_MAX: usize = 16 << 20;
/// Long enough for a leader to move, and shorter than the patience of registry clients.
const READ_TIME_MAX: Duration = Duration::from_secs(5);
const WRITE_TIME_MAX: Duration = Duration::from_secs(20);

pub struct Log {
    cluster: Arc<Cluster>,
    state: RwLock<State>,
    reader: Mutex<Reader>,
    writer: Mutex<Partition>,
}

struct Reader {
    partition: Partition,
    next_offset: i64,
    /// Everything written before this moment has been read. `None` until the log is open.
    complete_as_of: Option<Instant>,
}

impl Log {
    pub fn new(cluster: Arc<Cluster>) -> Self {
        let partition = || Partition::new(cluster.clone(), TOPIC, 0);
        let reader = Reader { partition: partition(), next_offset: 0, complete_as_of: None };
        Self { state: RwLock::default(), reader: Mutex::new(reader), writer: Mutex::new(partition()), cluster }
    }

    pub async fn open(&self) -> anyhow::Result<()> {
        let attempt = || async {
            // The mock has no admin calls, and the demo makes the topic.
            if self.cluster.upstream == Upstream::Kafka {
                self.cluster.ensure_topic(TOPIC, &SETTINGS).await.with_context(|| {
                    format!(
                        "cannot find or create it; create it with one partition and {}={}",
                        SETTINGS[0].0, SETTINGS[0].1
                    )
                })?;
                check_retention(&self.cluster.topic_settings(TOPIC).await.context("cannot read its settings")?)?;
            }
            self.read_to_end(&mut *self.reader.lock().await).await
        };
        let report = |error: &anyhow::Error, delay: Duration| {
            // A topic that was just created takes a moment to reach every broker.
            if delay >= Duration::from_secs(1) {
                tracing::warn!(topic = TOPIC, error = format!("{error:#}"), "the registry's topic is not ready");
            }
        };
        attempt
            .retry(backoff(Duration::from_secs(5)))
            .when(is_passing)
            .notify(report)
            .await
            .with_context(|| format!("topic {TOPIC}"))
    }

    /// What has been read so far.
    pub fn state(&self) -> RwLockReadGuard<'_, State> {
        self.state.read()
    }

    /// Finds something that never changes once it is stored, asking Kafka only if it is not here yet.
    pub async fn stored<T>(&self, find: impl Fn(&State) -> Option<T>) -> Result<Option<T>, Outage> {
        if let Some(found) = find(&self.state()) {
            return Ok(Some(found));
        }
        self.catch_up().await?;
        Ok(find(&self.state()))
    }

    /// Reads whatever any replica wrote before this call. Callers that wait together share one read.
    pub async fn catch_up(&self) -> Result<(), Outage> {
        let called = Instant::now();
        let attempt = || async {
            let mut reader = self.reader.lock().await;
            match reader.complete_as_of.context("it has not been read yet")? {
                complete_as_of if complete_as_of > called => Ok(()),
                _ => self.read_to_end(&mut reader).await,
            }
        };
        persist(READ_TIME_MAX, attempt).await.map_err(outage)
    }

    /// Appends what `decide` asks for until it asks for nothing, which is how a writer learns that
    /// its entry won.
    pub async fn commit(&self, decide: impl Fn(&State) -> Result<Option<Entry>, Refusal>) -> Result<(), Refusal> {
        let attempt = || async {
            let mut writer = self.writer.lock().await;
            loop {
                self.catch_up().await?;
                let Some(entry) = decide(&self.state())? else { return Ok(()) };
                let encoded = entry.encode();
                // An entry that cannot be read back would be written again without end.
                ensure!(encoded.len() <= ENTRY_BYTES_MAX && Entry::decode(&encoded) == Ok(entry), Refusal::TooLarge);
                let key = Uuid::new_v4().to_string();
                writer
                    .append(
                        BatchBuilder::new(now_ms())
                            .push(Some(key.as_bytes()), Some(&encoded), &[])
                            .build(Codec::None, Sequence::NONE),
                    )
                    .await?;
            }
        };
        persist(WRITE_TIME_MAX, attempt)
            .await
            .map_err(|error| error.downcast().unwrap_or_else(|error| outage(error).into()))
    }

    async fn read_to_end(&self, reader: &mut Reader) -> anyhow::Result<()> {
        let started = Instant::now();
        let end = reader.partition.offset(Edge::End).await?;
        ensure!(
            end >= reader.next_offset,
            Unfit("it is shorter than it was, so it was deleted or cut; restart schemagate".into())
        );
        while reader.next_offset < end {
            let fetched = reader.partition.fetch(reader.next_offset, Duration::ZERO).await?;
            let next_offset = fetched.visit(|stored| Ok(self.apply(stored)?))?;
            ensure!(next_offset > reader.next_offset, "the leader has nothing at offset {next_offset} yet");
            reader.next_offset = next_offset;
        }
        reader.complete_as_of = Some(started);
        Ok(())
    }

    fn apply(&self, Stored { offset, record, .. }: Stored) -> Result<(), Unfit> {
        let unfit = |error: &dyn std::error::Error| Unfit(format!("the record at offset {offset}: {error}"));
        match Entry::decode(record.value.map_or(&[], Field::bytes)) {
            Ok(entry) => self.state.write().apply(entry).map_err(|gap| unfit(&gap)),
            Err(newer @ Unreadable::Newer { .. }) => Err(unfit(&newer)),
            Err(Unreadable::Foreign) => {
                tracing::warn!(topic = TOPIC, offset, "skipping a record that schemagate did not write");
                Ok(())
            }
        }
    }
}

/// Retries for up to `limit`, and then fails with the last error, which says more than a timeout.
async fn persist<F: Future<Output = anyhow::Result<()>>>(
    limit: Duration,
    attempt: impl FnMut() -> F,
) -> anyhow::Result<()> {
    let mut last_error = "the broker does not answer".to_owned();
    let retrying = attempt
        .retry(backoff(Duration::from_millis(500)))
        .when(is_passing)
        .notify(|error, _| last_error = format!("{error:#}"));
    timeout(limit, retrying).await.unwrap_or_else(|_| Err(anyhow::Error::msg(last_error)))
}

fn outage(error: anyhow::Error) -> Outage {
    Outage(format!("{TOPIC}: {error:#}"))
}

fn is_passing(error: &anyhow::Error) -> bool {
    !error.is::<Refusal>() && retry::is_passing(error)
}

/// A topic that was made by hand, or by a broker's auto-creation, forgets its records after a week.
fn check_retention(settings: &HashMap<String, String>) -> Result<(), Unfit> {
    let is = |name: &str, value: &str| settings.get(name).is_some_and(|setting| setting == value);
    if is("cleanup.policy", "compact") || (is("retention.ms", "-1") && is("retention.bytes", "-1")) {
        return Ok(());
    }
    Err(Unfit("its retention would delete schemas; set cleanup.policy=compact on it".into()))
}
