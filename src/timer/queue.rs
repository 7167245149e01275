//! A locked wheel, and the timer that links itself into one.
//!
//! - Q1: while a timer has a queue, its entry is touched only under that queue's lock.
//! - Q2: an entry is linked exactly while it has a target. A timer is pinned, and unlinks itself
//!   when it is dropped, which keeps L1.
#![allow(unsafe_code)]

use std::marker::PhantomPinned;
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Poll, Waker};

use super::clock::note_delay;
use super::wheel::{Entry, NANOS_PER_TICK, Wheel};
use crate::job::{CancelCause, Node, Packed, Unpacked};
use crate::platform::sync::{AtomicU64, Mutex, Ordering};
use crate::platform::unwind;

/// The low bit of an entry's stamp: its target is a node to cancel, not one to wake.
const CANCELS: u64 = 1;
/// Timers fired for each taking of the lock.
const BATCH: usize = 256;
const NEVER: u64 = u64::MAX;

pub(crate) enum Action<'a> {
    Wake(&'a Waker),
    Cancel(&'a Node),
}

fn pack(waker: &Waker) -> Packed<Waker> {
    let boxed = || Unpacked::Boxed(Box::new(waker.clone()));
    Packed::new(Node::from_waker(waker).map_or_else(boxed, Unpacked::Node))
}

/// Times are nanoseconds since the origin of whichever clock drives the queue.
#[repr(align(128))]
pub(crate) struct TimerQueue {
    wheel: Mutex<Wheel>,
    /// The tick by which the driver will look again. Written under the lock.
    promised: AtomicU64,
    /// Woken when the driver must look sooner.
    driver: Waker,
    /// A paused clock jumps to whatever the driver waits for, so it must not wait for nothing.
    wakes_when_empty: bool,
}

impl TimerQueue {
    pub(crate) fn new(driver: Waker, wakes_when_empty: bool) -> Arc<Self> {
        let wheel = Mutex::new(Wheel::new());
        Arc::new(Self { wheel, promised: AtomicU64::new(NEVER), driver, wakes_when_empty })
    }

    /// No timer is due before this time.
    #[inline]
    pub(super) fn next_check(&self) -> u64 {
        self.promised.load(Ordering::Relaxed).saturating_mul(NANOS_PER_TICK)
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
                && let Some(entry) = wheel.pop_due(now / NANOS_PER_TICK)
            {
                // SAFETY: Q1; its timer cannot be dropped before we unlock.
                let entry = unsafe { entry.as_ref() };
                due.push((entry.target.take(), entry.stamp.get() & CANCELS != 0));
            }
            let next = wheel.next_tick();
            self.promised.store(next.unwrap_or(NEVER), Ordering::Relaxed);
            drop(wheel);

            let more = due.len() == BATCH;
            fired += due.len();
            for (mut target, cancels) in due.drain(..) {
                match target.take() {
                    Unpacked::Node(node) if cancels => node.cancel(CancelCause::Timeout),
                    Unpacked::Node(node) => node.into_wake(),
                    Unpacked::Boxed(waker) => unwind::wake(*waker),
                    Unpacked::Empty => {}
                }
            }
            if !more {
                return (fired, next.map(|tick| tick * NANOS_PER_TICK));
            }
        }
    }
}

/// Five words, since every sleeping coroutine has one.
pub(crate) struct Timer {
    entry: Entry,
    queue: Option<Arc<TimerQueue>>,
    _pinned: PhantomPinned,
}

// SAFETY: Q1; other threads reach the entry only under the queue's lock.
unsafe impl Send for Timer {}
// SAFETY: `&Timer` gives access to the entry only while no queue has it, and only for reading.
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
        self.queue.is_none().then(|| self.entry.stamp.get())
    }

    pub(super) fn arm(self: Pin<&mut Self>, queue: &Arc<TimerQueue>, at: u64, action: Action<'_>) {
        assert!(self.queue.is_none());
        let (target, bit) = match action {
            Action::Wake(waker) => (pack(waker), 0),
            Action::Cancel(node) => (Packed::new(Unpacked::Node(node.clone())), CANCELS),
        };
        // SAFETY: Q2; the entry is not moved.
        let this = unsafe { self.get_unchecked_mut() };
        this.queue = Some(queue.clone());
        this.entry.target.set(target);

        let mut wheel = queue.wheel.lock();
        let tick = at.div_ceil(NANOS_PER_TICK).max(wheel.elapsed()).min(NEVER / NANOS_PER_TICK);
        this.entry.stamp.set(tick << 1 | bit);
        // SAFETY: Q2.
        unsafe { wheel.insert(NonNull::from(&this.entry)) };
        if tick < queue.promised.load(Ordering::Relaxed) {
            queue.promised.store(tick, Ordering::Relaxed);
            drop(wheel);
            queue.driver.wake_by_ref();
        }
    }

    /// For an armed timer: ready if it has fired, and otherwise it will wake `waker`.
    pub(crate) fn poll_fired(mut self: Pin<&mut Self>, waker: &Waker) -> Poll<()> {
        let Some(queue) = &self.queue else { return Poll::Ready(()) };
        let fresh = Packed::new(Unpacked::Empty);
        let mut spare = if self.has_fired(queue) { fresh } else { pack(waker) };
        if !spare.is_empty() {
            let _wheel = queue.wheel.lock();
            let current = self.entry.target.take();
            if !current.is_empty() {
                self.entry.target.set(std::mem::replace(&mut spare, current));
                note_delay((self.entry.stamp.get() >> 1) * NANOS_PER_TICK);
                return Poll::Pending;
            }
        }
        self.as_mut().forget_queue();
        Poll::Ready(())
    }

    fn has_fired(&self, queue: &TimerQueue) -> bool {
        let _wheel = queue.wheel.lock();
        let target = self.entry.target.take();
        let fired = target.is_empty();
        self.entry.target.set(target);
        fired
    }

    /// Only when the entry is not linked.
    fn forget_queue(self: Pin<&mut Self>) {
        // SAFETY: Q2; nothing is moved.
        let this = unsafe { self.get_unchecked_mut() };
        this.queue = None;
        this.entry.stamp.set(0);
    }

    #[inline]
    pub(crate) fn disarm(self: Pin<&mut Self>) {
        let Some(queue) = &self.queue else { return };
        let mut wheel = queue.wheel.lock();
        let target = self.entry.target.take();
        if !target.is_empty() {
            // SAFETY: Q2.
            unsafe { wheel.remove(NonNull::from(&self.entry)) };
        }
        let now_idle = queue.wakes_when_empty && wheel.next_tick().is_none();
        drop(wheel);
        if now_idle {
            queue.driver.wake_by_ref();
        }
        self.forget_queue();
    }
}

impl Drop for Timer {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: Q2; it is never moved again.
        unsafe { Pin::new_unchecked(self) }.disarm();
    }
}
