//! Having the broker show what a client may write, before the proxy acts for it with its own account.

use std::collections::HashSet;

use kafka_protocol::ResponseError;
use tokio::sync::oneshot;

use super::connection::Connection;
use super::hangup::Hangup;
use super::pipe::Sender;
use crate::gate::is_answer_to_empty;
use crate::wire::produce::{FIRST_VERSION_WITH_TOPIC_IDS, ProduceRequest, Replacement, TopicRef};
use crate::wire::produce_reply;

/// The request was sent again with no records at all, which only the broker's own errors can fail.
pub struct Probe(oneshot::Receiver<Vec<u8>>);

pub struct Answers {
    /// The places of the entries that the client may write.
    pub permitted: HashSet<usize>,
    any_forbidden: bool,
}

impl Probe {
    /// It must not be cancelled, or half a request would be left on the connection.
    pub async fn send(
        connection: &Connection<'_>,
        request: &ProduceRequest<'_>,
        sender: &mut Sender<'_, '_>,
    ) -> Result<Self, Hangup> {
        let stand_ins = request.entries.iter().map(|entry| connection.proxy.cluster.upstream.stand_in(entry.records));
        let probe = request.with_records(stand_ins.map(|stand_in| Some(Replacement(Vec::new(), stand_in))));
        connection.ask_broker(&mut probe.slices(), sender).await.map(Self)
    }

    pub async fn answers(self, request: &ProduceRequest<'_>) -> Result<Answers, Hangup> {
        let reply = self.0.await.map_err(|_| Hangup::Closed)?;
        let topics = produce_reply::decode(&reply, request.version).map_err(Hangup::MalformedReply)?.body.responses;
        let answers = topics.iter().flat_map(|topic| {
            let named = if request.version >= FIRST_VERSION_WITH_TOPIC_IDS {
                TopicRef::Id(topic.topic_id)
            } else {
                TopicRef::Name(&topic.name)
            };
            topic.partition_responses.iter().map(move |answer| ((named, answer.index), answer.error_code))
        });
        let agreed: HashSet<_> =
            answers.clone().filter(|&(_, code)| is_answer_to_empty(code)).map(|(partition, _)| partition).collect();
        let permitted =
            (0..).zip(&request.entries).filter(|(_, entry)| agreed.contains(&(entry.topic, entry.partition)));
        Ok(Answers {
            permitted: permitted.map(|(place, _)| place).collect(),
            any_forbidden: answers.clone().any(|(_, code)| code == ResponseError::TopicAuthorizationFailed.code()),
        })
    }
}

/// Whether the client may write every topic of a request, or else there is only one.
pub async fn covers_all(
    connection: &Connection<'_>,
    request: &ProduceRequest<'_>,
    sender: &mut Sender<'_, '_>,
) -> Result<bool, Hangup> {
    if request.entries.windows(2).all(|pair| pair[0].topic == pair[1].topic) {
        return Ok(true);
    }
    let probe = Probe::send(connection, request, sender).await?;
    Ok(!sender.unless_in_the_way(probe.answers(request)).await??.any_forbidden)
}
