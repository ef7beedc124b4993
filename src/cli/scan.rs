//! `schemagate scan`

use super::access::Access;
use super::output::{Conclusion, Output, count, table};
use crate::audit::scan::{Group, Missing, Report, VersionCount};

#[derive(clap::Args)]
#[command(after_help = "Example:
  schemagate scan --config schemagate.yaml orders payments")]
pub struct Args {
    #[command(flatten)]
    access: Access,
    #[arg(value_name = "TOPIC", required = true)]
    topics: Vec<String>,
    #[command(flatten)]
    output: Output,
}

pub async fn run(Args { access, topics, output }: Args) -> anyhow::Result<Conclusion> {
    let (auditor, mut reports) = (access.open().await?, Vec::new());
    for topic in &topics {
        reports.push(auditor.scan(topic).await?);
    }
    drop(auditor);
    output.print(&reports, |reports| reports.iter().map(describe).collect())?;
    Ok(Conclusion::of(reports.iter().all(|report| report.valid == report.records)))
}

fn describe(report: &Report) -> String {
    let Report { topic, has_rule, records, invalid, unchecked, versions, violations, ungrouped, missing, .. } = report;
    let number = |number: &u64| indicatif::HumanCount(*number).to_string();
    let verdict = if *invalid == 0 { "none".into() } else { number(invalid) };
    let mut text = format!("{topic}: {}, {verdict} would be refused\n", count(*records, "record", "records"));
    if !has_rule {
        text += "No rule guards this topic, so it was held to the default settings.\n";
    }
    if *unchecked > 0 {
        text += &format!("{} not checked, after too many unknown ids.\n", count(*unchecked, "record", "records"));
    }
    text += "\n";

    let version =
        |VersionCount { subject, version, records }: &VersionCount| [number(records), format!("{subject} v{version}")];
    text += &table(["VALID", "VERSION"], versions.iter().map(version));
    let violation = |Group { records, first_partition, first_offset, message, kind }: &Group| {
        [number(records), kind.field.clone(), format!("{first_partition}/{first_offset}"), message.clone()]
    };
    let others = (*ungrouped > 0).then(|| [number(ungrouped), String::new(), String::new(), "other kinds".into()]);
    text +=
        &table(["REFUSED", "FIELD", "FIRST PARTITION/OFFSET", "WHY"], violations.iter().map(violation).chain(others));
    let gone = |Missing { id, subject, version, records }: &Missing| match subject.as_ref().zip(*version) {
        Some((subject, version)) => [number(records), format!("{id}: {subject} v{version} was deleted")],
        None => [number(records), format!("{id}")],
    };
    text + &table(["RECORDS", "NOT IN THE REGISTRY"], missing.iter().map(gone))
}
