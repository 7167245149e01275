//! Reading the job tree from outside, and warning of what is stuck in it.

mod calls;
mod census;
mod channels;
mod coroutine;
mod cycles;
#[cfg(feature = "serde")]
mod json;
mod locks;
mod look;
mod registry;
mod snapshot;
mod stall;
mod timings;
mod wait;
mod warnings;
mod watchdog;
#[cfg(not(target_family = "wasm"))]
mod workers;

pub(crate) use calls::Call;
pub use calls::Function;
pub(crate) use census::{CENSUS, Census, Outsiders, WorkerProgress};
pub(crate) use channels::{End, Users};
pub use coroutine::{Coroutine, CoroutineState};
pub(crate) use cycles::cycle_in_test;
pub(crate) use locks::{Holders, LockKind, LockOwner, Seat};
pub(crate) use snapshot::snapshot;
pub(crate) use stall::{Polling, Stall};
pub(crate) use timings::launch_sites;
pub use timings::{LaunchSite, Timings};
pub use wait::Wait;
pub use warnings::Warnings;
#[cfg(feature = "tower")]
pub(crate) use warnings::{Notice, current_warnings};
pub(crate) use watchdog::keep_watch;
#[cfg(not(target_family = "wasm"))]
pub(crate) use workers::{Worker, begin_turn_of};

/// A page has no tasks of tokio's.
#[cfg(target_family = "wasm")]
pub(crate) fn begin_turn_of<S>(_: &std::task::Waker, _: S) {}
