//! The three clocks that a coroutine can live on.

use std::pin::Pin;
use std::sync::Arc;
use std::task::Waker;
use std::time::Duration;

use super::{Ground, NEVER, Timer, TimerQueue, VirtualClock, driver, real};
use crate::sys::Instant;
use crate::sys::tokio;

/// `u64::MAX`, which is 584 years, means never.
#[inline]
pub(crate) fn to_nanos(duration: Duration) -> u64 {
    duration.as_secs().saturating_mul(1_000_000_000).saturating_add(duration.subsec_nanos().into())
}

/// The time on the clock of whichever tokio runtime this thread has entered, or else the real time.
/// Unlike looking that runtime up, it counts no reference that other threads share.
#[inline]
pub(crate) fn tokio_now() -> u64 {
    real::nanos_at(tokio::now())
}

/// Readings are in nanoseconds.
pub(crate) enum Clock {
    Real,
    /// That of a tokio runtime which a test may pause. Its queue is used only while one has.
    Tokio(Arc<TimerQueue>),
    Virtual(Arc<VirtualClock>, Ground),
}

impl Clock {
    #[inline]
    pub(crate) fn now(&self) -> u64 {
        match self {
            Self::Real => real::now(),
            Self::Tokio(_) => tokio_now(),
            Self::Virtual(clock, _) => clock.now(),
        }
    }

    /// Whether a timer for `at` would be due already. If the driver is to look by then, it may say no
    /// without reading the clock: that driver is then late, and about to fire the timer.
    #[inline]
    pub(crate) fn has_passed(&self, at: u64) -> bool {
        let is_seen_to = matches!(self, Self::Real) && driver::queue().next_check() <= at;
        !is_seen_to && self.now() >= at
    }

    pub(crate) fn instant(&self, nanos: u64) -> Instant {
        match self {
            Self::Real | Self::Tokio(_) => real::instant_at(nanos),
            Self::Virtual(clock, _) => clock.origin + Duration::from_nanos(nanos),
        }
    }

    /// Arms `timer` to wake `waker` at the time `at`, unless that is never.
    #[inline]
    pub(crate) fn arm(&self, timer: Pin<&mut Timer>, at: u64, waker: Waker) {
        if at == NEVER {
            return;
        }
        let queue = match self {
            #[cfg(not(target_family = "wasm"))]
            Self::Tokio(queue) if tokio::clock_is_simulated() => {
                // Only a timer of tokio's can move that clock. With none, the caller gets tokio's panic.
                drop(tokio::sleep_until(self.instant(at)));
                queue
            }
            Self::Real | Self::Tokio(_) => driver::queue(),
            Self::Virtual(clock, ground) => clock.queue(*ground),
        };
        timer.arm(queue, at, waker);
    }
}
