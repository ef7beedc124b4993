//! `schemagate quarantine replay`

use std::collections::BTreeMap;
use std::path::PathBuf;

use anyhow::Context;
use serde::Serialize;

use super::Common;
use crate::audit::replay::{Options, Outcome};
use crate::cli::output::{Conclusion, count, table};
use crate::quarantine::EntryId;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  schemagate quarantine replay --config schemagate.yaml orders --dry-run
  schemagate quarantine replay --config schemagate.yaml orders --entry 3f2a9c1e --value repaired.bin")]
pub struct Args {
    /// Say what would be sent, and write nothing
    #[arg(long)]
    dry_run: bool,
    /// Also send copied entries, and keys that a compacted topic has a newer value for
    #[arg(long)]
    force: bool,
    /// Send this file's bytes, schema id and all, as the value of the one chosen entry
    #[arg(long, value_name = "FILE")]
    value: Option<PathBuf>,
    #[command(flatten)]
    common: Common,
}

#[derive(Serialize)]
struct Summary {
    topic: String,
    dry_run: bool,
    outcomes: BTreeMap<Outcome, u64>,
    still_invalid: Vec<Invalid>,
}

#[derive(Serialize)]
struct Invalid {
    reason: &'static str,
    field: String,
    entries: u64,
    example: EntryId,
    message: String,
}

pub async fn run(Args { dry_run, force, value, common }: Args) -> anyhow::Result<Conclusion> {
    let Common { access, topic, output, choice } = common;
    let read = |path: PathBuf| std::fs::read(&path).with_context(|| format!("cannot read {}", path.display()));
    let options = Options { choice, is_dry_run: dry_run, is_forced: force, value: value.map(read).transpose()? };
    let report = access.open().await?.replay(&topic, &options).await?;

    let invalid = |((reason, field), (entries, example, message))| Invalid { reason, field, entries, example, message };
    let still_invalid = report.invalid.groups.into_iter().map(invalid).collect();
    let summary = Summary { topic, dry_run, outcomes: report.outcomes, still_invalid };
    output.print(&summary, describe)?;
    let is_settled = |outcome: &Outcome| {
        matches!(outcome, Outcome::Sent | Outcome::AlreadySent | Outcome::Copied | Outcome::KeyWrittenSince)
    };
    Ok(Conclusion::of(summary.outcomes.keys().all(is_settled)))
}

fn describe(Summary { topic, dry_run, outcomes, still_invalid }: &Summary) -> String {
    let sent = count(outcomes.get(&Outcome::Sent).copied().unwrap_or(0), "entry", "entries");
    let number = |number: u64| indicatif::HumanCount(number).to_string();
    let left = outcomes.iter().filter_map(|(outcome, &entries)| {
        let why = match outcome {
            Outcome::Sent => return None,
            Outcome::AlreadySent => "replayed before",
            Outcome::StillInvalid => "still invalid",
            Outcome::Unchecked => "not checked, after too many unknown ids; choose fewer entries",
            Outcome::Copied => "copied from a batch that was refused or is in the topic; --force sends them",
            Outcome::KeyWrittenSince => "the key may have been written or deleted since; --force sends them",
            Outcome::InDoubt => {
                "a replay was cut off, and the topic no longer shows how far it came; --force sends them"
            }
            Outcome::TooLarge => "larger than the topic's max.message.bytes",
            Outcome::NoLongerFits => "the partition is gone, or the topic now needs a key",
        };
        Some([number(entries), why.into()])
    });
    let invalid = |group: &Invalid| [number(group.entries), group.example.short(), group.message.clone()];
    format!(
        "{topic}: {sent} {}\n\n{}{}",
        if *dry_run { "would be sent" } else { "sent" },
        table(["LEFT", "WHY"], left),
        table(["INVALID", "EXAMPLE", "WHY"], still_invalid.iter().map(invalid))
    )
}
