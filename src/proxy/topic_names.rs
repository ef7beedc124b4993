//! The names of the topic ids that Produce v13 uses. A pair never changes: a topic that is made
//! again gets a new id.

use std::sync::Arc;

use dashmap::DashMap;
use kafka_protocol::messages::metadata_request::MetadataRequestTopic;
use kafka_protocol::messages::{MetadataRequest, MetadataResponse};
use uuid::Uuid;

use crate::wire::frame::{self, Reply};

/// The first version of Metadata that looks topics up by id.
const QUERY_VERSION: i16 = 12;
/// Deleted topics pile up. Forgetting all costs one round trip for each that is still in use.
const TOPICS_MAX: usize = 200_000;

#[derive(Default)]
pub struct TopicNames(DashMap<Uuid, Arc<str>>);

impl TopicNames {
    pub fn get(&self, id: Uuid) -> Option<Arc<str>> {
        self.0.get(&id).map(|name| name.clone())
    }

    /// Takes the reply to a [`query`].
    pub fn learn(&self, frame: &[u8]) -> anyhow::Result<()> {
        if self.0.len() > TOPICS_MAX {
            self.0.clear();
        }
        for topic in Reply::<MetadataResponse>::decode(frame, QUERY_VERSION)?.body.topics {
            if let Some(name) = topic.name.filter(|name| !name.is_empty() && !topic.topic_id.is_nil()) {
                self.0.insert(topic.topic_id, name.as_str().into());
            }
        }
        Ok(())
    }
}

pub fn query(ids: &[Uuid]) -> anyhow::Result<Vec<u8>> {
    // A broker takes the nil id for a look-up by name.
    let topics = ids
        .iter()
        .filter(|id| !id.is_nil())
        .map(|&id| MetadataRequestTopic::default().with_name(None).with_topic_id(id));
    let request = MetadataRequest::default().with_topics(Some(topics.collect())).with_allow_auto_topic_creation(false);
    frame::encode_request(&request, QUERY_VERSION, 0)
}
