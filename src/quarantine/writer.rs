//! Writes one quarantine topic. Whatever has queued up while a write was under way goes out in the next.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;

use anyhow::{Context, anyhow, ensure};
use backon::Retryable;
use kafka_protocol::ResponseError;
use tokio::sync::{mpsc, oneshot};

use crate::kafka::retry::{self, Unfit};
use crate::kafka::{Cluster, Partition, now_ms};
use crate::wire::batch::{BatchBuilder, Sequence};
use crate::wire::codec::Codec;

/// Well under the 1 MB that a topic takes by default.
const BATCH_BYTES: usize = 512 << 10;
/// Smaller batches are not worth the time, which their producers are waiting through.
const COMPRESSED_FROM_BYTES: usize = 64 << 10;
const RETENTION_MS_MIN: i64 = 30 * 24 * 3600 * 1000;
/// For an entry's own headers.
const EXTRA_MESSAGE_BYTES: i64 = 1 << 20;

/// Its queue needs no limit: each job's memory is reserved by a request, and a job whose request has
/// given up is dropped within one round of retries.
pub struct Writer(mpsc::UnboundedSender<Job>);

struct Job {
    entries: VecDeque<Vec<u8>>,
    done: oneshot::Sender<anyhow::Result<()>>,
}

/// Entries that are on their way. Dropping it drops those that are not written yet.
pub struct Storing(oneshot::Receiver<anyhow::Result<()>>);

impl Storing {
    /// Waits until all replicas have them.
    pub async fn durable(self) -> anyhow::Result<()> {
        self.0.await?
    }
}

impl Writer {
    pub fn start(cluster: Arc<Cluster>, topic: Arc<str>, source: Arc<str>) -> Self {
        let (queue, jobs) = mpsc::unbounded_channel();
        let partition = Partition::new(cluster.clone(), topic.clone(), 0);
        tokio::spawn(
            Topic { cluster, name: topic, source, partition, is_fit: false, batch_bytes: BATCH_BYTES }.serve(jobs),
        );
        Self(queue)
    }

    pub fn store(&self, entries: Vec<Vec<u8>>) -> Storing {
        let (done, storing) = oneshot::channel();
        _ = self.0.send(Job { entries: entries.into(), done });
        Storing(storing)
    }
}

struct Topic {
    cluster: Arc<Cluster>,
    name: Arc<str>,
    source: Arc<str>,
    partition: Partition,
    is_fit: bool,
    batch_bytes: usize,
}

impl Topic {
    async fn serve(mut self, mut queue: mpsc::UnboundedReceiver<Job>) {
        let mut jobs = Vec::new();
        while !jobs.is_empty() || queue.recv_many(&mut jobs, usize::MAX).await > 0 {
            jobs.extend(std::iter::from_fn(|| queue.try_recv().ok()));
            jobs.retain(|job| !job.done.is_closed());
            let now_ms = now_ms();
            let (mut batch, mut count, mut bytes) = (BatchBuilder::new(now_ms), 0, 0);
            for entry in jobs.iter().flat_map(|job| &job.entries) {
                if count > 0 && bytes + entry.len() > self.batch_bytes {
                    break;
                }
                batch.push_content(now_ms, entry);
                (count, bytes) = (count + 1, bytes + entry.len());
            }
            let codec = if bytes < COMPRESSED_FROM_BYTES { Codec::None } else { Codec::Zstd };
            match if count > 0 { self.append(batch.build(codec, Sequence::NONE).into()).await } else { Ok(()) } {
                Ok(()) => {
                    for job in &mut jobs {
                        count -= job.entries.drain(..count.min(job.entries.len())).count();
                    }
                    jobs.extract_if(.., |job| job.entries.is_empty()).for_each(|job| _ = job.done.send(Ok(())));
                }
                // Only an entry that is too large by itself can never be written.
                Err(error) if retry::has_code(&error, ResponseError::MessageTooLarge) && count > 1 => {
                    self.batch_bytes = bytes / 2
                }
                Err(error) if retry::has_code(&error, ResponseError::MessageTooLarge) => {
                    _ = jobs.remove(0).done.send(Err(error))
                }
                Err(error) => jobs.drain(..).for_each(|job| _ = job.done.send(Err(anyhow!("{error:#}")))),
            }
        }
    }

    async fn append(&mut self, batch: bytes::Bytes) -> anyhow::Result<()> {
        let name = self.name.clone();
        let topic = tokio::sync::Mutex::new(self);
        let attempt = || async {
            let mut topic = topic.lock().await;
            // After a failure it is looked at again, since it can have been deleted.
            if !std::mem::take(&mut topic.is_fit) {
                topic.make_fit().await?;
            }
            topic.partition.append(batch.clone()).await?;
            topic.is_fit = true;
            Ok(())
        };
        attempt.retry(retry::briefly()).when(retry::is_passing).await.with_context(|| format!("topic {name}"))
    }

    async fn make_fit(&self) -> anyhow::Result<()> {
        let wanted = self.wanted_settings().await.context("cannot read the settings of its source")?;
        let wanted: Vec<_> = wanted.iter().map(|(name, text)| (*name, &**text)).collect();
        let advice = || wanted.iter().map(|(name, value)| format!("{name}={value}")).collect::<Vec<_>>().join(" ");
        let replicas = |topic| self.cluster.replicas(topic);
        if !self.cluster.has_topic(&self.name).await? {
            let created = self.cluster.create_topic(&self.name, replicas(&self.source).await?, &wanted).await;
            return created.with_context(|| format!("cannot create it; create it yourself, with {}", advice()));
        }
        // A consumer that asks for it early has a broker create it, with the broker's defaults.
        let has_fewer_replicas = replicas(&self.name).await? < replicas(&self.source).await?;
        if has_fewer_replicas {
            tracing::warn!(topic = &*self.name, "a quarantine has fewer replicas than its source");
        }
        let fitting = &wanted[usize::from(has_fewer_replicas)..];
        let filled = self.cluster.fill_in_settings(&self.name, fitting).await;
        filled.with_context(|| format!("it may lose entries, and cannot be changed; set {} on it", advice()))?;
        let settings = self.cluster.topic_settings(&self.name).await?;
        ensure!(
            !is_compacted(&settings),
            Unfit("compaction would delete entries; set cleanup.policy=delete on it".into())
        );
        Ok(())
    }

    /// As durable as its source, and keeping records at least as long. The first needs as many replicas.
    async fn wanted_settings(&self) -> anyhow::Result<[(&'static str, String); 5]> {
        let source = self.cluster.topic_settings(&self.source).await?;
        let number = |name: &str| {
            source.get(name).and_then(|text| text.parse::<i64>().ok()).with_context(|| format!("it has no {name}"))
        };
        let retention_ms = match number("retention.ms")? {
            kept_ms if kept_ms < 0 || is_compacted(&source) => -1,
            kept_ms => kept_ms.max(RETENTION_MS_MIN),
        };
        let message_bytes = (number("max.message.bytes")? + EXTRA_MESSAGE_BYTES).min(i32::MAX.into());
        Ok([
            ("min.insync.replicas", number("min.insync.replicas")?.to_string()),
            ("cleanup.policy", "delete".into()),
            ("retention.ms", retention_ms.to_string()),
            ("retention.bytes", "-1".into()),
            ("max.message.bytes", message_bytes.to_string()),
        ])
    }
}

fn is_compacted(settings: &HashMap<String, String>) -> bool {
    settings.get("cleanup.policy").is_some_and(|policy| policy.contains("compact"))
}
