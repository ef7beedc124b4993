//! Keeps what an outside registry said in a Kafka topic, for a proxy that starts during an outage.
//! Nothing depends on it: whatever fails here is logged, and the proxy runs on.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use backon::Retryable;
use tokio::sync::Mutex;
use tokio::time::{Instant, sleep, timeout};

use super::line::{FORMAT, Line};
use super::{Cache, SCHEMAS_MAX, Slot};
use crate::gate::{Query, Registration};
use crate::kafka::{Cluster, Edge, Partition, Stored, now_ms, retry};
use crate::registry::load::off_thread;
use crate::stored;
use crate::wire::batch::{BatchBuilder, Sequence};
use crate::wire::codec::Codec;

pub const TOPIC: &str = "_schemagate.cache";
const SETTINGS: [(&str, &str); 3] =
    [("cleanup.policy", "compact"), ("segment.bytes", "33554432"), ("max.message.bytes", "17825792")];
const LINE_BYTES_MAX: usize = 16 << 20;
/// How long the start waits for the topic to be read, and to be created.
const READ_TIME_MAX: Duration = Duration::from_secs(30);
const CREATE_TIME_MAX: Duration = Duration::from_secs(3);
const LAST_WRITE_TIME_MAX: Duration = Duration::from_secs(2);
const RETRY_AFTER: Duration = Duration::from_secs(30);

pub struct Store {
    cluster: Arc<Cluster>,
    cache: Arc<Cache>,
    /// The start of this registry's keys.
    prefix: String,
    partition: Mutex<Partition>,
}

impl Store {
    pub fn new(cluster: Arc<Cluster>, cache: Arc<Cache>, fingerprint: &str) -> Arc<Self> {
        let partition = Mutex::new(Partition::new(cluster.clone(), TOPIC, 0));
        Arc::new(Self { cluster, cache, prefix: format!("{fingerprint} "), partition })
    }

    /// Fills the cache with answers that count as long expired.
    pub async fn restore(&self) {
        let attempt = || async {
            if self.cluster.has_topic(TOPIC).await? {
                return self.read().await;
            }
            // If this is cut short or fails, the first write tries again and says why.
            _ = timeout(CREATE_TIME_MAX, self.cluster.ensure_topic(TOPIC, &SETTINGS)).await;
            Ok(())
        };
        let read = timeout(READ_TIME_MAX, attempt.retry(retry::briefly()).when(retry::is_passing)).await;
        if let Err(error) = read.map_err(anyhow::Error::from).flatten() {
            tracing::warn!(topic = TOPIC, error = format!("{error:#}"), "starting without the schemas of the last run");
        }
    }

    /// Writes each change. It never returns.
    pub async fn follow(self: Arc<Self>) {
        let mut is_failing = false;
        loop {
            let written = (|| self.write()).retry(retry::briefly()).when(retry::is_passing).await;
            if let (Err(error), false) = (&written, std::mem::replace(&mut is_failing, written.is_err())) {
                tracing::warn!(
                    topic = TOPIC,
                    error = format!("{error:#}"),
                    "cannot keep schemas for a restart; create the topic with cleanup.policy=compact, or set `registry.cache: false`"
                );
            }
            if is_failing { sleep(RETRY_AFTER).await } else { self.cache.changed.notified().await }
        }
    }

    /// Writes what has changed just before the proxy stops.
    pub async fn close(&self) {
        _ = timeout(LAST_WRITE_TIME_MAX, self.write()).await;
    }

    async fn read(&self) -> anyhow::Result<()> {
        let (mut partition, mut latest) = (self.partition.lock().await, HashMap::new());
        let (mut next, end) = (partition.offset(Edge::Start).await?, partition.offset(Edge::End).await?);
        while next < end {
            next = partition.fetch(next, Duration::from_millis(100)).await?.visit(
                |Stored { offset, record, .. }| {
                    if let Some(key) = record.key.filter(|key| key.bytes().starts_with(self.prefix.as_bytes())) {
                        // A line that cannot be read still says that the earlier ones are out of date.
                        let line = record.value.and_then(|value| stored::decode::<Line>(value.bytes(), FORMAT).ok());
                        latest.insert(key.bytes().to_vec(), (offset, line));
                    }
                    Ok(())
                },
            )?;
        }
        let mut lines: Vec<_> = latest.into_values().filter_map(|(offset, line)| Some((offset, line?))).collect();
        lines.sort_unstable_by_key(|(offset, _)| std::cmp::Reverse(*offset));
        for (_, line) in lines.into_iter().take(SCHEMAS_MAX) {
            let query = line.query.clone();
            let registrations = off_thread(|| Ok(line.into_registrations())).await?;
            self.cache.slots.insert(query, Slot::restored(registrations.into(), Instant::now()));
        }
        Ok(())
    }

    async fn write(&self) -> anyhow::Result<()> {
        let mut partition = self.partition.lock().await;
        let unsaved = self.cache.slots.iter().filter_map(|slot| Some((slot.key().clone(), slot.unsaved()?)));
        let unsaved: Vec<_> = unsaved.collect();
        if !unsaved.is_empty() {
            self.cluster.ensure_topic(TOPIC, &SETTINGS).await?;
        }
        for (query, (revision, registrations)) in unsaved {
            partition.append(self.batch(&query, registrations.as_deref())).await?;
            self.cache.slots.entry(query).and_modify(|slot| slot.saved_revision = revision);
        }
        Ok(())
    }

    /// A tombstone for what is gone, and for what is too large to keep.
    fn batch(&self, query: &Query, registrations: Option<&[Registration]>) -> Vec<u8> {
        let key = format!("{}{}", self.prefix, serde_json::json!(query));
        let value = registrations.map(|known| Line::new(query.clone(), known).encode());
        let value = value.filter(|value| value.len() <= LINE_BYTES_MAX);
        BatchBuilder::new(now_ms()).push(Some(key.as_bytes()), value.as_deref(), &[]).build(Codec::None, Sequence::NONE)
    }
}
