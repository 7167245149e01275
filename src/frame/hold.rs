//! Counting holders. A holder remembers the id of the frame that counts it, and nothing points at either.

use std::cell::Cell;
use std::task::Waker;

use super::active::{self, Active, Link};
use super::{FrameState, Phase, Role, waits};
use crate::job::JobId;

/// A place in a frame's count. If it is not released inside that frame, the count stays too high, which
/// costs a cancellation one more poll.
#[derive(Default)]
pub(crate) struct Hold {
    /// Zero if no frame counts it.
    counted_by: Cell<u32>,
}

impl Hold {
    /// Says that the running code is not ready to be dropped. Call it in each poll that suspends.
    #[inline]
    pub(crate) fn keep(&self) {
        active::innermost(|frame| frame.map(|frame| self.keep_in(frame)));
    }

    #[inline]
    fn keep_in(&self, frame: &Active<'_>) {
        let id = frame.frame.id();
        if self.counted_by.get() != id {
            self.release();
            self.counted_by.set(id);
            frame.frame.holders.set(frame.frame.holders.get().saturating_add(1));
        }
        frame.has_answer.set(true);
    }

    /// Like `keep`, only if it is counted already.
    #[inline]
    pub(super) fn answer(&self) {
        if self.counted_by.get() != 0 {
            self.keep();
        }
    }

    #[inline]
    pub(crate) fn release(&self) {
        if self.counted_by.get() != 0 {
            active::innermost(|innermost| self.release_around(innermost));
        }
    }

    fn release_around(&self, innermost: Option<&Active<'_>>) {
        let id = self.counted_by.take();
        let mut around = std::iter::successors(innermost, |active| active.poller);
        if let Some(active) = around.find(|active| active.frame.id.get() == id) {
            active.frame.holders.set(active.frame.holders.get().saturating_sub(1));
            if active.has_answer.get() && active.frame.is_cancelled() {
                active.doubts_answer.set(true);
            }
        }
    }
}

impl FrameState {
    /// Ids repeat, but two that are on one stack together practically never do.
    #[inline]
    pub(super) fn id(&self) -> u32 {
        if self.id.get() == 0 {
            self.id.set(JobId::next().short());
        }
        self.id.get()
    }

    #[inline(always)]
    pub(super) fn has_holders(&self) -> bool {
        self.holders.get() > 0 || (self.extras.rare.get().is_some() && self.has_members())
    }

    /// Whether it is a holder.
    #[inline(always)]
    pub(super) fn is_held(&self) -> bool {
        let awaits_orphans = || self.group().is_some_and(|group| group.node().awaits_children());
        self.role.always_holds()
            || self.phase.get() == Phase::Draining
            || self.has_holders()
            || (self.has_adopted.get() && awaits_orphans())
    }

    /// Stops being a holder, and stops showing in the dumps of this poll.
    pub(super) fn let_go(&self) {
        self.hold.release();
        self.extras.relay.get().inspect(|relay| relay.let_go());
        self.accept_passed_verdicts();
        waits::withdraw(self);
    }
}

impl Active<'_> {
    /// Ends the pending poll of a `frame` that is still simple. The caller has it, and its `poller`, at hand.
    #[inline(always)]
    pub(super) fn suspend(&self, frame: &FrameState, poller: Option<&Self>, waker: &Waker) {
        match poller {
            _ if frame.role.suspends_with_care() => self.suspend_with_care(waker, waker),
            Some(poller) => {
                self.add_waits();
                self.pass_waits_to(poller);
                if frame.holders.get() > 0 {
                    frame.hold.keep_in(poller)
                } else {
                    frame.hold.release()
                }
            }
            None if self.has_only_dull_waits() => {
                self.forget_waits();
                frame.hold.release();
            }
            None => self.suspend_with_care(waker, waker),
        }
    }

    /// Ends a poll that is pending. `inner` is what its body was polled with, and `outer` what it was.
    #[inline(never)]
    pub(super) fn suspend_with_care(&self, inner: &Waker, outer: &Waker) {
        let frame = self.frame;
        if frame.role.always_holds() && frame.role != Role::Scope {
            // It may be dropped where its runtime cannot be looked up.
            self.runtime_env();
            if frame.role.is_shield() {
                self.close_passed_verdicts();
            }
        }
        self.record_waits();
        if let Some(group) = frame.group() {
            group.suspend(inner);
        }
        if frame.extras.rare.get().is_some() {
            frame.prove_members();
        }
        match self.poller.filter(|_| frame.role != Role::Apart && frame.is_held()) {
            Some(poller) if self.link == Link::Direct => {
                frame.extras.relay.get().inspect(|relay| relay.let_go());
                frame.hold.keep_in(poller);
            }
            Some(poller) => {
                frame.hold.release();
                self.join_members(poller, outer);
            }
            None => {
                frame.hold.release();
                frame.extras.relay.get().inspect(|relay| relay.let_go());
            }
        }
    }
}
