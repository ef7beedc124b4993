//! Creating the proxy's own topics, and reading their settings.

use std::collections::HashMap;

use anyhow::Context;
use backon::{ConstantBuilder, Retryable};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{CreateTopicsRequest, DescribeConfigsRequest};

use super::{Cluster, check, topic_name};

const REPLICAS_MAX: usize = 3;
const CREATE_TIME_MAX_MS: i32 = 8000;
const BROKERS_AWAITED_SECONDS: usize = 15;
const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;

impl Cluster {
    /// Creates a topic of one partition, as durable as the cluster allows, unless it exists.
    pub async fn ensure_topic(&self, name: &str, settings: &[(&'static str, &'static str)]) -> anyhow::Result<()> {
        let metadata = self.metadata(Some(name)).await?;
        match check(metadata.topics.first().context("the broker did not describe the topic")?.error_code) {
            Err(ResponseError::UnknownTopicOrPartition) => {}
            known => return Ok(known?),
        }
        let replicas = self.await_brokers(metadata.brokers[0].node_id.0).await?;
        let durability = [
            ("min.insync.replicas", if replicas < REPLICAS_MAX { "1" } else { "2" }),
            ("unclean.leader.election.enable", "false"),
        ];
        let configs = settings.iter().chain(&durability);
        let topic = CreatableTopic::default()
            .with_name(topic_name(name))
            .with_num_partitions(1)
            .with_replication_factor(replicas as i16)
            .with_configs(
                configs
                    .map(|&(name, value)| {
                        CreatableTopicConfig::default().with_name(name.into()).with_value(Some(value.into()))
                    })
                    .collect(),
            );
        let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(CREATE_TIME_MAX_MS);
        let reply = self.open(metadata.controller_id.0).await?.call(&request).await?;
        let result = reply.topics.first().context("the broker did not answer for the topic")?;
        match check(result.error_code) {
            Ok(()) | Err(ResponseError::TopicAlreadyExists) => Ok(()),
            Err(error) => {
                Err(error).context(result.error_message.as_deref().unwrap_or("the broker refused").to_owned())
            }
        }
    }

    pub async fn topic_settings(&self, name: &str) -> anyhow::Result<HashMap<String, String>> {
        self.settings(self.discover().await?[0], TOPIC_RESOURCE, name).await
    }

    /// How many replicas a new topic gets. In a cluster that is still starting, it waits a while for
    /// as many brokers as the cluster wants for its own offsets.
    async fn await_brokers(&self, node: i32) -> anyhow::Result<usize> {
        let settings = self.settings(node, BROKER_RESOURCE, &node.to_string()).await.unwrap_or_default();
        let wanted = settings
            .get("offsets.topic.replication.factor")
            .and_then(|count| count.parse().ok())
            .unwrap_or(1)
            .min(REPLICAS_MAX);
        let enough = || async { self.discover().await.ok().filter(|nodes| nodes.len() >= wanted).ok_or(()) };
        if enough.retry(ConstantBuilder::new().with_max_times(BROKERS_AWAITED_SECONDS)).await.is_err() {
            tracing::warn!(wanted, "too few brokers are up, so a new topic gets fewer replicas than it should");
        }
        Ok(self.discover().await?.len().min(REPLICAS_MAX))
    }

    async fn settings(&self, node: i32, resource_type: i8, name: &str) -> anyhow::Result<HashMap<String, String>> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(resource_type)
            .with_resource_name(name.to_owned().into())
            .with_configuration_keys(None);
        let reply =
            self.open(node).await?.call(&DescribeConfigsRequest::default().with_resources(vec![resource])).await?;
        let result = reply.results.first().context("the broker did not answer for the topic")?;
        check(result.error_code)?;
        Ok(result
            .configs
            .iter()
            .filter_map(|config| Some((config.name.to_string(), config.value.as_ref()?.to_string())))
            .collect())
    }
}
