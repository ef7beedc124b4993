//! What a topic holds, by version and by what the rules would refuse.

use std::cmp::Reverse;
use std::sync::Arc;

use anyhow::Context;
use serde::Serialize;

use super::{Auditor, Finding, Tally};
use crate::gate::{Cause, Violation};
use crate::schema::framing::WireId;

#[derive(Debug, Default, Serialize)]
pub struct Report {
    pub topic: String,
    /// If not, it was held to the default settings.
    pub has_rule: bool,
    pub records: u64,
    pub valid: u64,
    pub invalid: u64,
    pub unchecked: u64,
    pub versions: Vec<VersionCount>,
    /// The most frequent first.
    pub violations: Vec<Group>,
    /// Invalid records that are in none of those.
    pub ungrouped: u64,
    /// Versions that were deleted, and ids that the registry does not have.
    pub missing: Vec<Missing>,
}

#[derive(Debug, Serialize)]
pub struct VersionCount {
    pub subject: Arc<str>,
    pub version: i32,
    pub records: u64,
}

#[derive(Debug, Serialize)]
pub struct Group {
    #[serde(flatten)]
    pub kind: Kind,
    pub records: u64,
    pub first_partition: i32,
    pub first_offset: i64,
    /// Of the first record.
    pub message: String,
}

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Kind {
    pub reason: &'static str,
    pub part: &'static str,
    pub subject: Option<String>,
    pub version: Option<i32>,
    pub id: Option<WireId>,
    pub field: String,
}

#[derive(Debug, Serialize)]
pub struct Missing {
    pub id: WireId,
    /// With `version`, if the registry still remembers the deleted version.
    pub subject: Option<String>,
    pub version: Option<i32>,
    pub records: u64,
}

impl Auditor {
    pub async fn scan(&self, topic: &str) -> anyhow::Result<Report> {
        let spans = self.spans(topic).await?.with_context(|| format!("there is no topic {topic}"))?;
        let rule = self.rule_for(topic, None);
        let mut report = Report { topic: topic.into(), has_rule: rule.is_some(), ..Report::default() };
        let (mut examiner, mut violations, mut missing) =
            (self.examiner(topic, rule), Tally::default(), Tally::default());
        self.read(&spans, async |span, stored| {
            report.records += 1;
            match examiner.examine(&stored.record).await? {
                Finding::Valid => report.valid += 1,
                Finding::Unasked => report.unchecked += 1,
                Finding::Invalid(violation) => {
                    report.invalid += 1;
                    let first = || (0, span.partition, stored.offset, violation.to_string());
                    violations.count(Kind::of(&violation), first, |(records, ..)| *records += 1);
                    if let Some(id) = violation.id.filter(|_| is_missing(&violation)) {
                        let subject = violation.version.and(violation.subject);
                        missing.count((id, subject, violation.version), || 0, |records| *records += 1);
                    }
                }
            }
            Ok(())
        })
        .await?;

        for (used, records) in examiner.into_versions() {
            report.versions.push(VersionCount { subject: used.subject, version: used.version, records });
        }
        for (kind, (records, first_partition, first_offset, message)) in violations.groups {
            report.violations.push(Group { kind, records, first_partition, first_offset, message });
        }
        for ((id, subject, version), records) in missing.groups {
            report.missing.push(Missing { id, subject, version, records });
        }
        report.violations.sort_by_key(|group| Reverse(group.records));
        Ok(Report { ungrouped: violations.ungrouped, ..report })
    }
}

fn is_missing(violation: &Violation) -> bool {
    matches!(violation.cause, Cause::UnknownId | Cause::Deleted)
}

impl Kind {
    fn of(violation: &Violation) -> Self {
        let (Violation { part, subject, version, id, cause }, field) = (violation, violation.field());
        Self {
            reason: cause.reason().into(),
            part: part.into(),
            subject: subject.clone(),
            version: *version,
            id: *id,
            field,
        }
    }
}
