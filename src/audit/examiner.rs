//! The proxy's judge, for records that are stored already.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::ensure;
use tokio::time::Instant;

use super::Auditor;
use crate::gate::rules::{Action, OnOutage, PartRule, Rule, Sender};
use crate::gate::{Body, Cause, Judge, Knowledge, Lookup, Part, Query, Stake, SubjectVersion, Verdict, Violation};
use crate::registry::{Asker, Cache, View};
use crate::schema::framing::Framing;
use crate::wire::record::Record;

const OUTAGE_TIME_MAX: Duration = Duration::from_secs(10);
/// Data that is not framed at all can start like an id, and a different one in each record.
const UNKNOWN_IDS_MAX: u32 = 500;
/// A judge counts in 32 bits.
const RECORDS_PER_JUDGE: u32 = 1 << 24;

pub enum Finding {
    Valid,
    Invalid(Box<Violation>),
    /// The registry was not asked, after too many ids that it does not know.
    Unasked,
}

pub struct Examiner {
    topic: Arc<str>,
    rule: Rule,
    known: Known,
    judge: Judge,
    judged: u32,
    unknown_ids: u32,
    /// Questions that were put although the record had passed.
    doubts: u32,
    versions: BTreeMap<SubjectVersion, u64>,
}

/// Whatever the registry has said since `since` counts as current.
struct Known {
    cache: Arc<Cache>,
    since: Instant,
}

impl Auditor {
    /// The rule for a sender, or else the widest one for the topic. Whatever its action is, it judges.
    pub fn rule_for(&self, topic: &str, sender: Option<Sender>) -> Option<&Rule> {
        let widest = || self.rules.guarding(topic, Sender::default());
        let any = || self.rules.first(topic, |rule| rule.action != Action::Off);
        sender.and_then(|sender| self.rules.guarding(topic, sender)).or_else(widest).or_else(any)
    }

    /// With no rule, it has the default settings.
    pub fn examiner(&self, topic: &str, rule: Option<&Rule>) -> Examiner {
        let rule = rule.unwrap_or(&self.usual_rule).clone();
        let (topic, rule) = (topic.into(), Rule { on_outage: OnOutage::Retry, ..rule });
        let known = Known { cache: self.cache.clone(), since: Instant::now() };
        let judge = Judge::new(&topic, &rule);
        Examiner { topic, rule, known, judge, judged: 0, unknown_ids: 0, doubts: 0, versions: BTreeMap::new() }
    }

    /// How one part of a record is read. One that the rule does not check is tried in the other's framing.
    pub async fn body(&self, topic: &str, rule: Option<&Rule>, part: Part, record: &Record<'_>) -> Option<Body> {
        let rule = self.examiner(topic, rule).rule;
        let (own, other) = if part == Part::Key { (&rule.key, &rule.value) } else { (&rule.value, &rule.key) };
        let like = |other: &PartRule| PartRule { subject: None, ..other.clone() };
        let own = own.clone().or_else(|| other.as_ref().filter(|other| other.framing != Framing::None).map(like));
        let (key, value) = if part == Part::Key { (own, None) } else { (None, own) };
        let mut examiner = self.examiner(topic, Some(&Rule { key, value, ..rule }));
        examiner.examine(record).await.ok()?;
        examiner.judge.body(part, record)
    }
}

impl Examiner {
    /// Fails if the registry does not answer.
    pub async fn examine(&mut self, record: &Record<'_>) -> anyhow::Result<Finding> {
        let mut first_asked = None;
        self.judged += 1;
        if self.judged == RECORDS_PER_JUDGE {
            self.renew_judge();
        }
        loop {
            match self.judge.judge(record, &self.known) {
                Verdict::Valid | Verdict::Excused if first_asked.is_none() && self.has_doubt() => {
                    (first_asked, self.doubts) = (Some(Instant::now()), self.doubts + 1);
                    Box::pin(self.ask()).await;
                }
                // No outage excuses it here, so its subject is optional and missing.
                Verdict::Excused => return Ok(Finding::Valid),
                Verdict::Valid => {
                    self.judge.count_valid(record);
                    return Ok(Finding::Valid);
                }
                Verdict::Invalid(failure) if matches!(failure.cause, Cause::TooManyIds(_)) => {}
                Verdict::Invalid(failure) => {
                    self.unknown_ids += u32::from(first_asked.is_some() && failure.cause == Cause::UnknownId);
                    return Ok(Finding::Invalid(Box::new(self.judge.explain(failure, record))));
                }
                _ if self.unknown_ids == UNKNOWN_IDS_MAX => return Ok(Finding::Unasked),
                Verdict::Undecided => {
                    let waited = first_asked.get_or_insert_with(Instant::now).elapsed();
                    ensure!(waited < OUTAGE_TIME_MAX, "the schema registry does not answer");
                    Box::pin(self.ask()).await;
                }
            }
            self.renew_judge();
        }
    }

    /// How many valid records each version has.
    pub fn into_versions(mut self) -> BTreeMap<SubjectVersion, u64> {
        self.renew_judge();
        self.versions
    }

    fn has_doubt(&self) -> bool {
        self.doubts < UNKNOWN_IDS_MAX && self.judge.unanswered(Stake::Report).next().is_some()
    }

    async fn ask(&self) {
        let wanted = self.judge.unanswered(Stake::Delivery);
        let now = Instant::now();
        let view = View { arrived: now, now, is_patient: false };
        Asker::default().ask(&self.known.cache, &wanted.collect::<Vec<_>>(), view).await;
    }

    /// A judge keeps to what it first heard of each id.
    fn renew_judge(&mut self) {
        for (version, records) in self.judge.versions_used() {
            *self.versions.entry(version).or_default() += u64::from(records);
        }
        (self.judge, self.judged) = (Judge::new(&self.topic, &self.rule), 0);
    }
}

impl Knowledge for Known {
    fn schema(&self, query: &Query, subject: &str) -> Lookup {
        self.cache.lookup(query, subject, View { arrived: self.since, now: Instant::now(), is_patient: false })
    }
}
