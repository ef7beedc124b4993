//! Bounds the time, stack and memory that the validator spends on one payload.
//!
//! The validator has no such limits and cannot be told to stop. But it reaches the payload only
//! through our nodes, so those keep the count, and leave by unwinding when it runs out.

use std::cell::Cell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use super::Flaw;

#[cfg(not(panic = "unwind"))]
compile_error!("the JSON Schema checker leaves the validator by unwinding");

/// A step is a look at one member or item, and takes a few nanoseconds.
const STEPS_PER_PAYLOAD: u64 = 4_000_000;
/// Enough for each value to be tried against several hundred branches.
const STEPS_PER_BYTE: u64 = 100;
/// Between two looks at the stack the validator adds no more than one chain that `audit` allows.
const STACK_BYTES_MAX: usize = 1 << 20;
/// To explain `anyOf` or `oneOf`, the validator lists every error of every branch.
const ERRORS_MAX: usize = 2000;
/// An error holds a path, which can be as long as the payload, so large payloads get fewer.
const ERROR_BYTES_MAX: usize = 64 << 20;

struct Budget {
    steps: Cell<u64>,
    errors: Cell<usize>,
    stack_start: Cell<usize>,
}

thread_local! {
    static BUDGET: Budget = const { Budget { steps: Cell::new(0), errors: Cell::new(0), stack_start: Cell::new(0) } };
}

/// Runs `work`, or returns the limit that stopped it.
#[inline]
pub fn within<T>(payload_bytes: usize, work: impl FnOnce() -> T) -> Result<T, Flaw> {
    BUDGET.with(|budget| {
        budget.steps.set(STEPS_PER_PAYLOAD + STEPS_PER_BYTE * payload_bytes as u64);
        budget.errors.set((ERROR_BYTES_MAX >> (payload_bytes | 1).ilog2()).clamp(1, ERRORS_MAX));
        budget.stack_start.set(stack_position());
    });
    // A validator keeps nothing from one call to the next, so leaving it midway breaks nothing.
    catch_unwind(AssertUnwindSafe(work)).map_err(|cause| *cause.downcast().unwrap_or_else(|bug| resume_unwind(bug)))
}

#[inline]
pub fn spend(steps: usize) {
    spend_or(steps as u64 + 1, Flaw::TooManySteps);
}

#[inline]
pub fn spend_or(steps: u64, limit: Flaw) {
    BUDGET.with(|budget| {
        budget.steps.set(budget.steps.get().checked_sub(steps).unwrap_or_else(|| stop(limit)));
        if budget.stack_start.get().abs_diff(stack_position()) > STACK_BYTES_MAX {
            stop(Flaw::TooMuchRecursion);
        }
    });
}

pub fn count_error() {
    BUDGET.with(|budget| {
        budget.errors.set(budget.errors.get().checked_sub(1).unwrap_or_else(|| stop(Flaw::TooManySteps)));
    });
}

/// Unlike a panic, this prints nothing.
#[cold]
pub fn stop(limit: Flaw) -> ! {
    resume_unwind(Box::new(limit))
}

#[inline(always)]
fn stack_position() -> usize {
    let local = 0u8;
    (&raw const local).addr()
}
