//! Creating the proxy's own topics, and reading their settings.

use std::collections::HashMap;

use anyhow::Context;
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::{CreateTopicsRequest, DescribeConfigsRequest};

use super::{Cluster, check, topic_name};

const REPLICAS_MAX: usize = 3;
const CREATE_TIME_MAX_MS: i32 = 8000;
const TOPIC_RESOURCE: i8 = 2;

impl Cluster {
    /// Creates a topic of one partition, as durable as the cluster allows, unless it exists.
    pub async fn ensure_topic(&self, name: &str, settings: &[(&'static str, &'static str)]) -> anyhow::Result<()> {
        let metadata = self.metadata(Some(name)).await?;
        match check(metadata.topics.first().context("the broker did not describe the topic")?.error_code) {
            Err(ResponseError::UnknownTopicOrPartition) => {}
            known => return Ok(known?),
        }
        let replicas = metadata.brokers.len().min(REPLICAS_MAX);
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
        let resource = DescribeConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(topic_name(name).0)
            .with_configuration_keys(None);
        let request = DescribeConfigsRequest::default().with_resources(vec![resource]);
        let reply = self.open(self.metadata(None).await?.brokers[0].node_id.0).await?.call(&request).await?;
        let result = reply.results.first().context("the broker did not answer for the topic")?;
        check(result.error_code)?;
        Ok(result
            .configs
            .iter()
            .filter_map(|config| Some((config.name.to_string(), config.value.as_ref()?.to_string())))
            .collect())
    }
}
