//! `schemagate validate`

use std::io::Read;
use std::path::{Path, PathBuf};

use anyhow::{Context, ensure};
use serde::Serialize;

use super::output::{Conclusion, Output, printable};
use crate::config::SchemaFlags;
use crate::gate::rules::Rule;
use crate::gate::{Judge, NoRegistry, Verdict, Violation};
use crate::wire::record::{self, Record};

/// Ten times the largest request that a broker takes by default.
const PAYLOAD_BYTES_MAX: u64 = 1 << 30;

#[derive(clap::Args)]
#[command(after_help = "Examples:
  schemagate validate --schema order.avsc order-1.bin order-2.bin
  schemagate validate --schema shop.proto --message Order --reference money.proto=lib/money.proto order.bin")]
pub struct Args {
    #[command(flatten)]
    schema: SchemaFlags,
    /// Files of one payload each, without a schema id; - is standard input
    #[arg(value_name = "PAYLOAD", required = true)]
    payloads: Vec<PathBuf>,
    #[command(flatten)]
    output: Output,
}

#[derive(Serialize)]
struct Checked {
    file: String,
    valid: bool,
    reason: Option<&'static str>,
    field: Option<String>,
    message: Option<String>,
}

pub fn run(Args { schema, payloads, output }: Args) -> anyhow::Result<Conclusion> {
    let mut judge = Judge::new(&"".into(), &Rule { value: Some(schema.into_rule()?), ..Rule::usual() });
    let check = |path: &PathBuf| {
        let payload = read(path).with_context(|| format!("cannot read {}", printable(&path.to_string_lossy())))?;
        let content = record::content(None, Some(&payload), &[]);
        let record = Record::of(&content)?;
        let violation = match judge.judge(&record, &NoRegistry) {
            Verdict::Invalid(failure) => Some(Violation { subject: None, ..judge.explain(failure, &record) }),
            _ => None,
        };
        Ok(Checked {
            file: path.display().to_string(),
            valid: violation.is_none(),
            reason: violation.as_ref().map(|violation| violation.cause.reason().into()),
            field: violation.as_ref().map(Violation::field),
            message: violation.as_ref().map(Violation::for_producer),
        })
    };
    let checked: Vec<_> = payloads.iter().map(check).collect::<anyhow::Result<_>>()?;
    let line = |Checked { file, message, .. }: &Checked| {
        printable(&format!("{file}: {}", message.as_deref().unwrap_or("valid"))) + "\n"
    };
    output.print(&checked, |checked| checked.iter().map(line).collect())?;
    Ok(Conclusion::of(checked.iter().all(|checked| checked.valid)))
}

fn read(path: &Path) -> anyhow::Result<Vec<u8>> {
    let input: Box<dyn Read> =
        if path == "-" { Box::new(std::io::stdin()) } else { Box::new(std::fs::File::open(path)?) };
    let mut payload = Vec::new();
    input.take(PAYLOAD_BYTES_MAX + 1).read_to_end(&mut payload)?;
    ensure!(payload.len() as u64 <= PAYLOAD_BYTES_MAX, "it is over 1 GiB");
    Ok(payload)
}
