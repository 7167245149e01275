//! Futures that run side by side in one task, each in a frame of its own.

mod branch;
mod branches;
mod fan_out;
mod group;
mod join;
#[cfg(all(test, coscope_loom))]
mod models;
mod race;
mod set;

pub(crate) use branch::{Branch, Unread};
pub use branches::{JoinBranches, RaceBranches};
pub use fan_out::{FanOut, fan_out, fan_out_stream};
pub use join::{join, try_join};
pub use race::{race, race_ok};
pub(crate) use set::{Part, Set};
