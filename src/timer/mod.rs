//! Timers, and the clocks that drive them.

mod clock;
#[cfg_attr(not(target_family = "wasm"), path = "thread.rs")]
#[cfg_attr(target_family = "wasm", path = "browser.rs")]
mod driver;
mod queue;
mod real;
mod simulated;
mod wheel;

#[cfg(all(test, coscope_loom))]
mod models;

pub(crate) use clock::{Clock, to_nanos, tokio_now};
#[cfg(not(target_family = "wasm"))]
pub(crate) use driver::fire_due_on_this_thread;
pub(crate) use queue::{NEVER, Timer, TimerQueue};
pub use simulated::IgnoredByClock;
pub(crate) use simulated::{Ground, HoldReason, Pause, VirtualClock};
