//! `schemagate quarantine list`

use std::cmp::Reverse;

use serde::Serialize;

use super::Common;
use crate::audit::Tally;
use crate::audit::shelf::{Shelved, State};
use crate::cli::output::{count, table, time};
use crate::quarantine::EntryId;

#[derive(Serialize)]
struct Listing {
    topic: String,
    #[serde(flatten)]
    counts: Counts,
    /// Those with the most waiting first.
    groups: Vec<Group>,
    ungrouped: u64,
}

#[derive(Default, Serialize)]
struct Counts {
    entries: u64,
    waiting: u64,
    replayed: u64,
    copied: u64,
}

#[derive(Serialize)]
struct Group {
    reason: String,
    field: String,
    client_id: String,
    principal: Option<String>,
    #[serde(flatten)]
    counts: Counts,
    first_ms: i64,
    last_ms: i64,
    /// The first entry, and its message.
    example: EntryId,
    message: String,
}

impl Counts {
    fn add(&mut self, state: State) {
        self.entries += 1;
        *match state {
            State::Waiting => &mut self.waiting,
            State::Replayed => &mut self.replayed,
            State::Copied => &mut self.copied,
        } += 1;
    }
}

pub async fn run(Common { access, topic, output, choice }: Common) -> anyhow::Result<()> {
    let auditor = access.open().await?;
    let (journal, mut counts, mut tally) = (auditor.journal(&topic).await?, Counts::default(), Tally::default());
    let add = async |shelved: Shelved<'_>| {
        let (state, Shelved { id, entry, stored_ms, .. }) = (shelved.state(&journal), shelved);
        let first = || Group {
            reason: entry.reason.into(),
            field: entry.field.into(),
            client_id: entry.client_id.into(),
            principal: entry.principal.map(Into::into),
            counts: Counts::default(),
            first_ms: stored_ms,
            last_ms: stored_ms,
            example: id,
            message: entry.message.into(),
        };
        counts.add(state);
        let key = [entry.reason, entry.field, entry.client_id, entry.principal.unwrap_or_default()].map(String::from);
        tally.count(key, first, |group| {
            group.counts.add(state);
            group.last_ms = group.last_ms.max(stored_ms);
        });
        Ok(())
    };
    auditor.shelf(&topic).await?.visit(&choice, add).await?;
    drop(auditor);

    let mut groups: Vec<_> = tally.groups.into_values().collect();
    groups.sort_by_key(|group| Reverse((group.counts.waiting, group.counts.entries)));
    output.print(&Listing { topic, counts, groups, ungrouped: tally.ungrouped }, describe)
}

fn describe(Listing { topic, counts, groups, ungrouped }: &Listing) -> String {
    let number = |number: u64| indicatif::HumanCount(number).to_string();
    if counts.entries == 0 {
        return format!("{topic}: no entries");
    }
    let [waiting, replayed, copied] = [counts.waiting, counts.replayed, counts.copied].map(number);
    let entries = count(counts.entries, "entry", "entries");
    let row = |Group { reason, field, client_id, principal, counts, last_ms, example, .. }: &Group| {
        let producer = principal.as_ref().map_or(client_id.clone(), |principal| format!("{client_id} ({principal})"));
        let (waiting, all) = (number(counts.waiting), number(counts.entries));
        [waiting, all, reason.clone(), field.clone(), producer, time(*last_ms), example.short()]
    };
    let rows = table(["WAITING", "ALL", "REASON", "FIELD", "PRODUCER", "LAST", "EXAMPLE"], groups.iter().map(row));
    let rest = if *ungrouped > 0 { format!("and {} of other kinds", number(*ungrouped)) } else { String::new() };
    format!("{topic}: {entries}; {waiting} waiting, {replayed} replayed, {copied} copied\n\n{rows}{rest}")
}
