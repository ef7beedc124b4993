//! The decisions: which rule covers a topic, whether a record is valid, what becomes of a request,
//! and what its producer is told.

mod decision;
mod inspect;
mod judge;
mod plan;
mod registration;
mod reply;
pub mod rules;
mod streams;
mod violation;

pub use decision::{Decision, Guard, Outcome};
pub use inspect::{Effort, Findings};
pub use plan::{Attempt, Need, Plan, Stake, Wanted};
pub use registration::{Knowledge, Lookup, Registration, SubjectVersion};
pub use streams::Streams;
pub use violation::{Cause, Part, Reason, Violation};

#[cfg(test)]
mod tests;
