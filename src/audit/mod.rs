//! What commands do with stored records: scan a topic, read its quarantine, and replay from it.
//! They use the proxy's own account and judge, join no group and commit no offsets.

mod examiner;
mod journal;
mod reading;
pub mod replay;
pub mod scan;
mod sending;
pub mod shelf;
mod tally;
mod target;

use std::sync::Arc;

pub use examiner::{Examiner, Finding};
use indicatif::ProgressBar;
pub use journal::Journal;
pub use tally::Tally;

use crate::gate::rules::{Rule, Rules};
use crate::kafka::Cluster;
use crate::registry::Cache;

pub struct Auditor {
    pub cluster: Arc<Cluster>,
    pub cache: Arc<Cache>,
    pub rules: Rules,
    /// For a topic that has none.
    pub usual_rule: Rule,
    /// It counts offsets.
    pub progress: ProgressBar,
}
