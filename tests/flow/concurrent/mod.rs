//! Flows whose upstream goes on while the collector is busy, under pressure and cancellation.

mod fairness;
mod nesting;
mod overflow;
mod shields;
mod superseding;
mod zipping;

use crate::support::ms;
use coscope::delay;
use coscope::flow::{self, Flow, Never};

/// Waits before each value, which is the length of that wait.
fn after_each(waits: &[u64]) -> impl Flow<Item = u64, Error = Never> + use<> {
    flow::iter(waits.to_vec()).on_each_async(|wait| delay(ms(wait)))
}

/// Has no value, and no end.
fn silent() -> impl Flow<Item = u64, Error = Never> {
    flow::from_async(std::future::pending)
}
