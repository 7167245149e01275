//! The three clocks that a coroutine can live on.

use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;
use std::time::{Duration, Instant};

use super::{Action, Timer, TimerQueue, real};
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
    Virtual(Arc<VirtualClock>),
}

impl Clock {
    fn origin(&self) -> Instant {
        match self {
            Self::Tokio { origin, .. } => *origin,
            Self::Real | Self::Virtual(_) => *real::ORIGIN,
        }
    }

    /// Nanoseconds since the clock's origin.
    #[inline]
    pub(crate) fn now(&self) -> u64 {
        match self {
            Self::Real => real::now(),
            Self::Tokio { origin, .. } => to_nanos(tokio_bridge::now() - *origin),
            Self::Virtual(clock) => clock.now.load(Ordering::Acquire),
        }
    }

    pub(crate) fn instant(&self, nanos: u64) -> Instant {
        self.origin() + Duration::from_nanos(nanos)
    }

    /// Arms `timer` to fire `wait` nanoseconds after `now`, unless that is never.
    #[inline]
    pub(crate) fn arm(&self, timer: Pin<&mut Timer>, now: u64, wait: u64, action: Action<'_>) {
        let (queue, now) = match self {
            Self::Real => (real::queue(), now),
            Self::Tokio { queue, .. } if tokio_bridge::clock_is_simulated() => (queue, now),
            Self::Tokio { .. } => (real::queue(), real::now()),
            Self::Virtual(clock) => (&clock.queue, now),
        };
        if let Some(at) = now.checked_add(wait).filter(|&at| at != u64::MAX) {
            timer.arm(queue, at, action);
        }
    }
}

/// A clock that moves only when it is told to.
pub(crate) struct VirtualClock {
    now: AtomicU64,
    queue: Arc<TimerQueue>,
}

impl VirtualClock {
    /// `driver` is woken when a timer is added.
    pub(crate) fn new(driver: Waker) -> Self {
        Self { now: AtomicU64::new(0), queue: TimerQueue::new(driver, false) }
    }

    /// Jumps to the earliest timer and fires all that are due then. Returns whether there was one.
    pub(crate) fn advance_to_next_timer(&self) -> bool {
        loop {
            match self.queue.fire_due(self.now.load(Ordering::Acquire)) {
                (0, Some(next)) => self.now.fetch_max(next, Ordering::AcqRel),
                (fired, _) => return fired > 0,
            };
        }
    }
}
