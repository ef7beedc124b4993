//! Appending to and reading one partition, wherever its leader is.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, anyhow, ensure};
use bytes::Bytes;
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{FetchRequest, ProduceRequest};

use super::connection::Connection;
use super::{Cluster, NO_ANSWER, check, topic_name};
use crate::wire::Malformed;
use crate::wire::batch::Batch;
use crate::wire::codec::Inflater;
use crate::wire::record::{Record, RecordSet};

const FETCH_BYTES: i32 = 4 << 20;
pub const INFLATED_BYTES_MAX: usize = 256 << 20;
const REPLICATION_TIME_MAX_MS: i32 = 5000;

pub struct Partition {
    cluster: Arc<Cluster>,
    topic: Arc<str>,
    index: i32,
    leader: Option<Connection>,
}

/// The end of a partition to ask about.
#[derive(Clone, Copy)]
pub enum Edge {
    Start = -2,
    /// After every acknowledged record. A new leader refuses this until it can vouch for it, which it
    /// does not do for the high watermark in a Fetch reply.
    End = -1,
}

/// Some batches from an offset on.
pub struct Fetched {
    from: i64,
    bytes: Bytes,
}

/// A record where it is stored.
pub struct Stored<'a> {
    pub offset: i64,
    pub batch: &'a Batch<'a>,
    pub record: Record<'a>,
}

impl Partition {
    pub fn new(cluster: Arc<Cluster>, topic: impl Into<Arc<str>>, index: i32) -> Self {
        Self { cluster, topic: topic.into(), index, leader: None }
    }

    /// Writes a batch to all replicas, and returns its offset. After an error it may or may not be there.
    pub async fn append(&mut self, batch: impl Into<Bytes>) -> anyhow::Result<i64> {
        let partition = PartitionProduceData::default().with_index(self.index).with_records(Some(batch.into()));
        let topic = TopicProduceData::default().with_name(topic_name(&self.topic)).with_partition_data(vec![partition]);
        let request = ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(REPLICATION_TIME_MAX_MS)
            .with_topic_data(vec![topic]);
        let mut leader = self.take_leader().await?;
        let reply = leader.call(&request).await?;
        let answer = reply.responses.iter().flat_map(|topic| &topic.partition_responses).next().context(NO_ANSWER)?;
        check(answer.error_code)?;
        self.leader = Some(leader);
        Ok(answer.base_offset)
    }

    pub async fn offset(&mut self, edge: Edge) -> anyhow::Result<i64> {
        let mut leader = self.take_leader().await?;
        let offset = leader.offset(&self.topic, self.index, edge).await?;
        self.leader = Some(leader);
        Ok(offset)
    }

    /// Waits up to `wait` for there to be any.
    pub async fn fetch(&mut self, from: i64, wait: Duration) -> anyhow::Result<Fetched> {
        let partition = FetchPartition::default()
            .with_partition(self.index)
            .with_fetch_offset(from)
            .with_partition_max_bytes(FETCH_BYTES);
        let topic = FetchTopic::default().with_topic(topic_name(&self.topic)).with_partitions(vec![partition]);
        let request = FetchRequest::default().with_min_bytes(1).with_max_wait_ms(wait.as_millis() as i32);
        let mut leader = self.take_leader().await?;
        let reply = leader.call(&request.with_max_bytes(FETCH_BYTES).with_topics(vec![topic])).await?;
        let partition = reply.responses.into_iter().flat_map(|topic| topic.partitions).next().context(NO_ANSWER)?;
        check(partition.error_code)?;
        self.leader = Some(leader);
        Ok(Fetched { from, bytes: partition.records.unwrap_or_default() })
    }

    /// The connection is put back only after a success, so that the next call looks for the leader again.
    async fn take_leader(&mut self) -> anyhow::Result<Connection> {
        match self.leader.take().filter(Connection::is_usable) {
            Some(leader) => Ok(leader),
            None => self.cluster.open(self.cluster.leader(&self.topic, self.index).await?).await,
        }
    }
}

impl Fetched {
    /// Shows each record, and returns the offset to go on from.
    pub fn visit(&self, mut visit: impl FnMut(Stored) -> anyhow::Result<()>) -> anyhow::Result<i64> {
        let (mut next, mut inflater) = (self.from, Inflater::new(INFLATED_BYTES_MAX));
        for batch in self.batches() {
            let batch = batch?;
            self.records(&batch, &mut inflater)?.try_for_each(|stored| visit(stored?))?;
            next = next.max(batch.end_offset());
        }
        Ok(next)
    }

    pub fn batches(&self) -> impl Iterator<Item = anyhow::Result<Batch<'_>>> {
        let mut bytes = &self.bytes[..];
        std::iter::from_fn(move || match Batch::split(std::mem::take(&mut bytes)) {
            // A reply can end in the middle of a batch.
            Err(Malformed::Truncated) => None,
            Err(malformed) => Some(Err(anyhow!("a batch from offset {} on cannot be read: {malformed}", self.from))),
            Ok((batch, rest)) => {
                bytes = rest;
                Some(Ok(batch))
            }
        })
    }

    /// Those of a batch's records that were asked for. The first batch can start earlier.
    pub fn records<'b>(
        &self,
        batch: &'b Batch<'b>,
        inflater: &'b mut Inflater,
    ) -> anyhow::Result<impl Iterator<Item = anyhow::Result<Stored<'b>>>> {
        let base = batch.header.base_offset;
        let damaged = move || format!("the batch at offset {base} is damaged");
        ensure!(batch.crc_matches(), damaged());
        let mut records = batch.records(batch.inflate(inflater).with_context(damaged)?);
        let stored = move |record: Record<'b>| Stored { offset: base + i64::from(record.offset_delta), batch, record };
        let is_wanted = |stored: &Stored| stored.offset >= self.from && !stored.batch.is_control();
        Ok(std::iter::from_fn(move || records.read().transpose())
            .map(move |record| record.map(stored).with_context(damaged))
            .filter(move |stored| stored.as_ref().ok().is_none_or(is_wanted)))
    }
}
