//! The decisions: which rule covers a topic, whether a record is valid, what becomes of a request,
//! and what its producer is told.

mod decision;
mod diversion;
mod inquiry;
mod inspect;
mod judge;
pub mod ledger;
mod part;
mod part_rule;
pub mod passage;
mod plan;
mod rebuild;
mod registration;
mod reply;
pub mod rules;
mod streams;
pub mod track;
mod violation;

pub use decision::{Decision, Guard, Outcome, is_answer_to_empty};
pub use diversion::{Conclusion, Diversion};
pub use inspect::{Effort, Findings};
pub use judge::{Body, Judge, Verdict};
pub use plan::{Attempt, Need, Plan, Software, Stake, Wanted};
pub use rebuild::{Opened, SetAside};
pub use registration::{Compiled, IdQuery, Knowledge, Lookup, NoRegistry, Query, Registration, SubjectVersion, Topics};
pub use streams::Streams;
pub use violation::{Cause, Reason, Violation};

pub use crate::schema::framing::Part;

#[cfg(test)]
mod tests;
