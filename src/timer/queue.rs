//! A locked wheel, and the timer that links itself into one.
//!
//! - *Entries are locked*: while a timer is linked, its links and its waker are touched only under
//!   that queue's lock.
//! - *Firing lets go*: the entry is linked until the queue stores `FIRED` in it, which is the queue's
//!   last use of it. A timer is pinned, and unlinks itself if it is dropped sooner.
#![allow(unsafe_code)]

use std::marker::PhantomPinned;
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::Waker;

use super::wheel::{Entry, NANOS_PER_TICK, Wheel};
use crate::sys::sync::{AtomicU64, Mutex, Ordering};
use crate::sys::unwind;

const FIRED: u64 = u64::MAX;
/// Timers fired for each taking of the lock.
const BATCH: usize = 256;
pub(crate) const NEVER: u64 = u64::MAX;

/// Times are nanoseconds on whichever clock drives the queue.
#[repr(align(128))]
pub(crate) struct TimerQueue {
    wheel: Mutex<Wheel>,
    /// The time of tick zero.
    origin: u64,
    /// The tick by which the driver will look again. Written under the lock.
    promised: AtomicU64,
    /// Woken when the driver must look sooner.
    driver: Waker,
    /// A paused clock jumps to whatever the driver waits for, so it must not wait for nothing.
    wakes_when_empty: bool,
}

impl TimerQueue {
    pub(crate) fn new(origin: u64, driver: Waker, wakes_when_empty: bool) -> Arc<Self> {
        let wheel = Mutex::new(Wheel::new());
        Arc::new(Self { wheel, origin, promised: AtomicU64::new(NEVER), driver, wakes_when_empty })
    }

    /// No timer is due before this time.
    #[inline]
    pub(super) fn next_check(&self) -> u64 {
        self.time_of(self.promised.load(Ordering::Relaxed))
    }

    #[inline]
    fn time_of(&self, tick: u64) -> u64 {
        tick.saturating_mul(NANOS_PER_TICK).saturating_add(self.origin)
    }

    #[inline]
    fn tick_of(&self, time: u64) -> u64 {
        time.saturating_sub(self.origin).div_ceil(NANOS_PER_TICK).min(NEVER / NANOS_PER_TICK)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.wheel.lock().next_tick().is_none()
    }

    /// Fires the timers that are due at `now`. Gives how many, and when to call again.
    pub(crate) fn fire_due(&self, now: u64) -> (usize, Option<u64>) {
        let (mut due, mut fired) = (Vec::new(), 0);
        loop {
            let mut wheel = self.wheel.lock();
            while due.len() < BATCH
                && let Some(entry) = wheel.pop_due(now.saturating_sub(self.origin) / NANOS_PER_TICK)
            {
                // SAFETY: firing lets go; until the store below, its timer needs our lock to drop.
                let entry = unsafe { entry.as_ref() };
                due.extend(entry.waker.take());
                // Pairs with the load in `has_fired`, after which the entry may be freed.
                entry.stamp.store(FIRED, Ordering::Release);
            }
            let next = wheel.next_tick();
            self.promised.store(next.unwrap_or(NEVER), Ordering::Relaxed);
            drop(wheel);

            let more = due.len() == BATCH;
            fired += due.len();
            due.drain(..).for_each(unwind::wake);
            if !more {
                return (fired, next.map(|tick| self.time_of(tick)));
            }
        }
    }
}

/// Six words, since every sleeping coroutine has one.
pub(crate) struct Timer {
    entry: Entry,
    queue: Option<Arc<TimerQueue>>,
    _pinned: PhantomPinned,
}

// SAFETY: entries are locked, so the queue's thread and the owner's never touch one at once.
unsafe impl Send for Timer {}
// SAFETY: entries are locked, and `&Timer` reaches only the atomic stamp without that lock.
unsafe impl Sync for Timer {}

impl Timer {
    /// `note` is the owner's to read until the timer is armed.
    #[inline]
    pub(crate) fn new(note: u64) -> Self {
        Self { entry: Entry::new(note), queue: None, _pinned: PhantomPinned }
    }

    /// `None` while the timer is armed, and zero once it has been disarmed.
    #[inline]
    pub(crate) fn note(&self) -> Option<u64> {
        self.queue.is_none().then(|| self.entry.stamp.load(Ordering::Relaxed))
    }

    #[inline]
    pub(crate) fn has_fired(&self) -> bool {
        self.queue.is_some() && self.entry.stamp.load(Ordering::Acquire) == FIRED
    }

    /// Whether it is armed, and would fire no later than one that was armed for `at`.
    #[inline]
    pub(crate) fn fires_by(&self, at: u64) -> bool {
        let tick = self.entry.stamp.load(Ordering::Relaxed);
        self.queue.as_ref().is_some_and(|queue| tick <= queue.tick_of(at))
    }

    #[inline]
    fn set_queue(self: Pin<&mut Self>, queue: Option<Arc<TimerQueue>>) {
        // SAFETY: the entry, which is what is pinned, is not moved.
        unsafe { self.get_unchecked_mut() }.queue = queue;
    }

    pub(super) fn arm(mut self: Pin<&mut Self>, queue: &Arc<TimerQueue>, at: u64, waker: Waker) {
        self.as_mut().disarm();
        self.as_mut().set_queue(Some(queue.clone()));
        self.entry.waker.set(Some(waker));

        let mut wheel = queue.wheel.lock();
        let tick = queue.tick_of(at).max(wheel.elapsed());
        self.entry.stamp.store(tick, Ordering::Relaxed);
        // SAFETY: it was disarmed above, so it is in no wheel; it is pinned, and `drop` unlinks it.
        unsafe { wheel.insert(NonNull::from(&self.entry)) };
        if tick < queue.promised.load(Ordering::Relaxed) {
            queue.promised.store(tick, Ordering::Relaxed);
            drop(wheel);
            queue.driver.wake_by_ref();
        }
    }

    /// Makes an armed timer wake `waker`, and gives when. `None` if it has fired.
    pub(crate) fn set_waker(&self, waker: &Waker) -> Option<u64> {
        let queue = self.queue.as_ref().filter(|_| !self.has_fired())?;
        // It is cloned, and the one that it replaces is dropped, outside the lock.
        let mut spare: Option<Waker> = None;
        loop {
            let wheel = queue.wheel.lock();
            let mut current = self.entry.waker.take()?;
            let is_set = current.will_wake(waker)
                || spare.as_mut().map(|spare| std::mem::swap(spare, &mut current)).is_some();
            self.entry.waker.set(Some(current));
            if is_set {
                return Some(queue.time_of(self.entry.stamp.load(Ordering::Relaxed)));
            }
            drop(wheel);
            spare = Some(waker.clone());
        }
    }

    #[inline]
    pub(crate) fn disarm(self: Pin<&mut Self>) {
        if self.queue.is_some() {
            self.unlink();
        }
    }

    fn unlink(self: Pin<&mut Self>) {
        if let Some(queue) = self.queue.as_ref().filter(|_| !self.has_fired()) {
            let mut wheel = queue.wheel.lock();
            let waker = self.entry.waker.take();
            if waker.is_some() {
                // SAFETY: firing takes the waker under this lock, so the entry is still linked.
                unsafe { wheel.remove(NonNull::from(&self.entry)) };
            }
            let now_idle = queue.wakes_when_empty && wheel.next_tick().is_none();
            drop(wheel);
            if now_idle {
                queue.driver.wake_by_ref();
            }
            // Its destructor may panic, and must not find the timer half disarmed.
            unwind::contain(|| drop(waker));
        }
        self.entry.stamp.store(0, Ordering::Relaxed);
        self.set_queue(None);
    }
}

impl Drop for Timer {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: a value that is being dropped is never moved again.
        unsafe { Pin::new_unchecked(self) }.disarm();
    }
}
