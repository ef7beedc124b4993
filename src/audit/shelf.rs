//! The entries that a topic has in quarantine, each once however often it was stored.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use anyhow::{Context, ensure};
use serde::Serialize;

use super::reading::Span;
use super::{Auditor, Journal};
use crate::gate::passage::Disposition;
use crate::kafka::Stored;
use crate::quarantine::{Entry, EntryId};

/// Each takes up to 40 bytes while a command runs.
const ENTRIES_MAX: usize = 20_000_000;

/// A topic's quarantine as it was when it was opened.
pub struct Shelf<'a> {
    auditor: &'a Auditor,
    topic: &'a str,
    spans: Vec<Span>,
    /// An entry that was stored twice is in its topic, or was refused, if either copy says so.
    copied: HashSet<EntryId>,
}

/// Which entries a command is about.
#[derive(Debug, Clone, Default, clap::Args)]
#[command(next_help_heading = "Which entries")]
pub struct Choice {
    /// Only the entry whose id starts so. Can be repeated
    #[arg(long = "entry", value_name = "ID")]
    pub entries: Vec<String>,
    /// Only those with this reason, such as invalid_payload
    #[arg(long)]
    pub reason: Option<String>,
    /// Only those whose fault is in this field, as `list` names it
    #[arg(long)]
    pub field: Option<String>,
    /// Only those from this client id
    #[arg(long, value_name = "ID")]
    pub client: Option<String>,
}

pub struct Shelved<'a> {
    pub id: EntryId,
    pub entry: Entry<'a>,
    pub stored_ms: i64,
    pub offset: i64,
    pub is_copied: bool,
}

#[derive(Debug, Clone, Copy, PartialEq, Serialize, strum::Display)]
#[serde(rename_all = "snake_case")]
#[strum(serialize_all = "snake_case")]
pub enum State {
    Waiting,
    Replayed,
    Copied,
}

impl Auditor {
    pub async fn shelf<'a>(&'a self, topic: &'a str) -> anyhow::Result<Shelf<'a>> {
        // The rule that put an entry there may have changed since.
        let rules = self.rules.all().iter().filter(|rule| rule.pattern.matches(topic)).chain([&self.usual_rule]);
        let mut spans = Vec::new();
        for name in rules.map(|rule| rule.quarantine_for(topic)).collect::<BTreeSet<Arc<str>>>() {
            spans.extend(self.spans(&name).await?.into_iter().flatten());
        }
        ensure!(!spans.is_empty() || self.spans(topic).await?.is_some(), "there is no topic {topic}");

        let (shelf, mut copied) = (Shelf { auditor: self, topic, spans, copied: HashSet::new() }, HashSet::new());
        let note = async |span: &Span, entry: Entry<'_>, offset, stored_ms| {
            if entry.disposition == Disposition::Copied {
                remember(&mut copied, identify(span, &entry, offset, stored_ms))?;
            }
            Ok(())
        };
        shelf.visit_all(note).await?;
        Ok(Shelf { copied, ..shelf })
    }
}

impl Shelf<'_> {
    /// Shows the chosen entries, oldest first.
    pub async fn visit(
        &self,
        choice: &Choice,
        mut visit: impl AsyncFnMut(Shelved) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let (Choice { entries, reason, field, client }, mut seen) = (choice, HashSet::new());
        let allows = |wanted: &Option<String>, found: &str| wanted.as_ref().is_none_or(|wanted| wanted == found);
        self.visit_all(async |span, entry, offset, stored_ms| {
            if !(allows(reason, entry.reason) && allows(field, entry.field) && allows(client, entry.client_id)) {
                return Ok(());
            }
            let id = identify(span, &entry, offset, stored_ms);
            let is_chosen = entries.is_empty() || entries.iter().any(|start| id.starts_with(start));
            // Without an origin, no two entries have one id.
            if is_chosen && (entry.origin.is_none() || remember(&mut seen, id)?) {
                visit(Shelved { id, entry, stored_ms, offset, is_copied: self.copied.contains(&id) }).await?;
            }
            Ok(())
        })
        .await
    }

    async fn visit_all(
        &self,
        mut visit: impl AsyncFnMut(&Span, Entry, i64, i64) -> anyhow::Result<()>,
    ) -> anyhow::Result<()> {
        let visit = async |span: &Span, stored: Stored<'_>| {
            let place = || format!("the entry at offset {} of {}", stored.offset, span.topic);
            match Entry::read(&stored.record).with_context(place)? {
                Some(entry) if entry.topic == self.topic => {
                    visit(span, entry, stored.offset, stored.batch.timestamp_of(&stored.record)).await
                }
                _ => Ok(()),
            }
        };
        self.auditor.read(&self.spans, visit).await
    }
}

impl Shelved<'_> {
    pub fn state(&self, journal: &Journal) -> State {
        match journal.has_sent(self.id) {
            true => State::Replayed,
            false if self.is_copied => State::Copied,
            false => State::Waiting,
        }
    }
}

/// The time tells a topic from an earlier one of its name.
fn identify(span: &Span, entry: &Entry, offset: i64, stored_ms: i64) -> EntryId {
    entry.id(|| format!("{} {} {offset} {stored_ms}", span.topic, span.partition))
}

/// Returns whether it is new.
fn remember(ids: &mut HashSet<EntryId>, id: EntryId) -> anyhow::Result<bool> {
    ensure!(ids.len() < ENTRIES_MAX, "there are over {ENTRIES_MAX} entries; choose some by --reason or --client");
    Ok(ids.insert(id))
}
