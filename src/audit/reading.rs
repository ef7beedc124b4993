//! Reading a topic from end to end, through restarts of brokers and moves of leaders.

use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, bail, ensure};
use futures_util::{StreamExt, TryStreamExt, stream};
use kafka_protocol::ResponseError;

use super::Auditor;
use crate::kafka::retry::{has_code, is_passing, patiently};
use crate::kafka::{Edge, INFLATED_BYTES_MAX, Partition, Stored};
use crate::wire::codec::Inflater;

const PARTITIONS_AT_ONCE: usize = 16;

/// Some of one partition's offsets.
#[derive(Debug, Clone)]
pub struct Span {
    pub topic: Arc<str>,
    pub partition: i32,
    pub offsets: Range<i64>,
}

impl Auditor {
    /// All that a topic holds now, or `None` if there is no such topic.
    pub(super) async fn spans(&self, topic: &str) -> anyhow::Result<Option<Vec<Span>>> {
        let describe = async || match self.cluster.describe_topic(topic).await {
            Err(error) if has_code(&error, ResponseError::UnknownTopicOrPartition) => Ok(None),
            described => described.map(Some),
        };
        let Some(described) = persist(describe).await.with_context(|| format!("topic {topic}"))? else {
            return Ok(None);
        };
        let spans = (0..described.partitions.len() as i32).map(|partition| self.span(topic, partition));
        stream::iter(spans).buffered(PARTITIONS_AT_ONCE).try_collect().await.map(Some)
    }

    pub(super) async fn span(&self, topic: &str, partition: i32) -> anyhow::Result<Span> {
        let mut reader = Partition::new(self.cluster.clone(), topic, partition);
        let offsets = persist(async || Ok(reader.offset(Edge::Start).await?..reader.offset(Edge::End).await?)).await;
        let offsets = offsets.with_context(|| format!("topic {topic}, partition {partition}"))?;
        Ok(Span { topic: topic.into(), partition, offsets })
    }

    /// Shows every record, those of aborted transactions too.
    pub(super) async fn read(
        &self,
        spans: &[Span],
        mut visit: impl AsyncFnMut(&Span, Stored) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let mut inflater = Inflater::new(INFLATED_BYTES_MAX);
        self.progress.inc_length(spans.iter().map(|span| (span.offsets.end - span.offsets.start).max(0) as u64).sum());
        for span in spans {
            let (Range { start: mut next, end }, place) =
                (span.offsets.clone(), || format!("topic {}, partition {}", span.topic, span.partition));
            let mut partition = Partition::new(self.cluster.clone(), span.topic.clone(), span.partition);
            while next < end {
                let from = next;
                let fetch = async || match partition.fetch(from, Duration::ZERO).await {
                    // Retention has overtaken the reader.
                    Err(error) if has_code(&error, ResponseError::OffsetOutOfRange) => {
                        let start = partition.offset(Edge::Start).await?;
                        ensure!(start > from, "offset {from} is gone");
                        Ok((start, partition.fetch(start, Duration::ZERO).await?))
                    }
                    Ok(fetched) if fetched.batches().next().is_none() => bail!("offset {from} is not served yet"),
                    fetched => Ok((from, fetched?)),
                };
                let fetched;
                (next, fetched) = persist(fetch).await.with_context(place)?;
                for batch in fetched.batches() {
                    let batch = batch.with_context(place)?;
                    for stored in fetched.records(&batch, &mut inflater).with_context(place)? {
                        let stored = stored.with_context(place)?;
                        if stored.offset < end {
                            visit(span, stored).await?;
                        }
                    }
                    next = next.max(batch.end_offset());
                }
                self.progress.inc((next.min(end) - from) as u64);
            }
        }
        Ok(())
    }
}

/// backon's own loop takes no closure that lends.
pub async fn persist<T>(mut attempt: impl AsyncFnMut() -> anyhow::Result<T>) -> anyhow::Result<T> {
    let mut pauses = backon::BackoffBuilder::build(patiently());
    loop {
        match (attempt().await, pauses.next()) {
            (Err(error), Some(pause)) if is_passing(&error) => tokio::time::sleep(pause).await,
            (ended, _) => return ended,
        }
    }
}
