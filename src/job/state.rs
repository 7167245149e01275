//! A node's state word: its flags, why it was cancelled, and its reference count.
//!
//! ```text
//!            start             body ends              last child leaves
//! UNSTARTED ───────▶ running ────────────▶ BODY_DONE ───────────────────▶ FINISHED
//! ```
//!
//! - S1: a task has at most one `Runnable`, and only while it is `ACTIVE`. Whoever sets `ACTIVE`,
//!   or clears `UNSTARTED`, gets it. A task whose body has ended stays `ACTIVE`.
//! - S2: `CANCELLED` is set at most once, together with its cause, and never after `FINISHED`.
//! - S3: `BUSY` is set before a node gets a child or a watcher. A node that is `BUSY` becomes
//!   `FINISHED` only under its lock, so one that is not can finish without taking it.
//! - S4: of the task that sets `HAS_OUTPUT` and the handle that clears `HANDLE`, the second to
//!   act drops the output.
//! - S5: a node with no children is reached only through a reference, or under its parent's lock.
//!   Whoever has that lock and every reference may change its state with a plain store.
//! - S6: a task with `SPARE` keeps the reference of the waker that woke it, until it finishes. Its
//!   poller may give that to a new waker, and then clears the flag before it lets go of the task.
//!
//! Every other change is `AcqRel`: it publishes what its author did, and sees what earlier ones did.

use super::CancelCause;
use crate::platform::stalls::stall_now_and_then;
use crate::platform::sync::{AtomicU64, Ordering};

bitflags::bitflags! {
    #[derive(Clone, Copy, PartialEq, Eq, Debug)]
    pub(crate) struct Flags: u64 {
        /// A task, not a frame.
        const TASK = 1;
        /// Users see it as a `Job`.
        const JOB = 1 << 1;
        /// Cancellation from above stops here.
        const SHIELD = 1 << 2;
        /// A task that may run on one thread only.
        const LOCAL = 1 << 3;
        /// Its failure fails its parent.
        const FAILS_PARENT = 1 << 4;
        /// Its failure is kept for its handle.
        const FAILS_HANDLE = 1 << 5;
        /// One of the tops of the tree. It never finishes.
        const ROOT = 1 << 6;

        /// A lazy job that nobody has started.
        const UNSTARTED = 1 << 7;
        /// Its first poll happens even if it is cancelled.
        const ATOMIC = 1 << 8;
        /// A queued task that its waiter may still take back.
        const RETRACTABLE = 1 << 9;
        /// A task that is queued, running or done with its body.
        const ACTIVE = 1 << 10;
        /// Woken since its latest poll began.
        const NOTIFIED = 1 << 11;
        const CANCELLED = 1 << 12;
        const FAILED = 1 << 13;
        /// Nothing polls it any more, so its last child to leave finishes it.
        const BODY_DONE = 1 << 14;
        /// A frame that waits to be woken when its last child leaves.
        const DRAINING = 1 << 15;
        const FINISHED = 1 << 16;

        /// It may have a child or a watcher. One that surely will is born with it, to save a write.
        const BUSY = 1 << 17;
        /// It has, or once had, a lazy child.
        const HAS_LAZY = 1 << 18;
        /// A handle waits for the task's output.
        const HANDLE = 1 << 19;
        const HAS_OUTPUT = 1 << 20;
        /// It counts a reference to its `Env`, where other nodes borrow their parent's.
        const OWNS_ENV = 1 << 21;
        /// Its parent is a root.
        const AT_ROOT = 1 << 22;

        /// A frame that is polled from inside its parent.
        const HOLD = 1 << 23;
        /// A hold that was polled while its parent was cancelled, so that its wakes are seen.
        const WATCHED = 1 << 24;
        /// A hold that its parent woke, and that has not been polled since.
        const OWED = 1 << 25;
        /// One of its holds was polled during its latest poll.
        const PROGRESS = 1 << 26;
        /// Its context has thread-bound values to install.
        const BINDS = 1 << 27;
        /// Its first `Runnable` is still queued, and counts a reference.
        const COUNTS_RUNNABLE = 1 << 28;
        /// A task whose runtime is gone, so that nothing can hold its future back.
        const ABANDONED = 1 << 29;
        /// Its cancellation began here, and did not come from above.
        const ORIGIN = 1 << 30;
        /// A scope that is shutting down, whose new jobs are born cancelled.
        const REFUSES = 1 << 31;
        /// S6. A task is never a hold, so the two share a bit.
        const SPARE = Self::WATCHED.bits();

        const _ = !0;
    }
}

const CAUSE_SHIFT: u32 = 32;
const REFERENCE_SHIFT: u32 = 36;
const REFERENCE: u64 = 1 << REFERENCE_SHIFT;

impl Flags {
    /// Meaningful only with `CANCELLED`.
    pub(super) fn cause(self) -> CancelCause {
        CancelCause::ALL[(self.bits() >> CAUSE_SHIFT) as usize & 0b1111]
    }

    fn cancelled(self, cause: CancelCause) -> Self {
        self | Self::CANCELLED | Self::from_bits_retain((cause as u64) << CAUSE_SHIFT)
    }

    fn references(self) -> u64 {
        self.bits() >> REFERENCE_SHIFT
    }

    /// Whether the node has just this many references, not counting a spare one.
    #[inline]
    pub(super) fn has_only(self, references: u64) -> bool {
        self.finished().references() == references
    }

    fn released(self) -> Self {
        Self::from_bits_retain(self.bits() - REFERENCE)
    }

    fn finished(self) -> Self {
        let finished = self | Self::FINISHED;
        if self.contains(Self::TASK | Self::SPARE) {
            finished.released() - Self::SPARE
        } else {
            finished
        }
    }

    /// The state after a wake, and whether the waker must now schedule the node.
    fn woken(self) -> (Self, bool) {
        if self.contains(Self::TASK) && !self.contains(Self::ACTIVE) {
            (self | Self::ACTIVE, true)
        } else {
            (self | Self::NOTIFIED, !self.intersects(Self::TASK | Self::NOTIFIED))
        }
    }
}

/// How a cancellation gets to a node.
#[derive(Clone, Copy)]
pub(super) enum Reach {
    Origin,
    OriginIfUnstarted,
    Descendant,
}

/// What a canceller must do next.
pub(super) struct Marked {
    pub(super) schedule: bool,
    pub(super) visit_children: bool,
}

pub(super) struct State(AtomicU64);

impl State {
    pub(super) fn new(flags: Flags, references: u64) -> Self {
        Self(AtomicU64::new(flags.bits() | (references * REFERENCE)))
    }

    #[inline]
    pub(super) fn load(&self) -> Flags {
        stall_now_and_then();
        Flags::from_bits_retain(self.0.load(Ordering::Acquire))
    }

    /// Sets `flags` in a state that no other thread can reach yet.
    #[inline]
    pub(super) fn initialise(&self, flags: Flags, cause: Option<CancelCause>) {
        let flags = cause.map_or(flags, |cause| flags.cancelled(cause));
        self.0.store((self.load() | flags).bits(), Ordering::Relaxed);
    }

    /// Returns the earlier state.
    #[inline]
    pub(super) fn set(&self, flags: Flags) -> Flags {
        stall_now_and_then();
        Flags::from_bits_retain(self.0.fetch_or(flags.bits(), Ordering::AcqRel))
    }

    /// Returns the earlier state.
    #[inline]
    pub(super) fn clear(&self, flags: Flags) -> Flags {
        stall_now_and_then();
        Flags::from_bits_retain(self.0.fetch_and(!flags.bits(), Ordering::AcqRel))
    }

    /// Like `clear`, and only a load if none of `flags` is set.
    #[inline]
    pub(super) fn take(&self, flags: Flags) -> Flags {
        let seen = self.load();
        if seen.intersects(flags) { self.clear(flags) } else { seen }
    }

    #[inline]
    fn update<T>(&self, mut change: impl FnMut(Flags) -> Option<(Flags, T)>) -> Option<T> {
        let mut seen = self.load();
        loop {
            let (next, decision) = change(seen)?;
            let (old, new) = (seen.bits(), next.bits());
            match self.0.compare_exchange_weak(old, new, Ordering::AcqRel, Ordering::Acquire) {
                Ok(_) => return Some(decision),
                Err(actual) => seen = Flags::from_bits_retain(actual),
            }
        }
    }

    /// Returns whether the caller must schedule the node. It writes even when nothing changes, so
    /// that the poll which clears `NOTIFIED` sees what every waker did.
    #[inline]
    pub(super) fn wake(&self) -> bool {
        self.update(|state| Some(state.woken())) == Some(true)
    }

    /// Wakes a suspended task and gives up a reference to it (S6), in one step, or else does neither.
    /// The task has not finished, so the tree's reference remains.
    #[inline]
    pub(super) fn wake_and_release(&self) -> bool {
        self.update(|state| {
            let is_suspended = state & (Flags::TASK | Flags::ACTIVE) == Flags::TASK;
            let next = if state.contains(Flags::SPARE) { state.released() } else { state };
            is_suspended.then_some((next | Flags::ACTIVE | Flags::SPARE, ()))
        })
        .is_some()
    }

    /// Gives up a task's `Runnable` after a poll, and clears `spent`, unless it was woken meanwhile.
    #[inline]
    pub(super) fn suspend(&self, spent: Flags) -> bool {
        let clear = Flags::ACTIVE | spent;
        self.update(|s| (!s.contains(Flags::NOTIFIED)).then_some((s - clear, ()))).is_some()
    }

    /// R2: makes a task's first `Runnable` an ordinary one, unless the task has been retracted.
    #[inline]
    pub(super) fn claim(&self) -> bool {
        let first = Flags::RETRACTABLE | Flags::COUNTS_RUNNABLE;
        self.update(|s| s.contains(first).then(|| (s.released() - first, ()))).is_some()
    }

    /// Cancels the node, unless it is cancelled or finished.
    #[inline]
    pub(super) fn cancel(&self, cause: CancelCause, reach: Reach) -> Option<Marked> {
        let (only_if, also) = match reach {
            Reach::Origin => (Flags::empty(), Flags::ORIGIN),
            Reach::OriginIfUnstarted => (Flags::UNSTARTED, Flags::ORIGIN),
            Reach::Descendant => (Flags::empty(), Flags::empty()),
        };
        self.update(|state| {
            if state.intersects(Flags::CANCELLED | Flags::FINISHED) || !state.contains(only_if) {
                return None;
            }
            let (next, woke) = state.woken();
            let schedule = woke || state.contains(Flags::TASK | Flags::UNSTARTED);
            let marked = Marked { schedule, visit_children: state.contains(Flags::BUSY) };
            Some(((next.cancelled(cause) | also) - Flags::UNSTARTED, marked))
        })
    }

    /// S3: finishes a node that is not `BUSY`.
    #[inline]
    pub(super) fn finish_if_plain(&self) -> bool {
        self.update(|s| (!s.contains(Flags::BUSY)).then(|| (s.finished(), ()))).is_some()
    }

    /// S3: call it under the lock.
    #[inline]
    pub(super) fn finish(&self) {
        self.update(|state| Some((state.finished(), ())));
    }

    /// S5: finishes a node that no other thread can reach, and leaves it one reference.
    #[inline]
    pub(super) fn finish_unshared(&self, seen: Flags) {
        self.0.store(seen.finished().bits() & (REFERENCE - 1) | REFERENCE, Ordering::Relaxed);
    }

    /// S3: call it under the lock. Returns the state, which may turn out to be `FINISHED`.
    #[inline]
    pub(super) fn make_busy(&self) -> Flags {
        let seen = self.load();
        if seen.contains(Flags::BUSY) { seen } else { self.set(Flags::BUSY) }
    }

    #[inline]
    pub(super) fn add_reference(&self) {
        // As in `Arc`: only leaked references get this far, and wrapping would free a live node.
        if self.0.fetch_add(REFERENCE, Ordering::Relaxed) > u64::MAX / 2 {
            std::process::abort();
        }
    }

    /// Returns whether that was the last one.
    #[inline]
    pub(super) fn drop_reference(&self) -> bool {
        self.load().references() == 1
            || self.0.fetch_sub(REFERENCE, Ordering::AcqRel) >> REFERENCE_SHIFT == 1
    }
}
