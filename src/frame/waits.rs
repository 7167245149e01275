//! Gathering what a coroutine waits for, for dumps.
//!
//! Code that suspends notes its wait in its frame, where the last one counts. A frame that suspends adds
//! that to a list on its thread. The nearest frame with a node moves its part of the list to that node.

use std::cell::Cell;
use std::ptr;

use super::active::{self, Active};
use super::{FrameState, Phase, Role};
use crate::job::{Name, Node, Noted, Waiting};
use crate::sys::sync::const_thread_local;
use crate::timer::NEVER;

const CAPACITY: usize = 64;
const MOST_FOR_A_NODE: usize = 8;

struct List {
    len: Cell<u8>,
    /// Each with the address of the frame that added it.
    entries: [Cell<(usize, Noted)>; CAPACITY],
}

const_thread_local! {
    static LIST: List =
        List { len: Cell::new(0), entries: [const { Cell::new((0, Noted::NOTHING)) }; CAPACITY] };
}

#[inline(always)]
pub(super) fn len() -> u8 {
    LIST.with(|list| list.len.get())
}

#[inline(always)]
pub(super) fn truncate(len: u8) {
    LIST.with(|list| list.len.set(len));
}

#[inline(always)]
pub(super) fn push(frame: &FrameState, wait: Noted) {
    if usize::from(len()) < CAPACITY {
        set(len(), (ptr::from_ref(frame).addr(), wait));
        truncate(len() + 1);
    } else {
        // What is left out must not pass for a deadlock.
        set(len() - 1, (0, Waiting::Foreign.into()));
    }
}

#[inline(always)]
fn get(place: u8) -> (usize, Noted) {
    LIST.with(|list| list.entries[usize::from(place) % CAPACITY].get())
}

#[inline(always)]
fn set(place: u8, entry: (usize, Noted)) {
    LIST.with(|list| list.entries[usize::from(place) % CAPACITY].set(entry));
}

/// For a part of the current frame that was not polled this time.
#[inline]
pub(super) fn repeat(wait: Noted) {
    active::innermost(|active| {
        active.inspect(|active| {
            active.has_waiting_frame.set(true);
            push(active.frame, wait);
        });
    });
}

/// For a frame that is dropped, perhaps in the very poll in which it suspended.
#[inline]
pub(super) fn withdraw(frame: &FrameState) {
    let own = (0..len()).filter(|&place| get(place).0 == ptr::from_ref(frame).addr());
    own.for_each(|place| set(place, (0, Noted::NOTHING)));
}

impl Active<'_> {
    #[inline(always)]
    pub(super) fn forget_waits(&self) {
        truncate(self.first_wait);
    }

    #[inline(always)]
    fn waits(&self) -> impl Iterator<Item = Noted> {
        (self.first_wait..len()).map(|place| get(place).1)
    }

    /// For a frame that suspends: adds what it waits for itself, apart from the frames inside it.
    #[inline(always)]
    pub(super) fn add_waits(&self) {
        let (frame, noted) = (self.frame, self.wait.get());
        if noted != Noted::NOTHING || !self.has_waiting_frame.get() {
            push(frame, noted.or_foreign());
        }
        if frame.deadline != NEVER {
            push(frame, Waiting::Deadline.until(frame.deadline));
        }
    }

    #[inline(always)]
    pub(super) fn pass_waits_to(&self, poller: &Active<'_>) {
        poller.has_waiting_frame.set(true);
        if self.call.get() != 0 && self.node().is_none() {
            poller.call.set(self.call.get());
        }
        // Only a part with a waker of its own can be skipped.
        if self.waker.get() != poller.waker.get() {
            let only = (len() == self.first_wait + 1).then(|| get(self.first_wait).1);
            self.frame.last_wait.set(only.unwrap_or(Waiting::Foreign.into()));
        }
    }

    /// For the frame of `task`, which suspends.
    #[inline(always)]
    pub(super) fn record_waits_of(&self, task: &Node) {
        if len() != self.first_wait {
            return self.record_waits_with_blocks();
        }
        task.record_waits(self.wait.get().or_foreign(), &[], self.call.get(), Noted::NOTHING);
    }

    #[inline(never)]
    fn record_waits_with_blocks(&self) {
        self.add_waits();
        self.move_waits_to_node();
    }

    /// For a block's frame that suspends, and that may have a node or need one.
    #[inline]
    pub(super) fn record_waits(&self) {
        self.add_waits();
        if self.frame.role == Role::Cleanup {
            // It goes before the cleanup's own waits.
            push(self.frame, Waiting::Cleanup.into());
            (self.first_wait + 1..len()).rev().for_each(|place| set(place, get(place - 1)));
            set(self.first_wait, (ptr::from_ref(self.frame).addr(), Waiting::Cleanup.into()));
        }
        if self.node().is_some() || self.deserves_node() {
            self.move_waits_to_node();
            push(self.frame, Waiting::Sibling.into());
        }
        match self.poller {
            Some(poller) => self.pass_waits_to(poller),
            None => self.forget_waits(),
        }
    }

    /// A timeout around a socket, in a task of tokio's, is not worth a place in dumps.
    #[inline(always)]
    pub(super) fn has_only_dull_waits(&self) -> bool {
        use Waiting::{Cleanup, Deadline, Foreign, NeverPolled, Sibling};
        let is_dull = |wait: Noted| {
            matches!(wait.kind(), NeverPolled | Foreign | Deadline | Sibling | Cleanup)
        };
        self.call.get() == 0 && is_dull(self.wait.get()) && self.waits().all(is_dull)
    }

    /// Whether dumps or the watchdog would miss something worth knowing.
    #[inline]
    fn deserves_node(&self) -> bool {
        let is_named = || {
            let additions = self.frame.extras.additions.take();
            let is_named = additions.get::<Name>().is_some();
            self.frame.extras.additions.set(additions);
            is_named || self.own_env().is_some_and(|env| env.is_named)
        };
        self.frame.cancellation.get().is_some_and(|cancellation| cancellation.is_own)
            || (self.poller.is_none() && !self.has_only_dull_waits())
            || (self.frame.role == Role::Context
                && is_named()
                && self.and_owners().all(|active| active.node().is_none()))
    }

    fn move_waits_to_node(&self) {
        let node = self.open_node();
        let (mut kept, mut count) = ([Noted::NOTHING; MOST_FOR_A_NODE], 0);
        let (mut deadline, mut otherwise) = (Noted::NOTHING, Waiting::Foreign);
        for wait in self.waits() {
            if wait.is(Waiting::Deadline) {
                if deadline == Noted::NOTHING || wait.subject() < deadline.subject() {
                    deadline = wait;
                }
            } else if wait.is(Waiting::Sibling) {
                otherwise = Waiting::Sibling;
            } else if wait != Noted::NOTHING && kept.iter().take(count).all(|&it| it != wait) {
                let is_full = count == MOST_FOR_A_NODE;
                kept[count.min(MOST_FOR_A_NODE - 1)] =
                    if is_full { Waiting::Foreign.into() } else { wait };
                count += usize::from(!is_full);
            }
        }
        self.forget_waits();
        let (first, more) = match &kept[..count] {
            _ if self.frame.phase.get() == Phase::Draining => (Waiting::BodyEnded.into(), &[][..]),
            [first, more @ ..] => (*first, more),
            [] => (otherwise.into(), &[][..]),
        };
        node.record_waits(first, more, self.call.get(), deadline);
    }
}
