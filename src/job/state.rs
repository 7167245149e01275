//! A node's state word: what it is, where it is in its life, and its reference count.
//!
//! | State | Bits | Next |
//! |---|---|---|
//! | Lazy | `UNSTARTED` | Scheduled, by `start` or `cancel` |
//! | Scheduled: queued or running | `SCHEDULED`, and `NOTIFIED` if woken since its poll began | Suspended, by `suspend`; or its body ends |
//! | Suspended | | Scheduled, by `wake` or `cancel` |
//! | Draining: its owner waits for its children | `DRAINING` | Finished, by its owner; or Detached |
//! | Detached: nothing polls it any more | `DETACHED` | Finished, by its last awaited child |
//! | Finished | `FINISHED` | Unlinked; or Lingering, if it has subscribers |
//! | Lingering | `FINISHED`, `LINGERING` | Unlinked, by its last subscriber |
//!
//! Only a task that an executor runs is ever `SCHEDULED`. Any other node is polled by its owner, and a
//! wake sets `NOTIFIED` alone. `CANCELLED` and `FAILED` may be added in any state before Finished.
//!
//! - *One runnable*: a task has at most one `Runnable`, and only while it is `SCHEDULED`. Whoever sets
//!   that bit, or clears `UNSTARTED`, gets it. A task whose body has ended stays `SCHEDULED`.
//! - *Finish under lock*: `OBSERVED` is set, under the node's lock, before it gets a child or a watcher
//!   or anybody reads its parent. Such a node finishes only under that lock; others need not take it.
//! - *Second drops the output*: of the task that sets `HAS_OUTPUT` and the handle that clears `HANDLE`,
//!   the second to act drops the output.
//!
//! A change is `AcqRel`: it publishes what its author did, and sees what earlier ones did. Only setting up
//! a new node and adding a reference, which publish nothing, are `Relaxed`.

use super::{CancelCause, Edge, Kind, NodeOptions, OnFailure, Start};
use crate::sys::stalls::stall_now_and_then;
use crate::sys::sync::{AtomicU64, Ordering};

const UNSTARTED: u64 = 1;
const SCHEDULED: u64 = 1 << 1;
const NOTIFIED: u64 = 1 << 2;
const DRAINING: u64 = 1 << 3;
const DETACHED: u64 = 1 << 4;
const FINISHED: u64 = 1 << 5;
const LINGERING: u64 = 1 << 6;
const CANCELLED: u64 = 1 << 7;
/// Its cancellation began here, and did not come from above.
const ORIGIN: u64 = 1 << 8;
const FAILED: u64 = 1 << 9;
/// Its next poll happens even if it is cancelled.
const MUST_START: u64 = 1 << 10;
/// Its next poll drops its future, whatever holds it.
const ABANDONED: u64 = 1 << 11;
/// A hop that neither its executor nor its caller has taken yet; or a borrowed child that its scope
/// has not.
const UNCLAIMED: u64 = 1 << 12;
const OBSERVED: u64 = 1 << 13;
/// It is changing its parent, and cannot finish meanwhile.
const MOVING: u64 = 1 << 14;
const HANDLE: u64 = 1 << 15;
const HAS_OUTPUT: u64 = 1 << 16;
/// It has, or once had, a lazy or a background child; or somebody waits for its children to leave.
const HAS_DEPENDENTS: u64 = 1 << 17;
const OWNS_ENV: u64 = 1 << 18;
/// A hop that its caller took back, so that its queued `Runnable` is only a reference.
const RETRACTED: u64 = 1 << 19;
/// It is cancelled once its scope has nothing else left to do.
const BACKGROUND: u64 = 1 << 20;

/// The fields above the bits. An `Edge` changes only under the parent's lock.
const EDGE_SHIFT: u32 = 21;
const KIND_SHIFT: u32 = 24;
const ON_FAILURE_SHIFT: u32 = 28;
const CAUSE_SHIFT: u32 = 30;
const REFERENCE_SHIFT: u32 = 34;
const AWAITED: u64 = 1 << EDGE_SHIFT;
const SHIELDED: u64 = 2 << EDGE_SHIFT;
const AT_ROOT: u64 = 4 << EDGE_SHIFT;
const REFERENCE: u64 = 1 << REFERENCE_SHIFT;
/// A waker counts as this many references, so that the count also says how many there are.
pub(super) const PER_WAKER: u64 = 16;

#[inline]
fn bit_if(condition: bool, bit: u64) -> u64 {
    if condition { bit } else { 0 }
}

#[inline]
fn cancelled_by(cause: CancelCause) -> u64 {
    CANCELLED | (cause as u64) << CAUSE_SHIFT
}

#[inline]
fn edge_bits(edge: Edge, is_at_root: bool) -> u64 {
    bit_if(edge.is_awaited, AWAITED)
        | bit_if(edge.is_shielded, SHIELDED)
        | bit_if(is_at_root, AT_ROOT)
}

/// A node's state at one moment.
#[derive(Clone, Copy)]
pub(crate) struct Snapshot(u64);

macro_rules! questions {
    ($($(#[$doc:meta])* $visibility:vis $name:ident: $bits:expr;)*) => {$(
        $(#[$doc])*
        #[inline]
        $visibility fn $name(self) -> bool {
            self.0 & ($bits) != 0
        }
    )*};
}

impl Snapshot {
    questions! {
        pub(crate) is_unstarted: UNSTARTED;
        pub(crate) is_scheduled: SCHEDULED;
        pub(super) is_notified: NOTIFIED;
        pub(super) is_draining: DRAINING;
        pub(crate) is_detached: DETACHED;
        /// Whether nothing will poll it again.
        pub(crate) has_body_ended: DETACHED | FINISHED;
        pub(crate) is_finished: FINISHED;
        pub(super) is_lingering: LINGERING;
        pub(crate) is_cancelled: CANCELLED;
        pub(crate) is_origin_of_cancellation: ORIGIN;
        pub(super) has_failed: FAILED;
        pub(crate) must_start: MUST_START;
        pub(crate) is_abandoned: ABANDONED;
        pub(crate) is_unclaimed: UNCLAIMED;
        pub(super) is_observed: OBSERVED;
        pub(super) is_moving: MOVING;
        pub(super) has_handle: HANDLE;
        pub(super) has_output: HAS_OUTPUT;
        pub(crate) has_dependents: HAS_DEPENDENTS;
        pub(crate) is_background: BACKGROUND;
        pub(crate) owns_env: OWNS_ENV;
        pub(crate) is_awaited: AWAITED;
        pub(crate) is_shielded: SHIELDED;
        pub(crate) is_at_root: AT_ROOT;
    }

    #[inline]
    pub(crate) fn kind(self) -> Kind {
        Kind::from_number(self.0 >> KIND_SHIFT & 0b1111)
    }

    pub(super) fn on_failure(self) -> OnFailure {
        OnFailure::ALL[(self.0 >> ON_FAILURE_SHIFT) as usize & 0b11]
    }

    #[inline]
    pub(crate) fn fails_parent_by_error(self) -> bool {
        self.0 >> ON_FAILURE_SHIFT & 0b11 == OnFailure::FailParent as u64
    }

    pub(crate) fn fails_parent(self) -> bool {
        matches!(self.on_failure(), OnFailure::PanicParent | OnFailure::FailParent)
    }

    pub(crate) fn takes_errors_for_values(self) -> bool {
        matches!(self.on_failure(), OnFailure::PanicParent)
    }

    /// It is too high for a node with very many handles.
    pub(crate) fn wakers(self) -> u64 {
        (self.0 >> REFERENCE_SHIFT) / PER_WAKER
    }

    /// Meaningful only if it is cancelled.
    pub(crate) fn cause(self) -> CancelCause {
        CancelCause::ALL[(self.0 >> CAUSE_SHIFT) as usize & 0b1111]
    }

    /// The state after a wake, and whether the waker must now schedule the node.
    #[inline]
    fn woken(self) -> (u64, bool) {
        match self.kind().is_dispatched() {
            true if !self.is_scheduled() => (self.0 | SCHEDULED, true),
            true => (self.0 | NOTIFIED, false),
            false => (self.0 | NOTIFIED, !self.is_notified()),
        }
    }
}

/// How a cancellation gets to a node.
#[derive(Clone, Copy, PartialEq)]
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
    /// The first reference is the caller's and the second the tree's. A hop's `Runnable` has a third.
    #[inline]
    pub(super) fn new(options: &NodeOptions<'_>, has_handle: bool) -> Self {
        let (by_kind, references) = match options.kind {
            Kind::Root => (OBSERVED, 1),
            Kind::Hop => (SCHEDULED | UNCLAIMED, 3),
            // Born notified, so that no wake can tell its scope of it before its launcher has.
            Kind::Borrowed => (NOTIFIED | UNCLAIMED, 2),
            kind if kind.is_dispatched() => (SCHEDULED, 2),
            _ => (OBSERVED, 2),
        };
        let by_start = match options.start {
            Start::Default => 0,
            Start::Lazy => UNSTARTED,
            Start::Atomic | Start::Undispatched => MUST_START,
        };
        let fields = bit_if(options.is_background, BACKGROUND)
            | (options.kind as u64) << KIND_SHIFT
            | (options.on_failure as u64) << ON_FAILURE_SHIFT
            | (references * REFERENCE);
        Self(AtomicU64::new(by_kind | by_start | bit_if(has_handle, HANDLE) | fields))
    }

    /// Completes the state of a node that no other thread can reach yet.
    #[inline]
    pub(super) fn initialise(
        &self,
        (edge, is_at_root): (Edge, bool),
        owns_env: bool,
        cancelled: Option<CancelCause>,
    ) {
        let mut bits = self.load().0 | edge_bits(edge, is_at_root) | bit_if(owns_env, OWNS_ENV);
        if let Some(cause) = cancelled {
            let never_runs = bit_if(cause == CancelCause::ScopeFinished, MUST_START);
            bits = bits & !(UNSTARTED | never_runs) | cancelled_by(cause);
        }
        self.0.store(bits, Ordering::Relaxed);
    }

    #[inline]
    pub(super) fn load(&self) -> Snapshot {
        stall_now_and_then();
        Snapshot(self.0.load(Ordering::Acquire))
    }

    /// Returns the earlier state.
    #[inline]
    fn set(&self, bits: u64) -> Snapshot {
        stall_now_and_then();
        Snapshot(self.0.fetch_or(bits, Ordering::AcqRel))
    }

    /// Returns the earlier state. It is only a load if none of `bits` is set.
    #[inline]
    fn clear(&self, bits: u64) -> Snapshot {
        let seen = self.load();
        if seen.0 & bits == 0 { seen } else { Snapshot(self.0.fetch_and(!bits, Ordering::AcqRel)) }
    }

    #[inline]
    fn update<T>(&self, mut change: impl FnMut(Snapshot) -> Option<(u64, T)>) -> Option<T> {
        let mut seen = self.load();
        loop {
            let (next, decision) = change(seen)?;
            match self.0.compare_exchange_weak(seen.0, next, Ordering::AcqRel, Ordering::Acquire) {
                Ok(_) => return Some(decision),
                Err(actual) => seen = Snapshot(actual),
            }
        }
    }

    /// Returns whether this call started it, and so must schedule it.
    #[inline]
    pub(super) fn start(&self) -> bool {
        self.clear(UNSTARTED).is_unstarted()
    }

    /// Returns whether the caller must schedule the node. It writes even when nothing changes, so
    /// that the poll which clears `NOTIFIED` sees what every waker did.
    #[inline]
    pub(super) fn wake(&self) -> bool {
        self.update(|state| Some(state.woken())) == Some(true)
    }

    /// Takes the wakes so far. It is also how a scope claims a borrowed child.
    #[inline]
    pub(super) fn begin_poll(&self) {
        self.clear(NOTIFIED | UNCLAIMED);
    }

    #[inline]
    pub(super) fn clear_must_start(&self) {
        self.clear(MUST_START);
    }

    /// For a background child that is about to be cancelled, so that it takes what was last sent to it.
    pub(super) fn owe_poll_if_woken(&self) {
        // A borrowed child may share its scope's waker, and then its wakes do not show here.
        let is_owed =
            |it: Snapshot| !it.is_cancelled() && (it.is_scheduled() || it.kind() == Kind::Borrowed);
        self.update(|state| is_owed(state).then_some((state.0 | MUST_START, ())));
    }

    /// Gives up a task's `Runnable` after a poll, unless it was woken meanwhile.
    #[inline]
    pub(super) fn suspend(&self) -> bool {
        self.update(|state| (!state.is_notified()).then_some((state.0 & !SCHEDULED, ()))).is_some()
    }

    /// For a `Runnable`: returns whether it is the right to poll. A hop's first one gives up its
    /// reference if so.
    #[inline]
    pub(super) fn claim(&self) -> bool {
        let claimed = |state: Snapshot| (state.0 & !UNCLAIMED) - REFERENCE;
        self.load().0 & (UNCLAIMED | RETRACTED) == 0
            || self.update(|state| state.is_unclaimed().then(|| (claimed(state), ()))).is_some()
    }

    /// Returns whether the caller has taken the right to poll a cancelled hop from its executor.
    pub(super) fn retract(&self) -> bool {
        let may = |state: Snapshot| state.is_unclaimed() && state.is_cancelled();
        self.update(|state| may(state).then_some((state.0 & !UNCLAIMED | RETRACTED, ()))).is_some()
    }

    /// Cancels the node, unless it is cancelled or finished.
    #[inline]
    pub(super) fn cancel(&self, cause: CancelCause, reach: Reach) -> Option<Marked> {
        self.update(|state| {
            let is_spared = reach == Reach::OriginIfUnstarted && !state.is_unstarted();
            if state.is_cancelled() || state.is_finished() || is_spared {
                return None;
            }
            let (woken, woke) = state.woken();
            let schedule = woke || (state.is_unstarted() && state.kind().is_dispatched());
            let origin = bit_if(reach != Reach::Descendant, ORIGIN);
            let marked = Marked { schedule, visit_children: state.is_observed() };
            Some((woken & !UNSTARTED | cancelled_by(cause) | origin, marked))
        })
    }

    pub(super) fn fail(&self) {
        self.set(FAILED);
    }

    pub(super) fn abandon(&self) {
        self.set(ABANDONED);
    }

    /// Under the lock. Returns the state, which may turn out to be finished.
    #[inline]
    pub(super) fn observe(&self) -> Snapshot {
        let seen = self.load();
        if seen.is_observed() { seen } else { self.set(OBSERVED) }
    }

    /// Under the lock, for an owner that will wait for the children.
    #[inline]
    pub(super) fn drain(&self) {
        if !self.load().is_draining() {
            self.set(DRAINING);
        }
    }

    /// Under the lock, or while it is moving.
    pub(super) fn detach(&self) {
        self.set(DETACHED);
    }

    /// Finishes a node that needs no lock for that.
    #[inline]
    pub(super) fn finish_if_unobserved(&self) -> bool {
        self.update(|state| (!state.is_observed()).then_some((state.0 | FINISHED, ()))).is_some()
    }

    /// Under the lock.
    #[inline]
    pub(super) fn finish(&self) {
        self.set(FINISHED);
    }

    /// Under its own lock and its parent's: the parent stops waiting for it.
    pub(super) fn linger(&self) {
        self.update(|state| Some((state.0 & !AWAITED | LINGERING, ())));
    }

    /// Under the lock. Returns whether the caller may move it: only a subscriber can be.
    pub(super) fn begin_move(&self) -> bool {
        let may = self.observe().0 & (FINISHED | MOVING | AWAITED) == 0;
        if may {
            self.set(MOVING);
        }
        may
    }

    /// Under the new parent's lock. From now on it counts a reference to its environment.
    pub(super) fn set_edge(&self, edge: Edge, is_at_root: bool) {
        let bits = edge_bits(edge, is_at_root) | OWNS_ENV;
        self.update(|state| Some((state.0 & !(AWAITED | SHIELDED | AT_ROOT) | bits, ())));
    }

    /// Under the lock.
    pub(super) fn end_move(&self) {
        self.clear(MOVING);
    }

    /// Lets cancellation through from the parent that it has.
    pub(super) fn unshield(&self) {
        self.clear(SHIELDED);
    }

    /// Returns whether the owner is draining, and so must look at the new child.
    pub(super) fn add_dependent(&self) -> bool {
        self.set(HAS_DEPENDENTS).is_draining()
    }

    /// Returns whether the handle is still there to take the output.
    #[inline]
    pub(super) fn store_output(&self) -> bool {
        self.set(HAS_OUTPUT).has_handle()
    }

    /// Returns whether there is an output, which the caller must then drop.
    #[inline]
    pub(super) fn drop_handle(&self) -> bool {
        self.clear(HANDLE).has_output()
    }

    #[inline]
    pub(super) fn add_references(&self, count: u64) {
        // Wrapping would free a live node.
        if self.0.fetch_add(count * REFERENCE, Ordering::Relaxed) > u64::MAX / 2 {
            crate::sys::unwind::abort("one coroutine has over 33 million wakers");
        }
    }

    /// Returns whether those were the last.
    #[inline]
    pub(super) fn drop_references(&self, count: u64) -> bool {
        self.load().0 >> REFERENCE_SHIFT == count
            || self.0.fetch_sub(count * REFERENCE, Ordering::AcqRel) >> REFERENCE_SHIFT == count
    }
}
