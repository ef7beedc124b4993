//! `schemagate quarantine show`

use std::fmt::Write;

use anyhow::{Context, ensure};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use serde::Serialize;

use super::Common;
use crate::audit::shelf::{Shelved, State};
use crate::audit::{Auditor, Finding};
use crate::cli::output::{self, count, printable, time};
use crate::gate::rules::Sender;
use crate::gate::{Body, Cause, Part};
use crate::quarantine::EntryId;
use crate::schema::{Leaf, Path};
use crate::wire::record::Record;

/// Of each value on a terminal. JSON has all.
const CHARS_SHOWN_MAX: usize = 400;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  schemagate quarantine show --config schemagate.yaml orders --field items.sku
  schemagate quarantine show --config schemagate.yaml orders --entry 3f2a9c1e --raw > value.bin")]
pub struct Args {
    /// How many entries to show, from the oldest
    #[arg(long, default_value_t = 10, value_name = "N")]
    limit: usize,
    /// Write the value of the one chosen entry as it is, to repair it
    #[arg(long, conflicts_with = "json")]
    raw: bool,
    #[command(flatten)]
    common: Common,
}

#[derive(Serialize)]
struct Showing {
    chosen: u64,
    entries: Vec<Shown>,
}

#[derive(Serialize)]
struct Shown {
    id: EntryId,
    state: State,
    stored_ms: i64,
    partition: i32,
    timestamp_ms: i64,
    client_id: String,
    principal: Option<String>,
    origin: Option<String>,
    reason: String,
    message: String,
    /// What the rules say of it today. `None` if it passes.
    message_now: Option<String>,
    key: Option<Content>,
    value: Option<Content>,
    headers: Vec<Header>,
}

#[derive(Serialize)]
struct Header {
    name: String,
    value: Option<Content>,
}

#[derive(Serialize)]
struct Content {
    #[serde(rename = "base64", serialize_with = "as_base64")]
    bytes: Vec<u8>,
    /// As far as it can be read.
    decoded: Vec<Line>,
}

#[derive(Serialize)]
struct Line {
    path: String,
    /// `None` for what could not be read.
    text: Option<String>,
    fault: Option<String>,
}

pub async fn run(Args { limit, raw, common: Common { access, topic, output, choice } }: Args) -> anyhow::Result<()> {
    let auditor = access.open().await?;
    let (journal, mut showing) = (auditor.journal(&topic).await?, Showing { chosen: 0, entries: Vec::new() });
    let (is_by_id, mut raw_value) = (!choice.entries.is_empty(), None);
    let add = async |shelved: Shelved<'_>| {
        showing.chosen += 1;
        if raw {
            raw_value = shelved.entry.value.map(Vec::from);
        } else if showing.entries.len() < limit {
            showing.entries.push(show(&auditor, shelved.state(&journal), shelved).await?);
        }
        Ok(())
    };
    auditor.shelf(&topic).await?.visit(&choice, add).await?;
    drop(auditor);

    ensure!(showing.chosen > 0 || !is_by_id, "no entry fits that choice");
    if !raw {
        return output.print(&showing, describe);
    }
    ensure!(showing.chosen == 1, "--raw writes one value, and {} entries were chosen", showing.chosen);
    output::write(&raw_value.context("its value is null")?)
}

async fn show(auditor: &Auditor, state: State, shelved: Shelved<'_>) -> anyhow::Result<Shown> {
    let Shelved { id, entry, stored_ms, .. } = shelved;
    let rule = auditor.rule_for(entry.topic, Some(Sender { client_id: entry.client_id, principal: entry.principal }));
    let stored = entry.content(None);
    let record = Record::of(&stored)?;
    let violation = match auditor.examiner(entry.topic, rule).examine(&record).await? {
        Finding::Invalid(violation) => Some(violation),
        Finding::Valid | Finding::Unasked => None,
    };
    let content = async |part, bytes: Option<&[u8]>| {
        let fault = violation.as_ref().and_then(|violation| match &violation.cause {
            Cause::Payload(fault) if violation.part == part => Some((&fault.path, fault.to_string())),
            _ => None,
        });
        Some(Content {
            bytes: bytes?.into(),
            decoded: mark(decode(auditor.body(entry.topic, rule, part, &record).await), fault),
        })
    };
    let header = |&(name, value): &(&[u8], Option<&[u8]>)| Header {
        name: String::from_utf8_lossy(name).into(),
        value: value.map(|bytes| Content { bytes: bytes.into(), decoded: Vec::new() }),
    };
    Ok(Shown {
        id,
        state,
        stored_ms,
        partition: entry.partition,
        timestamp_ms: entry.timestamp_ms,
        client_id: entry.client_id.into(),
        principal: entry.principal.map(Into::into),
        origin: entry.origin.map(Into::into),
        reason: entry.reason.into(),
        message: entry.message.into(),
        key: content(Part::Key, entry.key).await,
        value: content(Part::Value, entry.value).await,
        message_now: violation.map(|violation| violation.for_producer()),
        headers: entry.headers.iter().map(header).collect(),
    })
}

fn decode(body: Option<Body>) -> Vec<Leaf> {
    body.and_then(|body| body.schema.definition.decode(body.root, &body.bytes).ok()).unwrap_or_default()
}

/// Puts a fault on its value, or behind the others if that could not be read.
fn mark(leaves: Vec<Leaf>, fault: Option<(&Path, String)>) -> Vec<Line> {
    let line = |path: &Path, text| Line { path: path.with_keys().to_string(), text, fault: None };
    let mut lines: Vec<_> = leaves.into_iter().map(|leaf| line(&leaf.path, Some(leaf.text))).collect();
    if let Some((path, fault)) = fault {
        let unread = line(path, None);
        let place = lines.iter().position(|line| line.path == unread.path).unwrap_or(lines.len());
        lines.extend((place == lines.len()).then_some(unread));
        lines[place].fault = Some(fault);
    }
    lines
}

fn describe(Showing { chosen, entries }: &Showing) -> String {
    let mut text = String::new();
    for shown in entries {
        _ = writeln!(text, "entry {} ({}), stored {}", shown.id.short(), shown.state, time(shown.stored_ms));
        let mut row = |name: &str, value: &str| _ = writeln!(text, "  {name:10} {}", printable(value));
        let principal = shown.principal.as_ref().map(|principal| format!(" ({principal})")).unwrap_or_default();
        row("producer", &format!("{}{principal}", shown.client_id));
        row("partition", &format!("{}, timestamp {}", shown.partition, time(shown.timestamp_ms)));
        row("why", &shown.message);
        if shown.message_now.as_ref() != Some(&shown.message) {
            row("now", shown.message_now.as_deref().unwrap_or("it passes"));
        }
        for Header { name, value } in &shown.headers {
            row("header", &format!("{name} = {}", undecoded(value)));
        }
        for (name, content) in [("key", &shown.key), ("value", &shown.value)] {
            let lines = content.as_ref().map_or(&[][..], |content| &content.decoded);
            let is_read = lines.iter().any(|line| line.text.is_some());
            _ = writeln!(text, "  {name:10} {}", if is_read { size(content) } else { undecoded(content) });
            for Line { path, text: value, fault } in lines {
                let (path, value) =
                    (if path.is_empty() { "(the whole)" } else { path }, value.as_deref().map_or("?".into(), cut));
                _ = match fault {
                    Some(fault) => writeln!(text, "  > {path} = {value}   <-- {}", printable(fault)),
                    None => writeln!(text, "    {path} = {value}"),
                };
            }
        }
        text += "\n";
    }
    let rest = chosen - entries.len() as u64;
    match (chosen, rest) {
        (0, _) => "no entries".into(),
        (_, 0) => text,
        _ => format!("{text}and {}; --limit shows them", count(rest, "more entry", "more entries")),
    }
}

fn size(content: &Option<Content>) -> String {
    count(content.as_ref().map_or(0, |content| content.bytes.len() as u64), "byte", "bytes")
}

fn undecoded(content: &Option<Content>) -> String {
    content.as_ref().map_or("null".into(), |content| cut(&Leaf::quoted(&content.bytes)))
}

fn cut(text: &str) -> String {
    text.char_indices().nth(CHARS_SHOWN_MAX).map_or_else(|| text.into(), |(end, _)| format!("{}...", &text[..end]))
}

fn as_base64<S: serde::Serializer>(bytes: &[u8], to: S) -> Result<S::Ok, S::Error> {
    to.serialize_str(&BASE64_STANDARD.encode(bytes))
}
