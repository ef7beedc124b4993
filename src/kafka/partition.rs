//! Appending to and reading a topic of one partition, wherever its leader is.

use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use anyhow::{Context, ensure};
use kafka_protocol::messages::fetch_request::{FetchPartition, FetchTopic};
use kafka_protocol::messages::list_offsets_request::{ListOffsetsPartition, ListOffsetsTopic};
use kafka_protocol::messages::produce_request::{PartitionProduceData, TopicProduceData};
use kafka_protocol::messages::{BrokerId, FetchRequest, ListOffsetsRequest, ProduceRequest};
use kafka_protocol::protocol::Request;

use super::connection::Connection;
use super::{Cluster, check, topic_name};
use crate::wire::Malformed;
use crate::wire::batch::{Batch, BatchBuilder, Sequence};
use crate::wire::codec::{Codec, Inflater};

const FETCH_BYTES: i32 = 4 << 20;
/// For a topic whose settings make the broker compress what it stores.
const INFLATED_BYTES_MAX: usize = 64 << 20;
const REPLICATION_TIME_MAX_MS: i32 = 5000;
const LATEST: i64 = -1;
const NO_ANSWER: &str = "the broker did not answer for the partition";

pub struct Partition {
    cluster: Arc<Cluster>,
    topic: &'static str,
    leader: Option<Connection>,
}

pub struct StoredRecord {
    pub offset: i64,
    pub value: Vec<u8>,
}

impl Partition {
    pub fn new(cluster: Arc<Cluster>, topic: &'static str) -> Self {
        Self { cluster, topic, leader: None }
    }

    /// Writes one record to all replicas. After an error it may or may not be there.
    pub async fn append(&mut self, key: &[u8], value: &[u8]) -> anyhow::Result<()> {
        let now_ms = SystemTime::now().duration_since(UNIX_EPOCH)?.as_millis() as i64;
        let batch = BatchBuilder::new(now_ms).push(Some(key), Some(value), &[]).build(Codec::None, Sequence::NONE);
        let partition = PartitionProduceData::default().with_records(Some(batch.into()));
        let topic = TopicProduceData::default().with_name(topic_name(self.topic)).with_partition_data(vec![partition]);
        let request = ProduceRequest::default()
            .with_acks(-1)
            .with_timeout_ms(REPLICATION_TIME_MAX_MS)
            .with_topic_data(vec![topic]);
        self.call(&request, |reply| {
            Ok(check(
                reply
                    .responses
                    .iter()
                    .flat_map(|topic| &topic.partition_responses)
                    .next()
                    .context(NO_ANSWER)?
                    .error_code,
            )?)
        })
        .await
    }

    /// The offset after every acknowledged record. A new leader refuses this until it can vouch for
    /// it, which it does not do for the high watermark in a Fetch reply.
    pub async fn end_offset(&mut self) -> anyhow::Result<i64> {
        let partition = ListOffsetsPartition::default().with_timestamp(LATEST);
        let topic = ListOffsetsTopic::default().with_name(topic_name(self.topic)).with_partitions(vec![partition]);
        let request = ListOffsetsRequest::default().with_replica_id(BrokerId(-1)).with_topics(vec![topic]);
        self.call(&request, |reply| {
            let partition = reply.topics.iter().flat_map(|topic| &topic.partitions).next().context(NO_ANSWER)?;
            check(partition.error_code)?;
            Ok(partition.offset)
        })
        .await
    }

    /// Some of the records from `offset` on, and the offset to go on from.
    pub async fn read(&mut self, offset: i64) -> anyhow::Result<(Vec<StoredRecord>, i64)> {
        let partition = FetchPartition::default().with_fetch_offset(offset).with_partition_max_bytes(FETCH_BYTES);
        let topic = FetchTopic::default().with_topic(topic_name(self.topic)).with_partitions(vec![partition]);
        let request = FetchRequest::default().with_max_bytes(FETCH_BYTES).with_topics(vec![topic]);
        self.call(&request, |reply| {
            let partition = reply.responses.iter().flat_map(|topic| &topic.partitions).next().context(NO_ANSWER)?;
            check(partition.error_code)?;
            stored_records(partition.records.as_deref().unwrap_or_default(), offset)
        })
        .await
    }

    /// The connection is kept only after a success, so that the next call looks for the leader again.
    async fn call<R: Request, T>(
        &mut self,
        request: &R,
        read: impl FnOnce(R::Response) -> anyhow::Result<T>,
    ) -> anyhow::Result<T> {
        let mut leader = match self.leader.take().filter(Connection::is_usable) {
            Some(leader) => leader,
            None => self.find_leader().await?,
        };
        let answer = read(leader.call(request).await?)?;
        self.leader = Some(leader);
        Ok(answer)
    }

    async fn find_leader(&mut self) -> anyhow::Result<Connection> {
        let metadata = self.cluster.metadata(Some(self.topic)).await?;
        let topic = metadata.topics.first().context(NO_ANSWER)?;
        check(topic.error_code)?;
        let partition = topic.partitions.iter().find(|partition| partition.partition_index == 0).context(NO_ANSWER)?;
        ensure!(partition.leader_id.0 >= 0, "the partition has no leader");
        self.cluster.open(partition.leader_id.0).await
    }
}

fn stored_records(mut bytes: &[u8], from: i64) -> anyhow::Result<(Vec<StoredRecord>, i64)> {
    let (mut stored, mut next) = (Vec::new(), from);
    let mut inflater = Inflater::new(INFLATED_BYTES_MAX);
    loop {
        let (batch, rest) = match Batch::split(bytes) {
            // A reply can end in the middle of a batch.
            Err(Malformed::Truncated) => return Ok((stored, next)),
            split => split?,
        };
        ensure!(batch.crc_matches(), "the batch at offset {} is damaged", batch.header.base_offset);
        let mut records = batch.records(inflater.inflate(batch.codec, batch.payload)?);
        while let Some(record) = records.read()? {
            let offset = batch.header.base_offset + i64::from(record.offset_delta);
            if let Some(value) = record.value.filter(|_| offset >= from && !batch.is_control()) {
                stored.push(StoredRecord { offset, value: value.bytes().to_vec() });
            }
        }
        (bytes, next) = (rest, next.max(batch.header.base_offset + i64::from(batch.header.last_offset_delta) + 1));
    }
}
