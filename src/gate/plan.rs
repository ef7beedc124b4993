//! Decides a whole Produce request, or says what is needed first.
//!
//! A refused partition is forwarded with its records emptied, so the broker still authenticates,
//! authorises, throttles and orders the request, and writes its other partitions.

use std::mem::take;
use std::sync::Arc;

use kafka_protocol::ResponseError;
use uuid::Uuid;

use super::decision::{Decision, Fate, Guard, Target, TopicKey, Why};
use super::inspect::{Effort, NeedsRoom, inspect};
use super::judge::Judge;
use super::ledger::StreamId;
use super::passage::{Handling, Passage};
use super::rules::{Action, OnOutage, RefusalScope, Rule, Rules, Sender};
use super::{Cause, Diversion, Findings, Knowledge, Query, Streams, Topics};
use crate::wire::Malformed;
use crate::wire::api::Upstream;
use crate::wire::batch::{Batch, HEADER_BYTES, Sequence};
use crate::wire::produce::{Entry, ProduceRequest, Replacement, Spliced, TopicRef};

/// Ids that one round asks the registry about. It keeps a batch of made-up ids from causing a request each.
const WANTED_MAX: usize = 16;

/// One try at deciding a request.
pub struct Attempt<'a> {
    pub rules: &'a Rules,
    pub knowledge: &'a dyn Knowledge,
    pub topics: &'a dyn Topics,
    pub streams: &'a Streams,
    pub principal: Option<&'a str>,
    pub asked_broker: bool,
    pub asked_registry: bool,
    /// Records wait for the registry only if a verdict matters at least this much to them.
    pub waits_from: Option<Stake>,
}

/// What to get before the next [`Attempt`].
#[derive(Debug, PartialEq, Eq)]
pub enum Need {
    TopicNames(Vec<Uuid>),
    Room,
    Schemas(Vec<Wanted>),
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Wanted {
    pub query: Query,
    /// As given to [`Knowledge::schema`].
    pub subject: String,
    pub stake: Stake,
}

/// What depends on the registry's answer.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stake {
    /// Only the figures, or a verdict that is unlikely to change.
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
    /// The decisions that are not final. Until its conclusion is adopted, each says to try again.
    pub diversions: Vec<Diversion>,
    /// Set only if there are violations.
    pub client_id: String,
}

/// What is known of the client's library, from its ApiVersions request.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub enum Software {
    /// It sent no ApiVersions v3 or later, as KafkaJS never does.
    #[default]
    Unnamed,
    /// It reports a base offset of -1 as it is.
    TakesUnknownOffsets,
    Other,
}

impl Software {
    pub fn named(name: &[u8]) -> Self {
        if matches!(name, b"apache-kafka-java" | b"kgo" | b"kafka-python") {
            Self::TakesUnknownOffsets
        } else {
            Self::Other
        }
    }
}

struct Topic<'a> {
    key: TopicKey,
    name: Option<Arc<str>>,
    rule: Option<&'a Rule>,
}

/// What deciding the entries of a request adds up to.
struct Work<'a> {
    effort: Effort<'a>,
    wanted: Vec<Wanted>,
    plan: Plan,
}

impl Attempt<'_> {
    pub fn plan(&self, request: &ProduceRequest, effort: Effort) -> Result<Plan, Need> {
        let client_id = String::from_utf8_lossy(request.client_id);
        let sender = Sender { client_id: &client_id, principal: self.principal };
        let plan = Plan {
            decisions: Vec::with_capacity(request.entries.len()),
            diversions: Vec::new(),
            client_id: String::new(),
        };
        let (mut work, mut unnamed) = (Work { effort, wanted: Vec::new(), plan }, Vec::new());
        for entries in request.entries.chunk_by(|a, b| a.topic == b.topic) {
            let (key, name) = match entries[0].topic {
                TopicRef::Name(name) => {
                    let name: Arc<str> = name.into();
                    (TopicKey::Name(name.clone()), Some(name))
                }
                TopicRef::Id(id) => {
                    let name = self.topics.name(id);
                    unnamed.extend(name.is_none().then_some(id));
                    (TopicKey::Id(id), name)
                }
            };
            let topic = Topic { key, rule: name.as_deref().and_then(|name| self.rules.guarding(name, sender)), name };
            for entry in entries {
                self.decide(request, &topic, entry, &mut work).map_err(|NeedsRoom| Need::Room)?;
            }
        }
        if !unnamed.is_empty() && !self.asked_broker {
            return Err(Need::TopicNames(unnamed));
        }
        if !work.wanted.is_empty() {
            return Err(Need::Schemas(work.wanted));
        }
        if work.plan.decisions.iter().flat_map(|decision| &decision.guard).any(|guard| guard.findings.invalid > 0) {
            work.plan.client_id = client_id.into_owned();
        }
        Ok(work.plan)
    }

    fn decide(&self, request: &ProduceRequest, topic: &Topic, entry: &Entry, work: &mut Work) -> Result<(), NeedsRoom> {
        let target = Target { topic: topic.key.clone(), partition: entry.partition };
        let batch = entry.records.and_then(|bytes| Batch::split(bytes).ok()).map(|(batch, _)| batch);
        let sequence = batch.map(|batch| batch.header.sequence).filter(|sequence| sequence.is_idempotent());
        let held_back = sequence.and_then(|sequence| self.streams.track(&target, sequence).holds_back(sequence.base));
        let count = batch.map_or(0, |batch| batch.header.count);
        let mut decision =
            Decision { target, sequence, count, fate: Fate::Forward, mapping: None, guard: None, broker_code: None };

        let mut judge = None;
        decision.fate = match (&topic.name, entry.records, topic.rule) {
            // An id that has no name is never taken for a topic that has no rule.
            (None, ..) => Fate::Defer(ResponseError::UnknownTopicId, Why::UnknownTopicId),
            (Some(name), ..) if self.rules.is_own(name) => {
                Fate::Refuse(ResponseError::TopicAuthorizationFailed, Why::OwnTopic)
            }
            // A broker never answers null records.
            (_, None, _) => Fate::Refuse(ResponseError::InvalidRecord, Why::NullRecords),
            (_, _, None) => Fate::Forward,
            (Some(name), Some(bytes), Some(rule)) => {
                let salvage = !request.expects_reply() && rule.action == Action::Reject;
                let judge = judge.insert(Judge::new(name, rule));
                let mut findings = inspect(bytes, request.version, judge, self.knowledge, &mut work.effort, salvage)?;
                if rule.action == Action::Quarantine && findings.undecided > 0 && self.is_hopeless(judge) {
                    *judge = Judge::new(name, rule).giving_up();
                    findings = inspect(bytes, request.version, judge, self.knowledge, &mut work.effort, salvage)?;
                }
                // A batch that is refused anyway gets one round, to name its other bad records.
                let is_settled =
                    findings.invalid > 0 && rule.action == Action::Reject && !salvage && self.asked_registry;
                if held_back.is_none() && !is_settled {
                    self.want(judge, Stake::under(rule), &mut work.wanted);
                }
                let fate = fate(&mut findings, rule, || self.streams.retry_code(&decision.target, sequence));
                decision.guard = Some(Guard { topic: name.clone(), action: rule.action, findings });
                fate
            }
        };
        if let Some(code) = held_back {
            decision.fate = Fate::Defer(code, Why::Behind);
        } else if let Some(diversion) = self.divert(&decision, work.plan.decisions.len(), topic, batch, judge) {
            decision.fate = Fate::Defer(ResponseError::RequestTimedOut, Why::Quarantine);
            work.plan.diversions.push(diversion);
        }
        work.plan.decisions.push(decision);
        Ok(())
    }

    /// Whether a batch names more made-up ids than the registry may be asked about, as unframed data does.
    /// No retry would get further, and replay gives the records that are set aside another chance.
    fn is_hopeless(&self, judge: &Judge) -> bool {
        let (unknown, unasked) = judge.strange_ids();
        let has_run_out = self.waits_from.is_none() && unknown > 0 && unknown + unasked > WANTED_MAX;
        (unknown >= WANTED_MAX || has_run_out) && !judge.met_outage()
    }

    fn want(&self, judge: &Judge, stake: Stake, wanted: &mut Vec<Wanted>) {
        for asked in judge.unanswered(stake).filter(|asked| self.waits_from.is_some_and(|least| asked.stake >= least)) {
            if wanted.len() < WANTED_MAX && !wanted.contains(&asked) {
                wanted.push(asked);
            }
        }
    }

    /// The diversion for a batch that has bad records to set aside, or whose stream can have cuts.
    fn divert(
        &self,
        decision: &Decision,
        entry: usize,
        topic: &Topic,
        batch: Option<Batch>,
        judge: Option<Judge>,
    ) -> Option<Diversion> {
        let is_bad = match decision.fate {
            Fate::Forward => false,
            Fate::Refuse(ResponseError::InvalidRecord, Why::Violations) => true,
            _ => return None,
        };
        let (name, findings) = (topic.name.as_ref()?, decision.guard.as_ref().map(|guard| &guard.findings));
        let quarantining = topic.rule.filter(|rule| rule.action == Action::Quarantine);
        let is_transactional = batch.is_some_and(|batch| batch.is_transactional());
        // A shift lasts as long as its stream, whatever the topic's action has become.
        let sequence =
            decision.sequence.filter(|_| !is_transactional && (quarantining.is_some() || self.topics.has_cuts(name)));

        // Not if the batch is unreadable, or has too many bad records to list.
        let bad = findings.filter(|found| is_bad && found.listed.len() == found.invalid as usize);
        let quarantine = quarantining.filter(|_| bad.is_some()).map(|rule| rule.quarantine_for(name));
        let handling = match (&quarantine, decision.sequence) {
            (None, _) if sequence.is_none() => return None,
            (None, _) if is_bad => Handling::Refuse,
            _ if is_transactional => Handling::Copy,
            (Some(_), Some(_)) if !self.topics.can_cut() => Handling::Copy,
            _ => Handling::Cut,
        };
        let bad = bad.iter().flat_map(|found| &found.listed).map(|&(index, _)| index).collect();
        let partition = decision.target.partition;
        Some(Diversion {
            entry,
            passage: Passage::new(sequence, decision.count, bad, handling),
            topic: name.clone(),
            plain_bytes: findings.map(|found| found.plain_bytes).filter(|&bytes| bytes > 0),
            sequence: decision.sequence,
            stream: sequence.map(|Sequence { producer_id, epoch, .. }| StreamId {
                topic: name.clone(),
                partition,
                producer_id,
                epoch,
            }),
            target: decision.target.clone(),
            judge: judge.filter(|_| quarantine.is_some()).map(Box::new),
            quarantine,
        })
    }
}

fn fate(findings: &mut Findings, rule: &Rule, retry_code: impl Fn() -> ResponseError) -> Fate {
    // The records that have no verdict yet may be good, and a quarantine promises to keep those.
    let awaits_registry = rule.action == Action::Quarantine && findings.undecided > 0;
    match findings.survivors.take() {
        _ if rule.action == Action::Report => Fate::Forward,
        None if findings.invalid > 0 && !awaits_registry => {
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
    /// Whether one partition's refusal has to take the others with it.
    pub fn refusal_spreads(&self, request: &ProduceRequest, scope: RefusalScope, software: Software) -> bool {
        let in_scope = match scope {
            RefusalScope::Auto => request.version <= 7 && software == Software::Unnamed,
            RefusalScope::Partition => false,
            RefusalScope::Request => true,
        };
        let any = |holds: fn(&Decision) -> bool| self.decisions.iter().any(holds);
        in_scope
            && request.expects_reply()
            && any(|decision| decision.fate.is_withheld())
            && any(|decision| !decision.fate.is_withheld())
            && any(|decision| decision.sequence.is_some())
    }

    pub fn spread_refusal(&mut self, streams: &Streams) {
        let is_final = self.decisions.iter().any(|decision| matches!(decision.fate, Fate::Refuse(..)));
        for sibling in self.decisions.iter_mut().filter(|decision| !decision.fate.is_withheld()) {
            sibling.fate = if is_final {
                Fate::Refuse(ResponseError::InvalidRecord, Why::Sibling)
            } else {
                Fate::Defer(streams.retry_code(&sibling.target, sibling.sequence), Why::Sibling)
            };
        }
    }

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
                Fate::Renumber(header) => Some(Replacement(take(header), &entry.records?[HEADER_BYTES..])),
                Fate::ForwardOnly(rest) | Fate::Divert { rest: Some(rest), .. } => Some(Replacement(take(rest), &[])),
                Fate::Divert { rest: None, .. } | Fate::Refuse(..) | Fate::Defer(..) => {
                    Some(Replacement(Vec::new(), upstream.stand_in(entry.records)))
                }
            }
        }))
    }
}
