//! What becomes of one partition's batch.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::Findings;
use super::ledger::Indexes;
use super::rules::Action;
use super::track::Mapping;
use crate::wire::batch::Sequence;

#[derive(Debug)]
pub struct Decision {
    pub(super) target: Target,
    /// `None` without idempotence.
    pub(super) sequence: Option<Sequence>,
    pub(super) count: i32,
    pub(super) fate: Fate,
    /// What the ledger mapped it by, if it had a say.
    pub(super) mapping: Option<Mapping>,
    /// `None` on a topic that no rule guards.
    pub guard: Option<Guard>,
    /// The broker's own answer for the partition, once there is one.
    pub(super) broker_code: Option<i16>,
}

#[derive(Debug)]
pub struct Guard {
    pub topic: Arc<str>,
    pub action: Action,
    pub findings: Findings,
}

/// A partition, named as its request names it.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) struct Target {
    pub topic: TopicKey,
    pub partition: i32,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub(super) enum TopicKey {
    Name(Arc<str>),
    Id(Uuid),
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Fate {
    Forward,
    /// With this header, which differs in sequence and CRC.
    Renumber(Vec<u8>),
    /// Some records are in the quarantine, and the producer is told of none.
    Divert {
        /// `None` if all are.
        rest: Option<Vec<u8>>,
        /// Empty if others stand in their places.
        removed: Indexes,
        quarantined: u32,
    },
    /// With acks=0 nobody can be told, so only the bad records are dropped.
    ForwardOnly(Vec<u8>),
    /// Refused for good, with this code.
    Refuse(ResponseError, Why),
    /// Refused for now, with a code that clients retry.
    Defer(ResponseError, Why),
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, thiserror::Error)]
pub(super) enum Why {
    #[error("the batch holds invalid records")]
    Violations,
    #[error("malformed_batch: the records are null")]
    NullRecords,
    #[error("this topic belongs to schemagate")]
    OwnTopic,
    #[error("another partition of this request was refused")]
    Sibling,
    #[error("schemagate has no verdict on this batch yet, usually because the schema registry did not answer")]
    NoVerdict,
    #[error("schemagate could not learn the name of this topic id")]
    UnknownTopicId,
    #[error("an earlier batch has to be sent again first")]
    Behind,
    #[error("schemagate cannot use its quarantine or its ledger just now; its log says why")]
    Quarantine,
    #[error("the batch does not follow the last one that was written")]
    Sequence,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, strum::IntoStaticStr, strum::VariantArray)]
#[strum(serialize_all = "snake_case")]
pub enum Outcome {
    Accepted,
    Rejected,
    Quarantined,
    /// Bad, and forwarded.
    Reported,
    /// Told to retry.
    Deferred,
    /// Forwarded with no verdict.
    Unchecked,
}

impl Fate {
    pub fn is_withheld(&self) -> bool {
        matches!(self, Self::Refuse(..) | Self::Defer(..))
    }
}

impl Decision {
    pub fn partition(&self) -> i32 {
        self.target.partition
    }

    pub fn is_idempotent(&self) -> bool {
        self.sequence.is_some()
    }

    /// It does not with acks=0.
    pub fn broker_answered(&self) -> bool {
        self.broker_code.is_some()
    }

    /// Whether the broker raised nothing of its own, such as an unknown topic or a missing ACL.
    pub fn broker_agreed(&self) -> bool {
        let is_emptied = self.fate.is_withheld() || matches!(self.fate, Fate::Divert { rest: None, .. });
        self.broker_code.is_none_or(|code| if is_emptied { is_answer_to_empty(code) } else { code == 0 })
    }

    /// Whether the batch succeeded, as far as anyone can know.
    pub fn is_written(&self) -> bool {
        !self.fate.is_withheld() && self.broker_agreed()
    }

    /// How many records met each outcome. Records that the broker failed have none yet: they are
    /// counted when their retry is written.
    pub fn outcomes(&self) -> impl Iterator<Item = (Outcome, u32)> {
        let counts = self.guard.as_ref().map(|Guard { findings, .. }| {
            let written = |records| if self.is_written() { records } else { 0 };
            let Findings { valid, invalid, undecided, excused, .. } = *findings;
            let (accepted, unchecked, others) = match self.fate {
                Fate::Forward | Fate::Renumber(_) => {
                    (valid, excused + undecided, (Outcome::Reported, written(invalid)))
                }
                // An earlier attempt's cut can differ from this attempt's verdicts.
                Fate::Divert { quarantined, .. } => {
                    let kept = findings.records().saturating_sub(quarantined);
                    (kept.saturating_sub(excused), kept.min(excused), (Outcome::Quarantined, written(quarantined)))
                }
                Fate::ForwardOnly(_) => (valid, excused, (Outcome::Rejected, invalid + undecided)),
                Fate::Refuse(..) => (0, 0, (Outcome::Rejected, findings.records())),
                Fate::Defer(..) => (0, 0, (Outcome::Deferred, findings.records())),
            };
            [(Outcome::Accepted, written(accepted)), (Outcome::Unchecked, written(unchecked)), others]
        });
        counts.into_iter().flatten().filter(|&(_, records)| records > 0)
    }

    /// Whether the violations had their effect, and so will not come back in a retry.
    pub fn violations_stand(&self) -> bool {
        self.is_written() || matches!(self.fate, Fate::Refuse(_, why) if why != Why::Sequence)
    }
}

/// How brokers answer a partition without records, once they have checked the topic and its ACL.
/// librdkafka's mock cluster gives one of its internal codes, which are below -1.
pub fn is_answer_to_empty(code: i16) -> bool {
    code == ResponseError::InvalidRecord.code()
        || code == ResponseError::CorruptMessage.code()
        || code == 0
        || code < -1
}
