//! Appending to and reading one partition, wherever its leader is.

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, ensure};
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
const INFLATED_BYTES_MAX: usize = 256 << 20;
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
        let (mut bytes, mut next, mut inflater) = (&self.bytes[..], self.from, None);
        loop {
            let (batch, rest) = match Batch::split(bytes) {
                // A reply can end in the middle of a batch.
                Err(Malformed::Truncated) => return Ok(next),
                split => split.with_context(|| format!("the batch at offset {next} cannot be read"))?,
            };
            ensure!(batch.crc_matches(), "the batch at offset {} is damaged", batch.header.base_offset);
            let plain = if batch.is_compressed() {
                batch.inflate(inflater.get_or_insert_with(|| Inflater::new(INFLATED_BYTES_MAX)))?
            } else {
                batch.payload
            };
            let mut records = batch.records(plain);
            while let Some(record) = records.read()? {
                let offset = batch.header.base_offset + i64::from(record.offset_delta);
                if offset >= self.from && !batch.is_control() {
                    visit(Stored { offset, batch: &batch, record })?;
                }
            }
            (bytes, next) = (rest, next.max(batch.header.base_offset + i64::from(batch.header.last_offset_delta) + 1));
        }
    }
}
