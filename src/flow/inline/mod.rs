//! Flows that run in lockstep with their collector: a value is dealt with before the next is made.

pub(super) mod accumulate;
pub(super) mod block;
pub(super) mod chain;
mod collector;
pub(super) mod completion;
pub(super) mod expand;
pub(super) mod once;
pub(super) mod retry;
pub(super) mod source;
pub(super) mod step;
pub(super) mod steps;
pub(super) mod until;
pub(super) mod watchdog;
