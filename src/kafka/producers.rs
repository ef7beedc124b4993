//! What brokers know of idempotent producers.

use anyhow::Context;
use kafka_protocol::messages::describe_producers_request::TopicRequest;
use kafka_protocol::messages::{DescribeProducersRequest, InitProducerIdRequest};

use super::connection::Connection;
use super::{Cluster, Edge, NO_ANSWER, check, topic_name};
use crate::gate::ledger::{StreamId, advance};
use crate::gate::passage::Position;
use crate::wire::batch::Sequence;

const SPARE_CONNECTIONS_MAX: usize = 16;

impl Cluster {
    /// Where a broker stands with a stream. It fails unless that broker leads the partition.
    pub async fn locate(&self, node: Option<i32>, stream: &StreamId) -> anyhow::Result<Position> {
        let node = if let Some(node) = node { node } else { self.leader(&stream.topic, stream.partition).await? };
        let spare = self.spares.lock().get_mut(&node).and_then(Vec::pop).filter(Connection::is_usable);
        let mut broker = if let Some(spare) = spare { spare } else { self.open(node).await? };

        // A follower answers too, with old state and no error. Only a leader gives offsets.
        broker.offset(&stream.topic, stream.partition, Edge::End).await?;
        let topic =
            TopicRequest::default().with_name(topic_name(&stream.topic)).with_partition_indexes(vec![stream.partition]);
        let reply = broker.call(&DescribeProducersRequest::default().with_topics(vec![topic])).await?;
        let partition = reply.topics.iter().flat_map(|topic| &topic.partitions).next().context(NO_ANSWER)?;
        check(partition.error_code)
            .context("cannot describe the partition's producers, which takes Read on the topic")?;

        let mut spares = self.spares.lock();
        let spares = spares.entry(node).or_default();
        spares.extend((spares.len() < SPARE_CONNECTIONS_MAX).then_some(broker));
        let known = partition.active_producers.iter().find(|producer| producer.producer_id == stream.producer_id);
        Ok(known.map_or(Position::Unknown, |known| Position::Expects {
            epoch: known.producer_epoch as i16,
            sequence: advance(known.last_sequence, 1),
        }))
    }

    /// The start of a new producer's stream.
    pub async fn new_producer(&self) -> anyhow::Result<Sequence> {
        let request =
            InitProducerIdRequest::default().with_transactional_id(None).with_transaction_timeout_ms(i32::MAX);
        let reply = self.open(self.discover().await?[0]).await?.call(&request).await?;
        check(reply.error_code).context("cannot get a producer id")?;
        Ok(Sequence { producer_id: reply.producer_id.0, epoch: reply.producer_epoch, base: 0 })
    }
}
