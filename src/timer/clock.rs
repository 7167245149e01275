//! The three clocks that a coroutine can live on.

use std::pin::Pin;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::{Action, Ground, Timer, TimerQueue, VirtualClock, real};
use crate::job::{Times, Waiting};
use crate::platform::tokio_bridge;

/// `u64::MAX`, which is 584 years, means never.
#[inline]
pub(crate) fn to_nanos(duration: Duration) -> u64 {
    duration.as_nanos().try_into().unwrap_or(u64::MAX)
}

pub(crate) enum Clock {
    Real,
    /// That of a tokio runtime which a test may pause. Its queue is used only while one has.
    Tokio {
        origin: Instant,
        queue: Arc<TimerQueue>,
    },
    Virtual(Arc<VirtualClock>, Ground),
}

impl Clock {
    fn origin(&self) -> Instant {
        match self {
            Self::Tokio { origin, .. } => *origin,
            Self::Real | Self::Virtual(..) => *real::ORIGIN,
        }
    }

    /// Nanoseconds since the clock's origin.
    #[inline]
    pub(crate) fn now(&self) -> u64 {
        match self {
            Self::Real => real::now(),
            Self::Tokio { origin, .. } => to_nanos(tokio_bridge::now() - *origin),
            Self::Virtual(clock, _) => clock.now(),
        }
    }

    pub(crate) fn instant(&self, nanos: u64) -> Instant {
        self.origin() + Duration::from_nanos(nanos)
    }

    /// Whether timers run on the wall clock although [`now`](Self::now) has another origin.
    #[inline]
    fn borrows_real_timers(&self) -> bool {
        matches!(self, Self::Tokio { .. }) && !tokio_bridge::clock_is_simulated()
    }

    pub(crate) fn times(&self) -> Times {
        let now = self.now();
        Times { now, timers: if self.borrows_real_timers() { real::now() } else { now } }
    }

    /// Arms `timer` to fire `wait` nanoseconds after `now`, unless that is never.
    #[inline]
    pub(crate) fn arm(&self, timer: Pin<&mut Timer>, now: u64, wait: u64, action: Action<'_>) {
        let (queue, now) = match self {
            Self::Real => (real::queue(), now),
            Self::Tokio { .. } if self.borrows_real_timers() => (real::queue(), real::now()),
            Self::Tokio { queue, .. } => (queue, now),
            Self::Virtual(clock, ground) => (clock.queue(*ground), now),
        };
        let at = now.saturating_add(wait);
        if matches!(action, Action::Wake(_)) {
            note_delay(at);
        }
        if at != u64::MAX {
            timer.arm(queue, at, action);
        }
    }
}

#[inline]
pub(super) fn note_delay(at: u64) {
    Waiting::Delay.note(at.div_ceil(1_000_000));
}
