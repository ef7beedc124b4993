//! Puts the proxy's answers into the broker's reply.

use kafka_protocol::messages::ProduceResponse;
use kafka_protocol::messages::produce_response::{BatchIndexAndErrorMessage, PartitionProduceResponse};
use kafka_protocol::protocol::StrBytes;

use super::decision::{Decision, Fate, Target, TopicKey, Why};
use super::{Findings, Plan, Software, Violation};
use crate::wire::produce::{FIRST_VERSION_WITH_TOPIC_IDS, TopicRef};

/// Well under the 32,767 bytes that the protocol allows for a string.
const MESSAGE_BYTES_MAX: usize = 2000;

impl Plan {
    /// Notes the broker's answers, and corrects those for emptied partitions. Returns whether the
    /// reply changed.
    pub fn settle(&mut self, reply: &mut ProduceResponse, version: i16, software: Software) -> bool {
        self.decisions.sort_unstable_by(|a, b| a.target.order().cmp(&b.target.order()));
        let mut changed = false;
        for topic in &mut reply.responses {
            let named = if version >= FIRST_VERSION_WITH_TOPIC_IDS {
                TopicRef::Id(topic.topic_id)
            } else {
                TopicRef::Name(&topic.name)
            };
            for answer in &mut topic.partition_responses {
                if let Ok(place) =
                    self.decisions.binary_search_by_key(&(answer.index, named), |decision| decision.target.order())
                {
                    changed |= self.decisions[place].settle(answer, software);
                }
            }
        }
        changed
    }
}

impl Target {
    fn order(&self) -> (i32, TopicRef<'_>) {
        match &self.topic {
            TopicKey::Name(name) => (self.partition, TopicRef::Name(name)),
            TopicKey::Id(id) => (self.partition, TopicRef::Id(*id)),
        }
    }
}

impl Decision {
    fn settle(&mut self, answer: &mut PartitionProduceResponse, software: Software) -> bool {
        self.broker_code = Some(answer.error_code);
        if let Fate::Divert { removed, .. } = &self.fate {
            answer.record_errors.iter_mut().for_each(|error| error.batch_index = removed.restore(error.batch_index));
            if self.broker_agreed() && !removed.is_empty() {
                // No offset is right for records that are counted from the base. librdkafka and sarama
                // add each one's index even to -1.
                let base_offset = if software == Software::TakesUnknownOffsets { -1 } else { -1 << 40 };
                (answer.error_code, answer.base_offset, answer.error_message) = (0, base_offset, None);
            }
            return true;
        }
        // The broker's own errors stand, so a client that may not write learns nothing about schemas.
        let (Fate::Refuse(code, why) | Fate::Defer(code, why)) = self.fate else { return false };
        if !self.broker_agreed() {
            return false;
        }
        let findings = self.guard.as_ref().filter(|_| why == Why::Violations).map(|guard| &guard.findings);
        answer.error_code = code.code();
        answer.base_offset = -1;
        answer.error_message = Some(text(findings.and_then(summary).unwrap_or_else(|| why.to_string())));
        answer.record_errors = findings.map(record_errors).unwrap_or_default();
        true
    }
}

/// Old Java clients and kafka-python show this for every record of the batch.
fn summary(findings: &Findings) -> Option<String> {
    let first = findings.explained.first()?.for_producer();
    Some(match (findings.listed.is_empty(), findings.invalid) {
        (true, _) | (_, 1) => first,
        (_, invalid) => format!("{first} (the first of {invalid} bad records in this batch)"),
    })
}

fn record_errors(findings: &Findings) -> Vec<BatchIndexAndErrorMessage> {
    let mut messages = findings.explained.iter().map(Violation::for_producer).map(text);
    let entry = |&(index, reason): &(i32, super::Reason)| {
        let message = messages.next().unwrap_or_else(|| StrBytes::from_static_str(reason.into()));
        BatchIndexAndErrorMessage::default().with_batch_index(index).with_batch_index_error_message(Some(message))
    };
    findings.listed.iter().map(entry).collect()
}

fn text(mut message: String) -> StrBytes {
    message.truncate(message.floor_char_boundary(MESSAGE_BYTES_MAX));
    StrBytes::from_string(message)
}
