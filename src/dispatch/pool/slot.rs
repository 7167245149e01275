//! One unit of CPU parallelism, and its queue.
//!
//! Only a slot's holder adds to its queue, so a free slot's is empty. Anyone may take from it: the
//! holder runs no user code under the lock, so a stuck holder never keeps work from the others.

use std::collections::VecDeque;
use std::num::NonZeroUsize;

use super::run_queue::RunQueue;
use crate::inspect::Polling;
use crate::job::Runnable;
use crate::job::WakeReason;
use crate::sys::sync::{AtomicU64, AtomicUsize, Mutex, MutexGuard, Ordering};

/// The most tasks that move between queues at once, which bounds how long a lock is held.
pub(super) const MAX_BATCH: usize = 2048;

pub(super) enum Work {
    Cpu(Runnable),
    Blocking(Runnable),
}

#[derive(Default)]
pub(super) struct Slot {
    queued: Mutex<Queued>,
    /// How many tasks are queued, for looking without the lock.
    length: AtomicUsize,
    pub(super) polling: Polling,
    /// Counts the tasks taken, so that others can tell a stuck holder from a busy one.
    turn: AtomicUsize,
    /// Odd while the slot is lent to a blocking call. Whoever makes it even again has the slot.
    loan_id: AtomicU64,
    /// The predictor's entry for that call.
    lent_to: AtomicUsize,
}

#[derive(Default)]
struct Queued {
    tasks: RunQueue<Runnable>,
    /// A hop to `io`, which the holder runs as soon as its present task suspends.
    hop: Option<Runnable>,
}

/// A look at a slot from outside.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) struct Glance {
    pub(super) length: usize,
    pub(super) turn: usize,
}

/// A slot's queue, locked.
struct Locked<'a> {
    queued: MutexGuard<'a, Queued>,
    length: &'a AtomicUsize,
}

impl Drop for Locked<'_> {
    #[inline]
    fn drop(&mut self) {
        self.length.store(self.queued.tasks.len(), Ordering::Relaxed);
    }
}

impl Slot {
    #[inline(always)]
    fn lock(&self) -> Locked<'_> {
        Locked { queued: self.queued.lock(), length: &self.length }
    }

    /// For the holder. Returns how many tasks are now queued.
    #[inline]
    pub(super) fn push(&self, task: Runnable, reason: WakeReason) -> usize {
        let tasks = &mut self.lock().queued.tasks;
        match reason {
            WakeReason::Launch | WakeReason::Wake => tasks.push_next(task),
            WakeReason::Yield => tasks.push_back(task),
        }
        tasks.len()
    }

    /// For the holder. Gives `task` back if another hop is waiting.
    #[inline]
    pub(super) fn push_hop(&self, task: Runnable) -> Option<Runnable> {
        match &mut self.queued.lock().hop {
            Some(_) => Some(task),
            vacant => vacant.replace(task),
        }
    }

    pub(super) fn take_hop(&self) -> Option<Runnable> {
        self.queued.lock().hop.take()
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
        let Queued { tasks, hop } = &mut *self.lock().queued;
        tasks.append(arrivals);
        if let Some(task) = yielded {
            tasks.push_back(task);
        }
        if let Some(task) = hop.take() {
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

    pub(super) fn steal(&self, stolen: &mut VecDeque<Runnable>) {
        self.lock().queued.tasks.steal(MAX_BATCH, stolen);
    }

    pub(super) fn is_empty(&self) -> bool {
        let queued = self.queued.lock();
        queued.tasks.len() == 0 && queued.hop.is_none()
    }

    #[inline]
    pub(super) fn glance(&self) -> Glance {
        let length = self.length.load(Ordering::Relaxed);
        Glance { length, turn: self.turn.load(Ordering::Relaxed) }
    }

    /// For the holder: lets the monitor take the slot. Gives the loan to `reclaim` it with.
    #[inline]
    pub(super) fn lend(&self, call: usize) -> u64 {
        let loan_id = self.loan_id.load(Ordering::Relaxed) + 1;
        self.lent_to.store(call, Ordering::Relaxed);
        self.loan_id.store(loan_id, Ordering::Release);
        loan_id
    }

    /// The loan's id and the call, if the slot is lent.
    pub(super) fn loan(&self) -> Option<(u64, usize)> {
        let loan_id = self.loan_id.load(Ordering::Acquire);
        (loan_id % 2 == 1).then(|| (loan_id, self.lent_to.load(Ordering::Relaxed)))
    }

    /// Of the lender and the monitor, only the first to call this gets the slot.
    #[inline]
    pub(super) fn reclaim(&self, loan_id: u64) -> bool {
        self.loan_id
            .compare_exchange(loan_id, loan_id + 1, Ordering::AcqRel, Ordering::Relaxed)
            .is_ok()
    }
}
