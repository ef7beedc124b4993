//! Judges quarantined records again, and sends those that now pass to their partition.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::mem::take;

use anyhow::ensure;
use serde::Serialize;

use super::journal::Claim;
use super::sending::{Parcel, Sender, Trace};
use super::shelf::{Choice, Shelf, Shelved};
use super::target::Target;
use super::{Auditor, Examiner, Finding, Tally};
use crate::gate::rules::{self, Rule};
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

struct Replay<'a> {
    options: &'a Options,
    /// The entry that `options.value` is for.
    repaired: Option<EntryId>,
    sender: Sender<'a>,
    target: Target,
    examiners: Vec<(Option<&'a Rule>, Examiner)>,
    /// For the entries of claims that an earlier replay left open.
    resumed: HashMap<EntryId, Outcome>,
    report: Report,
}

impl Auditor {
    pub async fn replay(&self, topic: &str, options: &Options) -> anyhow::Result<Report> {
        let (shelf, mut chosen, mut repaired) = (self.shelf(topic).await?, 0, None);
        if options.value.is_some() || !options.choice.entries.is_empty() {
            let count = async |shelved: Shelved<'_>| {
                (chosen, repaired) = (chosen + 1, Some(shelved.id));
                Ok(())
            };
            shelf.visit(&options.choice, count).await?;
            ensure!(chosen > 0, "no entry fits that choice");
            ensure!(chosen == 1 || options.value.is_none(), "a value repairs one entry, and {chosen} were chosen");
        }
        if !options.is_dry_run {
            self.ensure_journal().await?;
        }
        let (target, journal) = (self.target(topic).await?, self.journal(topic).await?);
        let sender = Sender { auditor: self, topic, journal, batch_bytes_max: target.batch_bytes_max };
        let (examiners, resumed, report) = Default::default();
        let mut replay = Replay { options, repaired, sender, target, examiners, resumed, report };

        let unwritten = replay.trace_open_claims().await?;
        replay.target.read_keys(self, &shelf, &replay.sender.journal).await?;
        for (producer_id, claim) in unwritten {
            replay.resume(&shelf, producer_id, &claim).await?;
        }
        replay.send_the_rest(&shelf).await?;
        Ok(replay.report)
    }
}

impl Replay<'_> {
    /// Returns those that are still to be sent.
    async fn trace_open_claims(&mut self) -> anyhow::Result<Vec<(i64, Claim)>> {
        let Options { is_dry_run, is_forced, .. } = *self.options;
        let (mut unwritten, mut claims) = (Vec::new(), Vec::from_iter(self.sender.journal.open_claims().clone()));
        claims.sort_by_key(|(_, claim)| claim.from_offset);
        for (producer_id, claim) in claims {
            let all = |outcome| claim.latest().iter().map(move |&id| (id, outcome));
            match self.sender.trace(producer_id, &claim).await? {
                Trace::Written(_) if is_dry_run => self.resumed.extend(all(Outcome::AlreadySent)),
                Trace::Unclear if !is_forced => self.resumed.extend(all(Outcome::InDoubt)),
                _ if is_dry_run => {}
                Trace::Written(records) => self.sender.settle(producer_id, records).await?,
                Trace::Unclear => self.sender.settle(producer_id, 0).await?,
                Trace::NotWritten => unwritten.push((producer_id, claim)),
            }
        }
        Ok(unwritten)
    }

    /// Sends as much of a claim as still passes, whichever entries were chosen this time.
    async fn resume(&mut self, shelf: &Shelf<'_>, producer_id: i64, claim: &Claim) -> anyhow::Result<()> {
        let (mut parcel, claimed) = (Parcel::default(), claim.latest().iter().collect::<HashSet<_>>());
        let pack = async |shelved: Shelved<'_>| {
            if claimed.contains(&shelved.id) {
                let judged = self.judge(&shelved).await?;
                let packed = judged.map(|(timestamp_ms, content)| parcel.push(shelved.id, timestamp_ms, content));
                self.resumed.insert(shelved.id, packed.err().unwrap_or(Outcome::Sent));
            }
            Ok(())
        };
        shelf.visit(&Choice::default(), pack).await?;
        // With nothing to send it stays open, since only a batch in its place keeps a slow replay from sending it.
        if parcel.ids.is_empty() { Ok(()) } else { self.sender.fulfil(producer_id, parcel).await }
    }

    async fn send_the_rest(&mut self, shelf: &Shelf<'_>) -> anyhow::Result<()> {
        let choice = &self.options.choice;
        let (mut parcels, mut waiting_bytes) = (BTreeMap::<i32, Parcel>::new(), 0);
        let parcel_bytes = PARCEL_BYTES.min(self.sender.batch_bytes_max.saturating_sub(2 * HEADER_BYTES));
        let take_up = async |shelved: Shelved<'_>| {
            let (id, partition) = (shelved.id, shelved.entry.partition);
            let judged = match self.resumed.get(&id) {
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
        shelf.visit(choice, take_up).await?;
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
        let Shelved { id, entry, is_copied, .. } = shelved;
        match self.options.is_forced {
            _ if !self.target.has_place_for(entry) => return Ok(Err(Outcome::NoLongerFits)),
            false if *is_copied => return Ok(Err(Outcome::Copied)),
            false if self.target.may_have_newer_than(shelved) => return Ok(Err(Outcome::KeyWrittenSince)),
            _ => {}
        }
        let content = entry.content(self.options.value.as_deref().filter(|_| self.repaired == Some(*id)));
        let sender = rules::Sender { client_id: entry.client_id, principal: entry.principal };
        Ok(match self.examiner(sender).examine(&Record::of(&content)?).await? {
            Finding::Valid if self.is_too_large(*id, &content) => Err(Outcome::TooLarge),
            Finding::Valid => Ok((self.target.timestamp_for(entry), content)),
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
