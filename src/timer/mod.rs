//! Timers, and the clocks that drive them.

mod clock;
mod queue;
mod real;
mod wheel;

pub(crate) use clock::{Clock, VirtualClock, to_nanos};
pub(crate) use queue::{Action, Timer, TimerQueue};
pub(crate) use real::fire_due_on_this_thread;
