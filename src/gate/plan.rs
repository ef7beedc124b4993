//! Decides a whole Produce request, or says what is needed first.
//!
//! A refused partition is forwarded with its records emptied, so the broker still authenticates,
//! authorises, throttles and orders the request, and writes its other partitions.

use std::sync::Arc;

use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::decision::{Decision, Fate, Guard, Target, TopicKey, Why};
use super::inspect::{Effort, NeedsRoom, inspect};
use super::judge::Judge;
use super::rules::{Action, OWN_TOPIC_PREFIX, OnOutage, RefusalScope, Rule, Rules, Sender};
use super::{Cause, Findings, Knowledge, Streams};
use crate::schema::framing::SchemaId;
use crate::wire::Malformed;
use crate::wire::api::Upstream;
use crate::wire::batch::Batch;
use crate::wire::produce::{Entry, ProduceRequest, Spliced, TopicRef};

/// Ids that one round asks the registry about. It keeps a batch of made-up ids from causing a request each.
const WANTED_MAX: usize = 16;

/// One try at deciding a request.
pub struct Attempt<'a> {
    pub rules: &'a Rules,
    pub knowledge: &'a dyn Knowledge,
    pub streams: &'a Streams,
    /// Whether the client sent ApiVersions v3 or later on this connection, which KafkaJS never does.
    pub client_named_itself: bool,
    pub principal: Option<&'a str>,
    pub asked_broker: bool,
    /// Whether the client may write every topic of the request, if the broker was asked.
    pub may_write_all: Option<bool>,
    pub asked_registry: bool,
    /// Records wait for the registry only if a verdict matters at least this much to them.
    pub waits_from: Option<Stake>,
}

/// What to get before the next [`Attempt`].
#[derive(Debug, PartialEq, Eq)]
pub enum Need {
    TopicNames(Vec<Uuid>),
    Room,
    Permission,
    Schemas(Vec<Wanted>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Wanted {
    pub id: SchemaId,
    /// As given to [`Knowledge::schema`].
    pub subject: String,
    pub stake: Stake,
}

/// What depends on the registry's answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stake {
    /// Only the figures.
    Report,
    /// Whether a bad record gets in.
    Check,
    /// Whether any record gets in.
    Delivery,
}

impl Stake {
    fn under(rule: &Rule) -> Self {
        match (rule.action, rule.on_outage) {
            (Action::Report, _) => Self::Report,
            (_, OnOutage::Pass) => Self::Check,
            (_, OnOutage::Retry) => Self::Delivery,
        }
    }
}

#[derive(Debug)]
pub struct Plan {
    /// One for each entry of the request, in its order until the reply is settled.
    pub decisions: Vec<Decision>,
    /// Set only if there are violations.
    pub client_id: String,
}

impl Attempt<'_> {
    pub fn plan(&self, request: &ProduceRequest, mut effort: Effort) -> Result<Plan, Need> {
        let client_id = String::from_utf8_lossy(request.client_id);
        let sender = Sender { client_id: &client_id, principal: self.principal };
        let (mut unnamed, mut wanted) = (Vec::new(), Vec::new());
        let mut decisions = Vec::with_capacity(request.entries.len());
        for entries in request.entries.chunk_by(|a, b| a.topic == b.topic) {
            let (key, name) = match entries[0].topic {
                TopicRef::Name(name) => {
                    let name: Arc<str> = name.into();
                    (TopicKey::Name(name.clone()), Some(name))
                }
                TopicRef::Id(id) => {
                    let name = self.knowledge.topic_name(id);
                    unnamed.extend(name.is_none().then_some(id));
                    (TopicKey::Id(id), name)
                }
            };
            let topic = Topic { key, rule: name.as_deref().and_then(|name| self.rules.guarding(name, sender)), name };
            for entry in entries {
                decisions.push(
                    self.decide(request, &topic, entry, &mut effort, &mut wanted).map_err(|NeedsRoom| Need::Room)?,
                );
            }
        }
        if !unnamed.is_empty() && !self.asked_broker {
            return Err(Need::TopicNames(unnamed));
        }
        if !wanted.is_empty() {
            return Err(Need::Schemas(wanted));
        }
        // Otherwise the answer for one topic would tell about a record for another that is not the client's.
        let is_one_topic = || request.entries.windows(2).all(|pair| pair[0].topic == pair[1].topic);
        if self.refuses_whole(request, &decisions) && (is_one_topic() || self.may_write_all.ok_or(Need::Permission)?) {
            self.withhold_siblings(&mut decisions);
        }
        let has_violations =
            decisions.iter().flat_map(|decision| &decision.guard).any(|guard| guard.findings.invalid > 0);
        let client_id = if has_violations { client_id.into_owned() } else { String::new() };
        Ok(Plan { decisions, client_id })
    }

    fn decide(
        &self,
        request: &ProduceRequest,
        topic: &Topic,
        entry: &Entry,
        effort: &mut Effort,
        wanted: &mut Vec<Wanted>,
    ) -> Result<Decision, NeedsRoom> {
        let target = Target { topic: topic.key.clone(), partition: entry.partition };
        let sequence = entry.records.and_then(|bytes| Batch::split(bytes).ok()).map(|(batch, _)| batch.header.sequence);
        let sequence = sequence.filter(|sequence| sequence.is_idempotent());
        let held_back = self.streams.holds_back(&target, sequence).map(|code| Fate::Defer(code, Why::Behind));

        let (fate, guard) = match (&topic.name, entry.records, topic.rule) {
            // An id that has no name is never taken for a topic that has no rule.
            (None, ..) => (Fate::Defer(ResponseError::UnknownTopicId, Why::UnknownTopicId), None),
            (Some(name), ..) if name.starts_with(OWN_TOPIC_PREFIX) => {
                (Fate::Refuse(ResponseError::TopicAuthorizationFailed, Why::OwnTopic), None)
            }
            // A broker never answers null records.
            (_, None, _) => (Fate::Refuse(ResponseError::InvalidRecord, Why::NullRecords), None),
            (_, _, None) => (Fate::Forward, None),
            (Some(name), Some(bytes), Some(rule)) => {
                let salvage = !request.expects_reply() && rule.action == Action::Reject;
                let mut judge = Judge::new(name, rule, self.knowledge);
                let mut findings = inspect(bytes, request.version, &mut judge, effort, salvage)?;
                let stake = Stake::under(rule);
                // A batch that is refused anyway gets one round, to name its other bad records.
                let is_settled = findings.invalid > 0 && stake > Stake::Report && !salvage && self.asked_registry;
                if held_back.is_none() && !is_settled && self.waits_from.is_some_and(|least| stake >= least) {
                    for asked in judge.unanswered().map(|(id, subject)| Wanted { id, subject, stake }) {
                        if wanted.len() < WANTED_MAX && !wanted.contains(&asked) {
                            wanted.push(asked);
                        }
                    }
                }
                let fate = fate(&mut findings, rule, || self.streams.retry_code(&target, sequence));
                (fate, Some(Guard { topic: name.clone(), action: rule.action, findings }))
            }
        };
        Ok(Decision { target, sequence, fate: held_back.unwrap_or(fate), guard, broker_code: None })
    }

    fn refuses_whole(&self, request: &ProduceRequest, decisions: &[Decision]) -> bool {
        let in_scope = match self.rules.refusal_scope {
            RefusalScope::Auto => request.version <= 7 && !self.client_named_itself,
            RefusalScope::Partition => false,
            RefusalScope::Request => true,
        };
        in_scope
            && request.expects_reply()
            && decisions.iter().any(|decision| decision.fate.is_withheld())
            && decisions.iter().any(|decision| decision.sequence.is_some())
    }

    fn withhold_siblings(&self, decisions: &mut [Decision]) {
        let is_final = decisions.iter().any(|decision| matches!(decision.fate, Fate::Refuse(..)));
        for sibling in decisions.iter_mut().filter(|decision| !decision.fate.is_withheld()) {
            sibling.fate = if is_final {
                Fate::Refuse(ResponseError::InvalidRecord, Why::Sibling)
            } else {
                Fate::Defer(self.streams.retry_code(&sibling.target, sibling.sequence), Why::Sibling)
            };
        }
    }
}

struct Topic<'a> {
    key: TopicKey,
    name: Option<Arc<str>>,
    rule: Option<&'a Rule>,
}

fn fate(findings: &mut Findings, rule: &Rule, retry_code: impl Fn() -> ResponseError) -> Fate {
    match findings.survivors.take() {
        _ if rule.action == Action::Report => Fate::Forward,
        None if findings.invalid > 0 => {
            // Damage on the way is worth a retry, and most clients retry this code.
            let is_corrupt = findings
                .explained
                .first()
                .is_some_and(|violation| violation.cause == Cause::Malformed(Malformed::WrongCrc));
            Fate::Refuse(
                if is_corrupt { ResponseError::CorruptMessage } else { ResponseError::InvalidRecord },
                Why::Violations,
            )
        }
        None if findings.undecided > 0 => Fate::Defer(retry_code(), Why::NoVerdict),
        Some(survivors) => Fate::ForwardOnly(survivors),
        None => Fate::Forward,
    }
}

impl Plan {
    /// Whether the request goes to the broker exactly as it came.
    pub fn is_untouched(&self) -> bool {
        self.decisions.iter().all(|decision| decision.fate == Fate::Forward)
    }

    /// Whether any partition was told to try again.
    pub fn defers(&self) -> bool {
        self.decisions.iter().any(|decision| matches!(decision.fate, Fate::Defer(..)))
    }

    /// Whether the broker raised an error of its own for any partition.
    pub fn broker_objected(&self) -> bool {
        !self.decisions.iter().all(Decision::broker_agreed)
    }

    /// A measure of the memory that it takes.
    pub fn weight(&self) -> usize {
        let listed =
            self.decisions.iter().flat_map(|decision| &decision.guard).map(|guard| guard.findings.listed.len());
        self.decisions.len() + listed.sum::<usize>()
    }

    /// What goes to the broker in place of `request`. It takes the rebuilt batches along.
    pub fn apply<'a>(&mut self, request: &ProduceRequest<'a>, upstream: Upstream) -> Spliced<'a> {
        request.with_records(self.decisions.iter_mut().zip(&request.entries).map(|(decision, entry)| {
            match &mut decision.fate {
                Fate::Forward => None,
                Fate::ForwardOnly(survivors) => Some(std::mem::take(survivors).into()),
                Fate::Refuse(..) | Fate::Defer(..) => Some(upstream.stand_in(entry.records).into()),
            }
        }))
    }
}
