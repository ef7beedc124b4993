//! Judges quarantined records again, and sends those that now pass to their partition.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem::take;

use anyhow::{Context, ensure};
use serde::Serialize;

use super::journal::Claim;
use super::keys::Keys;
use super::reading::persist;
use super::sending::{Parcel, Sender, Trace};
use super::shelf::{Choice, Shelf, Shelved};
use super::{Auditor, Examiner, Finding, Tally};
use crate::gate::rules::{self, Rule};
use crate::kafka::now_ms;
use crate::quarantine::EntryId;
use crate::wire::batch::{HEADER_BYTES, Sequence};
use crate::wire::record::Record;

const PARCEL_BYTES: usize = 900 << 10;
/// Their ids must fit one record of the journal.
const PARCEL_ENTRIES_MAX: usize = 10_000;
const WAITING_BYTES_MAX: usize = 64 << 20;

pub struct Options {
    pub choice: Choice,
    pub is_dry_run: bool,
    pub is_forced: bool,
    /// In place of the value of the one chosen entry.
    pub value: Option<Vec<u8>>,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    Sent,
    AlreadySent,
    StillInvalid,
    Unchecked,
    Copied,
    KeyWrittenSince,
    /// An earlier replay was cut off, and the topic no longer shows whether it had sent this.
    InDoubt,
    TooLarge,
    /// The topic was made again, with fewer partitions or with compaction.
    NoLongerFits,
}

#[derive(Default)]
pub struct Report {
    pub outcomes: BTreeMap<Outcome, u64>,
    /// For each reason and field: how many are still invalid, and one's id and message.
    pub invalid: Tally<(&'static str, String), (u64, EntryId, String)>,
}

/// What a topic's settings mean for a replay.
struct Target {
    partitions: i32,
    /// If it is compacted.
    keys: Option<Keys>,
    /// An older record would be refused or soon deleted, so it is sent with the present time.
    age_ms_max: i64,
}

struct Replay<'a> {
    options: &'a Options,
    sender: Sender<'a>,
    target: Target,
    examiners: Vec<(Option<&'a Rule>, Examiner)>,
    report: Report,
}

impl Auditor {
    pub async fn replay(&self, topic: &str, options: &Options) -> anyhow::Result<Report> {
        let shelf = self.shelf(topic, options.choice.clone()).await?;
        let mut chosen = 0;
        if options.value.is_some() || !options.choice.entries.is_empty() {
            shelf
                .visit(async |_| {
                    chosen += 1;
                    Ok(())
                })
                .await?;
            ensure!(chosen > 0, "no entry fits that choice");
            ensure!(chosen == 1 || options.value.is_none(), "a value repairs one entry, and {chosen} were chosen");
        }
        if !options.is_dry_run {
            self.ensure_journal().await?;
        }
        let spans = self.spans(topic).await?.with_context(|| format!("there is no topic {topic}"))?;
        let settings = persist(async || self.cluster.topic_settings(topic).await).await;
        let settings = settings.with_context(|| format!("cannot read the settings of {topic}"))?;
        let limit = |name: &str| settings.get(name)?.parse::<i64>().ok().filter(|&limit| limit >= 0);
        let has_policy = |name| settings.get("cleanup.policy").is_some_and(|policy| policy.contains(name));
        let keys = match limit("delete.retention.ms") {
            Some(kept_ms) if has_policy("compact") => Some(self.keys(&shelf, &spans, kept_ms).await?),
            _ => None,
        };
        let ages = [
            limit("retention.ms").filter(|_| has_policy("delete")),
            limit("message.timestamp.before.max.ms"),
            limit("message.timestamp.difference.max.ms"),
        ];
        let age_ms_max = ages.into_iter().flatten().min().unwrap_or(i64::MAX) / 2;
        let batch_bytes_max = limit("max.message.bytes").map_or(PARCEL_BYTES, |bytes| bytes as usize);
        let mut replay = Replay {
            options,
            sender: Sender { auditor: self, topic, journal: self.journal(topic).await?, batch_bytes_max },
            target: Target { partitions: spans.len() as i32, keys, age_ms_max },
            examiners: Vec::new(),
            report: Report::default(),
        };
        let resumed = replay.resume(&shelf).await?;
        replay.send_the_rest(&shelf, &resumed).await?;
        Ok(replay.report)
    }
}

impl Replay<'_> {
    /// Finishes what an earlier replay left open. Returns the outcome of each entry that it covered.
    async fn resume(&mut self, shelf: &Shelf<'_>) -> anyhow::Result<HashMap<EntryId, Outcome>> {
        let (mut outcomes, mut claims): (_, Vec<(i64, Claim)>) =
            (HashMap::new(), self.sender.journal.open_claims().clone().into_iter().collect());
        claims.sort_by_key(|(_, claim)| claim.from_offset);
        for (producer_id, claim) in claims {
            let Options { is_dry_run, is_forced, .. } = *self.options;
            match self.sender.trace(producer_id, &claim).await? {
                Trace::Written if is_dry_run => {
                    outcomes.extend(claim.entries.iter().map(|&id| (id, Outcome::AlreadySent)))
                }
                Trace::Written => self.sender.settle(producer_id, Vec::new()).await?,
                Trace::Unclear if !is_forced => outcomes.extend(claim.entries.iter().map(|&id| (id, Outcome::InDoubt))),
                _ if is_dry_run => {}
                Trace::Unclear => self.sender.settle(producer_id, claim.entries).await?,
                Trace::NotWritten => {
                    let (mut parcel, claimed) = (Parcel::default(), claim.entries.iter().collect::<HashSet<_>>());
                    let pack = async |shelved: Shelved<'_>| {
                        if claimed.contains(&shelved.id) {
                            let judged = self.judge(&shelved).await?;
                            let packed = judged.map(|(at_ms, content)| parcel.push(shelved.id, at_ms, content));
                            outcomes.insert(shelved.id, packed.err().unwrap_or(Outcome::Sent));
                        }
                        Ok(())
                    };
                    shelf.visit(pack).await?;
                    // Otherwise it stays open, since only a batch in its place keeps a slow replay from sending it.
                    if !parcel.ids.is_empty() {
                        self.sender.fulfil(producer_id, &claim, parcel).await?;
                    }
                }
            }
        }
        Ok(outcomes)
    }

    async fn send_the_rest(&mut self, shelf: &Shelf<'_>, resumed: &HashMap<EntryId, Outcome>) -> anyhow::Result<()> {
        let (mut parcels, mut waiting_bytes) = (BTreeMap::<i32, Parcel>::new(), 0);
        let parcel_bytes = PARCEL_BYTES.min(self.sender.batch_bytes_max.saturating_sub(2 * HEADER_BYTES));
        let take_up = async |shelved: Shelved<'_>| {
            let (id, partition) = (shelved.id, shelved.entry.partition);
            let judged = match resumed.get(&id) {
                Some(&outcome) => Err(outcome),
                None if self.sender.journal.has_sent(id) => Err(Outcome::AlreadySent),
                None => self.judge(&shelved).await?,
            };
            *self.report.outcomes.entry(*judged.as_ref().err().unwrap_or(&Outcome::Sent)).or_default() += 1;
            let (Ok((timestamp_ms, content)), false) = (judged, self.options.is_dry_run) else { return Ok(()) };

            let parcel = parcels.entry(partition).or_default();
            let is_full = parcel.bytes + content.len() > parcel_bytes || parcel.ids.len() == PARCEL_ENTRIES_MAX;
            if is_full && !parcel.ids.is_empty() {
                self.sender.send(partition, take(parcel)).await?;
            }
            waiting_bytes += content.len();
            parcel.push(id, timestamp_ms, content);
            if waiting_bytes > WAITING_BYTES_MAX {
                waiting_bytes = 0;
                self.send_all(take(&mut parcels)).await?;
            }
            Ok(())
        };
        shelf.visit(take_up).await?;
        self.send_all(parcels).await
    }

    async fn send_all(&mut self, parcels: BTreeMap<i32, Parcel>) -> anyhow::Result<()> {
        for (partition, parcel) in parcels {
            self.sender.send(partition, parcel).await?;
        }
        Ok(())
    }

    /// The timestamp and the content to send, or why the entry stays.
    async fn judge(&mut self, shelved: &Shelved<'_>) -> anyhow::Result<Result<(i64, Vec<u8>), Outcome>> {
        let (Shelved { id, entry, is_copied, .. }, Target { partitions, keys, age_ms_max }) = (shelved, &self.target);
        if entry.partition >= *partitions || keys.is_some() && entry.key.is_none() {
            return Ok(Err(Outcome::NoLongerFits));
        }
        if *is_copied && !self.options.is_forced {
            return Ok(Err(Outcome::Copied));
        }
        if keys.as_ref().is_some_and(|keys| keys.may_be_written_since(shelved)) && !self.options.is_forced {
            return Ok(Err(Outcome::KeyWrittenSince));
        }
        let now_ms = now_ms();
        let is_kept = entry.timestamp_ms >= 0 && now_ms - entry.timestamp_ms <= *age_ms_max;
        let (timestamp_ms, content) =
            (if is_kept { entry.timestamp_ms } else { now_ms }, entry.content(self.options.value.as_deref()));
        let sender = rules::Sender { client_id: entry.client_id, principal: entry.principal };
        Ok(match self.examiner(sender).examine(&Record::of(&content)?).await? {
            Finding::Valid if self.is_too_large(*id, &content) => Err(Outcome::TooLarge),
            Finding::Valid => Ok((timestamp_ms, content)),
            Finding::Unasked => Err(Outcome::Unchecked),
            Finding::Invalid(violation) => {
                let kind = (violation.cause.reason().into(), violation.field());
                self.report.invalid.count(kind, || (0, *id, violation.to_string()), |(entries, ..)| *entries += 1);
                Err(Outcome::StillInvalid)
            }
        })
    }

    fn is_too_large(&self, id: EntryId, content: &[u8]) -> bool {
        content.len() + 2 * HEADER_BYTES > self.sender.batch_bytes_max && {
            let mut alone = Parcel::default();
            alone.push(id, 0, content.to_vec());
            alone.build(Sequence::NONE, self.sender.batch_bytes_max).is_none()
        }
    }

    fn examiner(&mut self, sender: rules::Sender) -> &mut Examiner {
        let (auditor, topic) = (self.sender.auditor, self.sender.topic);
        let rule = auditor.rule_for(topic, Some(sender));
        let is_same = |(known, _): &(Option<&Rule>, _)| known.map(std::ptr::from_ref) == rule.map(std::ptr::from_ref);
        let place = self.examiners.iter().position(is_same).unwrap_or_else(|| {
            self.examiners.push((rule, auditor.examiner(topic, rule)));
            self.examiners.len() - 1
        });
        &mut self.examiners[place].1
    }
}
