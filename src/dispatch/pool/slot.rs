//! One unit of CPU parallelism, and its queue.
//!
//! Only a slot's holder adds to its queue, so a free slot's is empty. Anyone may take from it: the
//! holder runs no user code under the lock, so a stuck holder never keeps work from the others.

use std::collections::VecDeque;
use std::num::NonZeroUsize;

use super::run_queue::RunQueue;
use crate::context::Occasion;
use crate::inspect::Polling;
use crate::job::{Pigeonhole, Runnable};
use crate::platform::sync::{AtomicBool, AtomicU64, AtomicUsize, Mutex, MutexGuard, Ordering};

/// The most tasks that move between queues at once, which bounds how long a lock is held.
pub(super) const MAX_BATCH: usize = 2048;

pub(super) enum Work {
    Cpu(Runnable),
    Blocking(Runnable),
}

#[derive(Default)]
pub(super) struct Slot {
    tasks: Mutex<RunQueue<Runnable>>,
    /// The length of `tasks`, for looking without the lock.
    length: AtomicUsize,
    /// A hop to `io`, which the holder runs as soon as its present task suspends.
    hop: Pigeonhole,
    pub(super) polling: Polling,
    /// Counts the tasks taken, so that others can tell a stuck holder from a busy one.
    turn: AtomicUsize,
    /// Odd while the slot is lent to a blocking call. Whoever makes it even again has the slot.
    lease: AtomicU64,
    /// The predictor's entry for that call.
    lent_to: AtomicUsize,
    /// A thief found its tasks too small to be worth moving between cores. The monitor clears it.
    not_worth_stealing: AtomicBool,
}

/// A look at a slot from outside.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Glance {
    pub(super) length: usize,
    pub(super) turn: usize,
}

/// A slot's queue, locked.
struct Locked<'a> {
    tasks: MutexGuard<'a, RunQueue<Runnable>>,
    length: &'a AtomicUsize,
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        self.length.store(self.tasks.len(), Ordering::Relaxed);
    }
}

impl Slot {
    #[inline(always)]
    fn lock(&self) -> Locked<'_> {
        Locked { tasks: self.tasks.lock(), length: &self.length }
    }

    /// For the holder. Returns how many tasks are now queued.
    #[inline]
    pub(super) fn push(&self, task: Runnable, occasion: Occasion) -> usize {
        let tasks = &mut *self.lock().tasks;
        match occasion {
            Occasion::Launch | Occasion::Wake => tasks.push_next(task),
            Occasion::Yield => tasks.push_back(task),
        }
        tasks.len()
    }

    /// For the holder. Gives `task` back if another hop is waiting.
    #[inline]
    pub(super) fn push_hop(&self, task: Runnable) -> Option<Runnable> {
        self.hop.put(task)
    }

    pub(super) fn take_hop(&self) -> Option<Runnable> {
        self.hop.take()
    }

    /// For the holder: queues `yielded` and `arrivals` at the back, and takes the next task. Also
    /// tells whether that task begins a slice.
    ///
    /// A child that has just ended, in `ended_family`, has probably woken its parent. Its next
    /// sibling goes first, or the parent would be polled once for each child.
    #[inline]
    pub(super) fn next(
        &self,
        yielded: Option<Runnable>,
        arrivals: &mut VecDeque<Runnable>,
        slice_is_over: bool,
        ended_family: Option<NonZeroUsize>,
    ) -> Option<(Work, bool)> {
        self.turn.store(self.turn.load(Ordering::Relaxed).wrapping_add(1), Ordering::Relaxed);
        let tasks = &mut *self.lock().tasks;
        tasks.append(arrivals);
        if let Some(task) = yielded {
            tasks.push_back(task);
        }
        if let Some(task) = self.hop.take() {
            return Some((Work::Blocking(task), false));
        }
        let is_sibling = |task: &Runnable| ended_family.is_some() && ended_family == task.family();
        if !slice_is_over
            && let Some(task) = tasks.pop_overtaken(is_sibling).or_else(|| tasks.pop_in_slice())
        {
            return Some((Work::Cpu(task), false));
        }
        let first = tasks.pop_for_new_slice();
        if first.is_none() {
            tasks.shrink();
        }
        Some((Work::Cpu(first?), true))
    }

    pub(super) fn steal(&self, limit: usize, loot: &mut VecDeque<Runnable>) {
        self.lock().tasks.steal(limit.min(MAX_BATCH), loot);
    }

    #[inline]
    pub(super) fn is_worth_stealing(&self) -> bool {
        !self.not_worth_stealing.load(Ordering::Relaxed)
    }

    pub(super) fn set_worth_stealing(&self, worth: bool) {
        if worth != self.is_worth_stealing() {
            self.not_worth_stealing.store(!worth, Ordering::Relaxed);
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.lock().tasks.len() == 0 && self.hop.is_empty()
    }

    #[inline]
    pub(super) fn glance(&self) -> Glance {
        let length = self.length.load(Ordering::Relaxed);
        Glance { length, turn: self.turn.load(Ordering::Relaxed) }
    }

    /// For the holder: lets the monitor take the slot. Gives the lease to `reclaim` it with.
    #[inline]
    pub(super) fn lend(&self, call: usize) -> u64 {
        let lease = self.lease.load(Ordering::Relaxed) + 1;
        self.lent_to.store(call, Ordering::Relaxed);
        self.lease.store(lease, Ordering::Release);
        lease
    }

    /// The lease and the call, if the slot is lent.
    pub(super) fn loan(&self) -> Option<(u64, usize)> {
        let lease = self.lease.load(Ordering::Acquire);
        (lease % 2 == 1).then(|| (lease, self.lent_to.load(Ordering::Relaxed)))
    }

    /// Of the lender and the monitor, only the first to call this gets the slot.
    #[inline]
    pub(super) fn reclaim(&self, lease: u64) -> bool {
        self.lease.compare_exchange(lease, lease + 1, Ordering::AcqRel, Ordering::Relaxed).is_ok()
    }
}
