//! Timers, and the clocks that drive them.

mod clock;
mod queue;
mod real;
mod simulated;
mod wheel;

#[cfg(all(test, coscope_loom))]
mod models;

pub(crate) use clock::{Clock, to_nanos, tokio_now};
pub(crate) use queue::{NEVER, Timer, TimerQueue};
pub(crate) use real::fire_due_on_this_thread;
pub use simulated::IgnoredByClock;
pub(crate) use simulated::{Ground, HoldReason, Pause, VirtualClock};
