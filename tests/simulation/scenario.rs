//! What a seed chooses before anything happens. Each kind of fault is left out of many runs, so that
//! none hides behind another.

use fastrand::Rng;
use strum::VariantArray;

use crate::client::{LIBRARIES, Library};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Quality {
    Good,
    Bad,
    /// Its verdict changes with a replica's view of the registry and the rules.
    Disputed,
}

#[derive(Debug, Clone, Copy, PartialEq, VariantArray)]
pub enum Fault {
    Crash,
    /// A replica stands still for a while.
    Stall,
    /// The client gives up on its connection, and so loses the answers.
    Timeout,
    /// The same, and the replica does not hear of it.
    SilentTimeout,
    LeaderMove,
    BrokerError,
    /// Of the quarantine, the ledger or the question to the leader.
    StepFailure,
    RegistryOutage,
    VerdictChange,
    /// A replica's rule changes between `quarantine` and `reject`.
    ActionChange,
    Compaction,
}

/// A safety rule, which a run can do without in order to show that it is needed.
#[derive(Debug, Clone, Copy, PartialEq, VariantArray)]
pub enum Rule {
    TryAgainHoldsLaterBatchesBack,
    PermissionComesFirst,
    LedgerIsReadToItsEnd,
    ChangedBatchesGoOneAtATime,
    CutOutranksVerdict,
    AnotherBatchWithdrawsCut,
    EntryIsDurableFirst,
    BrokerIsAsked,
    OnlyLeaderIsBelieved,
    CutIsDurableFirst,
    StaleWorkIsDropped,
    ShiftOutlivesItsAction,
    LedgerKeyNamesItsWriter,
}

#[derive(Debug)]
pub struct Scenario {
    pub library: Library,
    pub batch_sizes: Vec<usize>,
    pub qualities: Vec<Quality>,
    pub first_sequence: i32,
    /// A larger batch is too large for the broker.
    pub records_max: usize,
    pub may_write: bool,
    pub faults: Vec<Fault>,
    /// One event in this many is a fault, until the faults are used up.
    pub calm: u32,
}

impl Scenario {
    pub fn choose(rng: &mut Rng) -> Self {
        // Among batches of one size, a wrong shift is a silent loss.
        let sizes = rng.choice([1..=1, 1..=1, 2..=2, 4..=4, 1..=4]).unwrap();
        let batch_sizes: Vec<_> = (0..rng.usize(3..=20)).map(|_| rng.usize(sizes.clone())).collect();
        let faults: Vec<_> = Fault::VARIANTS
            .iter()
            .copied()
            .filter(|&fault| rng.u8(..6) < if fault == Fault::ActionChange { 1 } else { 3 })
            .collect();
        let (bad, disputed) =
            (rng.choice([5, 20, 50]).unwrap(), if faults.contains(&Fault::VerdictChange) { 30 } else { 0 });
        let quality = |rng: &mut Rng| match rng.u8(..100) {
            roll if roll < bad => Quality::Bad,
            roll if roll < bad + disputed => Quality::Disputed,
            _ => Quality::Good,
        };
        Self {
            library: rng.choice(LIBRARIES).unwrap(),
            qualities: (0..batch_sizes.iter().sum()).map(|_| quality(rng)).collect(),
            batch_sizes,
            first_sequence: if rng.u8(..5) == 0 { i32::MAX - rng.i32(0..20) } else { 0 },
            records_max: if rng.u8(..5) == 0 { 2 } else { usize::MAX },
            may_write: rng.u8(..100) > 0,
            faults,
            calm: rng.choice([8, 20, 50]).unwrap(),
        }
    }

    pub fn batches(&self) -> impl Iterator<Item = Vec<usize>> {
        let mut numbers = 0..;
        self.batch_sizes.iter().map(move |&size| numbers.by_ref().take(size).collect())
    }
}
