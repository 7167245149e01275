//! A clock that moves only when it is told to.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;

use super::TimerQueue;
use crate::sys::Instant;
use crate::sys::sync::Mutex;

/// A context value for a job on real threads that the virtual clock should not wait for, such as one
/// that blocks until the test ends: `s.with(dispatcher + Context::of(IgnoredByClock))`.
#[derive(Clone, Copy, Debug)]
pub struct IgnoredByClock;

/// Whose timers these are: the test's, or its background scope's.
#[derive(Clone, Copy)]
pub(crate) enum Ground {
    Fore,
    Back,
}

#[derive(Clone)]
pub(crate) enum HoldReason {
    /// It is queued or running on a real thread.
    Job(Arc<dyn Display + Send + Sync>),
    /// Where the test asked for the hold.
    Guard(&'static Location<'static>),
}

#[derive(Default)]
struct Holds {
    reasons: BTreeMap<u64, HoldReason>,
    /// Counts the holds that were taken and released.
    changes: u64,
}

pub(crate) struct VirtualClock {
    /// What it stands for when it reads zero.
    pub(super) origin: Instant,
    now: AtomicU64,
    queues: [Arc<TimerQueue>; 2],
    holds: Mutex<Holds>,
    driver: Waker,
}

impl VirtualClock {
    /// `driver` is woken when a timer is added, or a hold released.
    pub(crate) fn new(origin: Instant, driver: Waker) -> Self {
        let queues = [(); 2].map(|()| TimerQueue::new(0, driver.clone(), false));
        Self { origin, now: AtomicU64::new(0), queues, holds: Mutex::default(), driver }
    }

    #[inline]
    pub(crate) fn now(&self) -> u64 {
        self.now.load(Ordering::SeqCst)
    }

    pub(super) fn queue(&self, ground: Ground) -> &Arc<TimerQueue> {
        &self.queues[ground as usize]
    }

    pub(crate) fn has_timers(&self, ground: Ground) -> bool {
        !self.queue(ground).is_empty()
    }

    pub(crate) fn move_to(&self, time: u64) {
        self.now.fetch_max(time, Ordering::SeqCst);
    }

    /// Fires the timers that are due. Gives whether there was one, and when to look again.
    pub(crate) fn fire_due(&self) -> (bool, Option<u64>) {
        let [fore, back] = self.queues.each_ref().map(|queue| queue.fire_due(self.now()));
        (fore.0 + back.0 > 0, fore.1.into_iter().chain(back.1).min())
    }

    pub(crate) fn hold(self: &Arc<Self>, reason: HoldReason) -> Pause {
        let mut holds = self.holds.lock();
        holds.changes += 1;
        let key = holds.changes;
        holds.reasons.insert(key, reason);
        Pause { clock: self.clone(), key }
    }

    /// A number that changes with the holds, and whether any is a job's and any a guard's.
    pub(crate) fn held(&self) -> (u64, bool, bool) {
        let holds = self.holds.lock();
        let is_job = |reason: &HoldReason| matches!(reason, HoldReason::Job(_));
        (holds.changes, holds.reasons.values().any(is_job), !holds.reasons.values().all(is_job))
    }

    pub(crate) fn reasons(&self) -> Vec<HoldReason> {
        self.holds.lock().reasons.values().cloned().collect()
    }
}

/// Keeps the clock from moving by itself.
pub(crate) struct Pause {
    clock: Arc<VirtualClock>,
    key: u64,
}

impl Drop for Pause {
    fn drop(&mut self) {
        let mut holds = self.clock.holds.lock();
        holds.changes += 1;
        let reason = holds.reasons.remove(&self.key);
        drop(holds);
        drop(reason);
        self.clock.driver.wake_by_ref();
    }
}
