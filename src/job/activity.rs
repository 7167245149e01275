//! What a node is doing, in one word that a dump can read from any thread.
//!
//! Only the thread that is polling the node writes it, so no change is an atomic operation. Nothing
//! but diagnosis depends on it, so loom need not model it.

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use super::{Node, current};

const RUNNING: u64 = 1;
const CLEANUP: u64 = 1 << 1;
const KIND_SHIFT: u32 = 2;
const CALL_SHIFT: u32 = 6;
const SUBJECT_SHIFT: u32 = 22;
const CALL: u64 = (u16::MAX as u64) << CALL_SHIFT;
const NOT_THE_WAIT: u64 = RUNNING | CLEANUP | CALL;

/// Whether the watchdog last saw a wait for a lock or a job. While it did, the end of any body may
/// close a cycle: a scope begins to wait for its children, or a `join` loses its other branch.
static HAS_LASTING_WAITS: AtomicBool = AtomicBool::new(false);

/// What a node's latest poll left it waiting for. Some kinds have a *subject*.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Waiting {
    NeverPolled,
    /// A future that is not coscope's, or a frame inside.
    Unknown,
    BodyEnded,
    /// Another part of the same coroutine.
    Sibling,
    /// The millisecond on its timer's clock.
    Delay,
    /// The channel's tag.
    Receive,
    /// The channel's tag.
    Send,
    /// The lock's id.
    Lock,
    /// The job's id.
    Job,
    Select,
    Subscription,
    Emit,
    Callback,
    /// Like `Unknown`, and certainly not a frame inside.
    Foreign,
}

impl Waiting {
    /// Indexed by discriminant.
    const ALL: [Self; 14] = [
        Self::NeverPolled,
        Self::Unknown,
        Self::BodyEnded,
        Self::Sibling,
        Self::Delay,
        Self::Receive,
        Self::Send,
        Self::Lock,
        Self::Job,
        Self::Select,
        Self::Subscription,
        Self::Emit,
        Self::Callback,
        Self::Foreign,
    ];

    /// Larger subjects are recorded as this.
    pub(crate) const LARGEST_SUBJECT: u64 = u64::MAX >> SUBJECT_SHIFT;

    #[inline]
    fn bits(self) -> u64 {
        (self as u64) << KIND_SHIFT
    }

    /// Records that the running code is about to suspend for this.
    #[inline]
    pub(crate) fn note(self, subject: u64) {
        let noted = self.bits() | subject.min(Self::LARGEST_SUBJECT) << SUBJECT_SHIFT;
        change_current(|word| word & NOT_THE_WAIT | noted);
    }

    /// Like `note`, with a subject that tells `object` from others that exist at the same time.
    #[inline]
    pub(crate) fn note_object<T>(self, object: &T) {
        self.note((std::ptr::from_ref(object).addr() / 8) as u64 & Self::LARGEST_SUBJECT);
    }
}

/// Records the innermost traced call in the current node.
#[inline]
pub(crate) fn note_call(call: u16) {
    change_current(|word| word & !CALL | u64::from(call) << CALL_SHIFT);
}

#[inline]
fn change_current(change: impl FnOnce(u64) -> u64) {
    current::with(|node| node.map(|node| node.activity().change(change)));
}

/// A kind of wait, with its subject.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Noted(u64);

impl From<Waiting> for Noted {
    #[inline]
    fn from(waiting: Waiting) -> Self {
        Self(waiting.bits())
    }
}

#[derive(Default)]
pub(crate) struct Activity(AtomicU64);

#[derive(Clone, Copy)]
pub(crate) struct Doing {
    pub(crate) is_running: bool,
    pub(crate) is_cleanup: bool,
    pub(crate) waiting: Waiting,
    pub(crate) subject: u64,
    pub(crate) call: u16,
}

impl Activity {
    #[inline]
    fn change(&self, change: impl FnOnce(u64) -> u64) {
        self.0.store(change(self.0.load(Ordering::Relaxed)), Ordering::Relaxed);
    }

    #[inline]
    pub(in crate::job) fn begin_poll(&self) {
        self.change(|word| word & CLEANUP | RUNNING | Waiting::Unknown.bits());
    }

    /// Replaces what it waits for, and gives what that was.
    #[inline]
    pub(super) fn swap_wait(&self, wait: Noted) -> Noted {
        let word = self.0.load(Ordering::Relaxed);
        self.0.store(word & NOT_THE_WAIT | wait.0, Ordering::Relaxed);
        Noted(word & !NOT_THE_WAIT)
    }

    #[inline]
    pub(super) fn suspend(&self) {
        self.change(|word| word & !RUNNING);
    }

    #[inline]
    pub(super) fn end_body(&self) {
        self.change(|word| word & CLEANUP | Waiting::BodyEnded.bits());
        if HAS_LASTING_WAITS.load(Ordering::Relaxed) {
            current::with(|node| node.map(Node::may_get_stuck));
        }
    }
}

impl Node {
    /// Sets [`HAS_LASTING_WAITS`], and returns whether that turned it on.
    pub(crate) fn expect_late_cycles(expect: bool) -> bool {
        !HAS_LASTING_WAITS.swap(expect, Ordering::Relaxed) && expect
    }

    /// Only before its first poll.
    pub(crate) fn mark_as_cleanup(&self) {
        self.activity().change(|word| word | CLEANUP);
    }

    pub(crate) fn doing(&self) -> Doing {
        let word = self.activity().0.load(Ordering::Relaxed);
        Doing {
            is_running: word & RUNNING != 0,
            is_cleanup: word & CLEANUP != 0,
            waiting: Waiting::ALL[(word >> KIND_SHIFT) as usize & 0b1111],
            subject: word >> SUBJECT_SHIFT,
            call: (word >> CALL_SHIFT) as u16,
        }
    }
}
