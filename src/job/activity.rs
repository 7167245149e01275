//! What a node is doing, in two words that a dump can read from any thread.
//!
//! Only the thread that is polling the node writes them, so no change is an atomic operation. That
//! thread also keeps a task's count of holders here, between polls.

use std::any::Any;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Waker;

use smallvec::SmallVec;

use super::Node;
use crate::timer::NEVER;

const RUNNING: u64 = 1;
const HAS_MORE_WAITS: u64 = 1 << 1;
const KIND_SHIFT: u32 = 2;
const CALL_SHIFT: u32 = 6;
const SUBJECT_SHIFT: u32 = 22;
const CALL: u64 = (u16::MAX as u64) << CALL_SHIFT;

/// In the subject of a wait for a channel, a lock or a job.
const IS_INDIRECT: u64 = 1 << 63;

/// In the second word, below the deadline.
const HAS_FRAME_DATA: u64 = 1 << (SUBJECT_SHIFT - 1);
const MOST_HOLDERS: u64 = HAS_FRAME_DATA - 1;

const NANOS_PER_MILLI: u64 = 1_000_000;

/// What a node's latest poll left it waiting for. Some kinds have a *subject*.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Waiting {
    NeverPolled,
    /// A future that is not coscope's.
    Foreign,
    /// 1 for a scope whose body returned `Err`.
    BodyEnded,
    /// Another part of the same coroutine, which says what it waits for.
    Sibling,
    /// The waits after this one are a cleanup's.
    Cleanup,
    /// The millisecond at which a timeout expires.
    Deadline,
    /// The millisecond at which it ends.
    Delay,
    /// The channel's tag.
    Receive,
    /// The channel's tag.
    Send,
    /// What `Holders::watch` makes of the lock's id.
    Lock,
    /// The job's id.
    Job,
    /// How many channels have its waker.
    Select,
    Subscription,
    Emit,
    /// 1 for the drop of a `Lease`.
    Callback,
    /// The channel's tag.
    Closing,
}

impl Waiting {
    /// Indexed by discriminant.
    const ALL: [Self; 16] = [
        Self::NeverPolled,
        Self::Foreign,
        Self::BodyEnded,
        Self::Sibling,
        Self::Cleanup,
        Self::Deadline,
        Self::Delay,
        Self::Receive,
        Self::Send,
        Self::Lock,
        Self::Job,
        Self::Select,
        Self::Subscription,
        Self::Emit,
        Self::Callback,
        Self::Closing,
    ];

    /// Larger subjects are recorded as this.
    const LARGEST_SUBJECT: u64 = u64::MAX >> SUBJECT_SHIFT;

    #[inline]
    pub(crate) const fn on(self, subject: u64) -> Noted {
        let subject = if subject < Self::LARGEST_SUBJECT { subject } else { Self::LARGEST_SUBJECT };
        Noted((self as u64) << KIND_SHIFT | subject << SUBJECT_SHIFT)
    }

    /// With a subject that tells `object` from others that exist at the same time.
    #[inline]
    pub(crate) fn on_object<T>(self, object: &T) -> Noted {
        self.on((std::ptr::from_ref(object).addr() / 8) as u64 & Self::LARGEST_SUBJECT >> 1)
    }

    /// With a time on the node's clock.
    #[inline]
    pub(crate) fn until(self, nanos: u64) -> Noted {
        self.on(nanos.div_ceil(NANOS_PER_MILLI))
    }
}

/// A kind of wait, with its subject.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) struct Noted(u64);

impl Noted {
    pub(crate) const NOTHING: Self = Self(0);

    #[inline]
    pub(crate) fn is(self, kind: Waiting) -> bool {
        self.0 >> KIND_SHIFT & 0b1111 == kind as u64
    }

    /// A future that suspends and notes nothing is not coscope's.
    #[inline]
    pub(crate) fn or_foreign(self) -> Self {
        if self == Self::NOTHING { Waiting::Foreign.into() } else { self }
    }

    #[inline]
    pub(crate) fn kind(self) -> Waiting {
        Waiting::ALL[(self.0 >> KIND_SHIFT) as usize & 0b1111]
    }

    #[inline]
    pub(crate) fn subject(self) -> u64 {
        self.0 >> SUBJECT_SHIFT
    }

    /// For a channel, a lock or a job: says whether it has been given a node's own waker.
    #[inline]
    pub(crate) fn with(self, waker: &Waker) -> Self {
        if Node::is_own_waker(waker) { self } else { Self(self.0 | IS_INDIRECT) }
    }

    pub(crate) fn has_own_waker(self) -> bool {
        self.0 & IS_INDIRECT == 0
    }

    /// The subject, for a channel, a lock or a job.
    #[inline]
    pub(crate) fn object(self) -> u64 {
        Self(self.0 & !IS_INDIRECT).subject()
    }

    /// Undoes [`Waiting::until`], to the millisecond.
    pub(crate) fn time(self) -> u64 {
        if self.subject() == Waiting::LARGEST_SUBJECT {
            NEVER
        } else {
            self.subject() * NANOS_PER_MILLI
        }
    }
}

impl From<Waiting> for Noted {
    #[inline]
    fn from(waiting: Waiting) -> Self {
        waiting.on(0)
    }
}

#[derive(Default)]
pub(super) struct Activity {
    wait: AtomicU64,
    deadline_and_holders: AtomicU64,
}

pub(crate) struct Doing {
    pub(crate) is_running: bool,
    /// There is at least one.
    pub(crate) waits: SmallVec<[Noted; 4]>,
    pub(crate) call: u16,
    /// Of the earliest timeout inside it that has no node.
    pub(crate) deadline: u64,
}

impl Node {
    #[inline]
    pub(crate) fn record_running(&self) {
        self.activity().wait.store(RUNNING | Noted::from(Waiting::Foreign).0, Ordering::Relaxed);
    }

    /// Records the innermost traced call of a running node.
    #[inline]
    pub(crate) fn record_call(&self, call: u16) {
        let wait = &self.activity().wait;
        let word = wait.load(Ordering::Relaxed) & !CALL | u64::from(call) << CALL_SHIFT;
        wait.store(word, Ordering::Relaxed);
    }

    /// `deadline` is a [`Waiting::Deadline`], or nothing.
    #[inline]
    pub(crate) fn record_waits(&self, first: Noted, more: &[Noted], call: u16, deadline: Noted) {
        let Activity { wait, deadline_and_holders } = self.activity();
        if !more.is_empty() {
            self.with_extra(|extra| extra.more_waits = more.into());
        }
        let holders =
            deadline_and_holders.load(Ordering::Relaxed) & (HAS_FRAME_DATA | MOST_HOLDERS);
        deadline_and_holders
            .store(holders | deadline.subject() << SUBJECT_SHIFT, Ordering::Relaxed);
        let has_more = if more.is_empty() { 0 } else { HAS_MORE_WAITS };
        wait.store(first.0 | has_more | u64::from(call) << CALL_SHIFT, Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn record_end_of_body(&self) {
        self.record_waits(Waiting::BodyEnded.into(), &[], 0, Noted::NOTHING);
        self.may_close_a_cycle();
    }

    /// For a scope that has suspended, and whose body has returned `Err`.
    #[cold]
    pub(crate) fn record_err(&self) {
        self.activity().wait.store(Waiting::BodyEnded.on(1).0, Ordering::Relaxed);
        self.may_get_stuck();
    }

    pub(crate) fn doing(&self) -> Doing {
        let word = self.activity().wait.load(Ordering::Relaxed);
        let mut waits = SmallVec::from_elem(Noted(word & !(RUNNING | HAS_MORE_WAITS | CALL)), 1);
        if word & HAS_MORE_WAITS != 0 {
            self.with_extra(|extra| waits.extend_from_slice(&extra.more_waits));
        }
        let deadline = Noted(self.activity().deadline_and_holders.load(Ordering::Relaxed));
        let deadline = if deadline.subject() == 0 { NEVER } else { deadline.time() };
        Doing {
            is_running: word & RUNNING != 0,
            waits,
            call: (word >> CALL_SHIFT) as u16,
            deadline,
        }
    }

    /// Keeps what a task's frame needs until its next poll. A count that does not fit stays too high,
    /// which costs a cancellation one more poll.
    #[inline]
    pub(crate) fn save_frame(&self, holders: u32, data: Option<Box<dyn Any + Send>>) {
        let word = &self.activity().deadline_and_holders;
        let mut bits = word.load(Ordering::Relaxed) & !(HAS_FRAME_DATA | MOST_HOLDERS);
        if data.is_some() {
            bits |= HAS_FRAME_DATA;
            self.with_extra(|extra| extra.frame_data = data);
        }
        word.store(bits | MOST_HOLDERS.min(holders.into()), Ordering::Relaxed);
    }

    #[inline]
    pub(crate) fn restore_frame(&self) -> (u32, Option<Box<dyn Any + Send>>) {
        let word = self.activity().deadline_and_holders.load(Ordering::Relaxed);
        let data = (word & HAS_FRAME_DATA != 0).then(|| self.with_extra(|it| it.frame_data.take()));
        let holders = if word & MOST_HOLDERS == MOST_HOLDERS {
            u32::MAX / 2
        } else {
            (word & MOST_HOLDERS) as u32
        };
        (holders, data.flatten())
    }
}
