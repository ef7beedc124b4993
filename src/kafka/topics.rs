//! Creating the proxy's own topics, and reading their settings.

use std::collections::HashMap;

use anyhow::{Context, ensure};
use backon::{ConstantBuilder, Retryable};
use kafka_protocol::ResponseError;
use kafka_protocol::messages::create_topics_request::{CreatableTopic, CreatableTopicConfig};
use kafka_protocol::messages::describe_configs_request::DescribeConfigsResource;
use kafka_protocol::messages::describe_configs_response::DescribeConfigsResourceResult as Setting;
use kafka_protocol::messages::incremental_alter_configs_request::{AlterConfigsResource, AlterableConfig};
use kafka_protocol::messages::metadata_response::MetadataResponseTopic;
use kafka_protocol::messages::{CreateTopicsRequest, DescribeConfigsRequest, IncrementalAlterConfigsRequest};

use super::retry::has_code;
use super::{Cluster, check, topic_name};

const REPLICAS_MAX: usize = 3;
const CREATE_TIME_MAX_MS: i32 = 8000;
const BROKERS_AWAITED_SECONDS: usize = 15;
const TOPIC_RESOURCE: i8 = 2;
const BROKER_RESOURCE: i8 = 4;
const SET_ON_TOPIC: i8 = 1;
const NO_ANSWER: &str = "the broker did not answer for the topic";

impl Cluster {
    pub async fn describe_topic(&self, name: &str) -> anyhow::Result<MetadataResponseTopic> {
        let topic = self.metadata(Some(name)).await?.topics.pop().context("the broker did not describe the topic")?;
        check(topic.error_code)?;
        Ok(topic)
    }

    pub(super) async fn leader(&self, topic: &str, index: i32) -> anyhow::Result<i32> {
        let partitions = self.describe_topic(topic).await?.partitions;
        let partition = partitions.iter().find(|partition| partition.partition_index == index);
        let leader = partition.ok_or(ResponseError::UnknownTopicOrPartition)?.leader_id.0;
        ensure!(leader >= 0, "the partition has no leader");
        Ok(leader)
    }

    pub async fn replicas(&self, name: &str) -> anyhow::Result<usize> {
        Ok(self.describe_topic(name).await?.partitions.first().map_or(1, |first| first.replica_nodes.len()))
    }

    pub async fn has_topic(&self, name: &str) -> anyhow::Result<bool> {
        match self.describe_topic(name).await {
            Err(error) if has_code(&error, ResponseError::UnknownTopicOrPartition) => Ok(false),
            described => described.map(|_| true),
        }
    }

    /// Creates a topic of one partition, as durable as the cluster allows, unless it exists.
    pub async fn ensure_topic(&self, name: &str, settings: &[(&str, &str)]) -> anyhow::Result<()> {
        if self.has_topic(name).await? {
            return Ok(());
        }
        let replicas = self.await_brokers().await?;
        let in_sync = ("min.insync.replicas", if replicas < REPLICAS_MAX { "1" } else { "2" });
        self.create_topic(name, replicas, &[settings, &[in_sync]].concat()).await
    }

    /// Of one partition. It is no error if it exists.
    pub async fn create_topic(&self, name: &str, replicas: usize, settings: &[(&str, &str)]) -> anyhow::Result<()> {
        let config = |&(name, value): &(&str, &str)| {
            CreatableTopicConfig::default().with_name(name.to_owned().into()).with_value(Some(value.to_owned().into()))
        };
        let topic = CreatableTopic::default()
            .with_name(topic_name(name))
            .with_num_partitions(1)
            .with_replication_factor(replicas as i16)
            .with_configs(settings.iter().chain(&[("unclean.leader.election.enable", "false")]).map(config).collect());
        let request = CreateTopicsRequest::default().with_topics(vec![topic]).with_timeout_ms(CREATE_TIME_MAX_MS);
        let reply = self.open(self.metadata(None).await?.controller_id.0).await?.call(&request).await?;
        let result = reply.topics.first().context(NO_ANSWER)?;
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
    async fn await_brokers(&self) -> anyhow::Result<usize> {
        let node = self.discover().await?[0];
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

    /// Gives a topic those of some settings that it has no value of its own for.
    pub async fn fill_in_settings(&self, name: &str, settings: &[(&str, &str)]) -> anyhow::Result<()> {
        let node = self.discover().await?[0];
        let described = self.describe_settings(node, TOPIC_RESOURCE, name).await?;
        let is_unset = |&&(name, value): &&(&str, &str)| {
            let is_set =
                |config: &Setting| config.config_source == SET_ON_TOPIC || config.value.as_deref() == Some(value);
            !described.iter().any(|config| &*config.name == name && is_set(config))
        };
        let config = |&(name, value): &(&str, &str)| {
            AlterableConfig::default().with_name(name.to_owned().into()).with_value(Some(value.to_owned().into()))
        };
        let resource = AlterConfigsResource::default()
            .with_resource_type(TOPIC_RESOURCE)
            .with_resource_name(name.to_owned().into())
            .with_configs(settings.iter().filter(is_unset).map(config).collect());
        if resource.configs.is_empty() {
            return Ok(());
        }
        let request = IncrementalAlterConfigsRequest::default().with_resources(vec![resource]);
        let reply = self.open(node).await?.call(&request).await?;
        Ok(check(reply.responses.first().context(NO_ANSWER)?.error_code)?)
    }

    async fn settings(&self, node: i32, resource_type: i8, name: &str) -> anyhow::Result<HashMap<String, String>> {
        let described = self.describe_settings(node, resource_type, name).await?.into_iter();
        Ok(described.filter_map(|config| Some((config.name.to_string(), config.value?.to_string()))).collect())
    }

    async fn describe_settings(&self, node: i32, resource_type: i8, name: &str) -> anyhow::Result<Vec<Setting>> {
        let resource = DescribeConfigsResource::default()
            .with_resource_type(resource_type)
            .with_resource_name(name.to_owned().into())
            .with_configuration_keys(None);
        let mut reply =
            self.open(node).await?.call(&DescribeConfigsRequest::default().with_resources(vec![resource])).await?;
        let result = reply.results.pop().context(NO_ANSWER)?;
        check(result.error_code)?;
        Ok(result.configs)
    }
}
