//! The rules for cancellation and for panics. Every block, flow and coroutine goes through these.

use std::task::{Context, Poll, Waker, ready};

use super::active::{self, Active, Link};
use super::poll::AnyBody;
use super::{FrameState, Phase, Role, Verdict};
use crate::job::budget::Turn;
use crate::job::timing::Stopwatch;
use crate::job::{CancelCause, Cancelled, ErrorValue, JobId, Node, Origin, Undelivered};
use crate::sys::WakerId;
use crate::sys::unwind::{self, Payload};

/// How far a poll has got with the body.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Progress {
    Unpolled,
    Pending,
    MustDiscard,
    Discarded,
}

impl Active<'_> {
    /// Polls the body of a frame that is not cancelled, and discards it if it is ready.
    #[inline(always)]
    pub(super) fn poll_once(&self, cx: &mut Context<'_>, body: &mut impl AnyBody) -> Progress {
        let mut progress = Progress::MustDiscard;
        let caught = self.enter(
            #[inline(always)]
            || {
                unwind::catch(
                    #[inline(always)]
                    || {
                        if body.poll(self, cx).is_pending() {
                            return progress = Progress::Pending;
                        }
                        progress = Progress::Discarded;
                        self.begin_drop();
                        body.discard();
                    },
                )
            },
        );
        if let Err(panic) = caught {
            self.fail_with_panic(panic);
        }
        progress
    }

    /// The rest of a block's poll: of its body, and then of what that has left behind. The body is polled
    /// with `cx`, and the frame was with `outer`.
    #[inline(never)]
    pub(super) fn go_on(
        &self,
        progress: Progress,
        cx: &Context<'_>,
        outer: &Waker,
        body: &mut dyn AnyBody,
    ) -> Poll<()> {
        let cx = &mut Context::from_waker(cx.waker());
        let polled = self.enter(|| {
            ready!(self.finish_body(progress, cx, body));
            let Some(group) = self.frame.group() else { return Poll::Ready(()) };
            if self.frame.phase.replace(Phase::Draining) == Phase::Running {
                group.node().record_end_of_body();
            }
            self.must_stop();
            body.poll_remainder(cx);
            self.poll_children(group, cx)
        });
        match polled {
            Poll::Ready(()) => self.end(),
            Poll::Pending => {
                let is_main = self.frame.role == Role::Main;
                self.suspend_with_care(if is_main { outer } else { cx.waker() }, outer);
                if self.frame.role == Role::Scope && body.has_err_as_output() {
                    self.open_node().record_err();
                }
            }
        }
        if self.has_verdicts() {
            // Cleanup or children stand between that error and whoever will fail by it.
            let waits = polled.is_pending() || self.frame.role == Role::Guarded;
            if waits && body.has_returned_err() {
                self.fail_verdicts();
            }
            // A scope that is cancelled has its children to wait for, and then more to say.
            let is_draining =
                self.frame.phase.get() == Phase::Draining && self.frame.is_cancelled();
            if let Some(scope) = self.node().filter(|_| is_draining) {
                self.pass_verdicts_to(scope);
            }
            if self.owner.is_none() {
                self.close_verdicts();
            }
        }
        polled
    }

    /// Gives the body its node's waker, the only kind that the watchdog can count. No watchdog looks at a test.
    #[inline(never)]
    pub(super) fn go_on_as_main(
        &self,
        progress: Progress,
        outer: &Waker,
        body: &mut dyn AnyBody,
    ) -> Poll<()> {
        self.open_node().with_waker(|own| {
            let inner = if self.env().runtime.stand_in.is_some() { outer } else { own };
            self.waker.set(WakerId::of(inner));
            self.go_on(progress, &Context::from_waker(inner), outer, body)
        })
    }

    /// Polls `body` unless cancellation comes first. When this is ready, it has been discarded.
    pub(super) fn finish_body(
        &self,
        mut progress: Progress,
        cx: &mut Context<'_>,
        body: &mut dyn AnyBody,
    ) -> Poll<()> {
        let mut poll =
            |cx: &mut Context<'_>| self.catch(|| body.poll(self, cx)).unwrap_or(Poll::Ready(()));
        if progress == Progress::Unpolled {
            let may_run = self.task.is_some_and(|task| task.must_start()) || !self.must_stop();
            let is_ready = may_run && poll(cx).is_ready();
            progress = if is_ready { Progress::MustDiscard } else { Progress::Pending };
        }
        if progress == Progress::Pending {
            if !self.must_stop() {
                return Poll::Pending;
            }
            if self.frame.has_holders() {
                ready!(self.unwind(cx, &mut poll));
            }
        }
        if progress != Progress::Discarded {
            self.discard(&mut || body.discard());
        }
        Poll::Ready(())
    }

    fn discard(&self, drop_body: &mut dyn FnMut()) {
        self.begin_drop();
        let mut has_begun = false;
        self.catch(|| (has_begun = true, drop_body()).1);
        // A thread-bound value may have panicked first.
        if !has_begun && let Err(panic) = unwind::catch(drop_body) {
            self.fail_with_panic(panic);
        }
    }

    /// A destructor that blocks on a future must not take that for a part of this poll.
    #[inline(always)]
    fn begin_drop(&self) {
        self.waker.set(WakerId::NONE);
        self.reaches_sets.set(false);
    }

    #[inline]
    pub(super) fn is_dropping(&self) -> bool {
        self.waker.get() == WakerId::NONE
    }

    /// Polls a cancelled body for the sake of its holders.
    ///
    /// One that nobody polls any more would keep the frame for ever. So if a poll brings no answer, and
    /// there is no reason to expect one from the next, the body is dropped. Its holders then leave their
    /// work to this frame, as in any foreign drop.
    #[cold]
    fn unwind(
        &self,
        cx: &Context<'_>,
        poll: &mut dyn FnMut(&mut Context<'_>) -> Poll<()>,
    ) -> Poll<()> {
        if self.task.is_some_and(|task| task.node().state().is_abandoned()) {
            return Poll::Ready(());
        }
        let watcher = self.frame.call_members(cx.waker());
        let waker = watcher.as_ref().unwrap_or(cx.waker());
        self.waker.set(WakerId::of(waker));
        self.reaches_sets.set(watcher.is_some());
        self.has_answer.set(false);
        self.forget_waits();

        let turn = Turn::begin();
        if poll(&mut Context::from_waker(waker)).is_ready() || !self.frame.has_holders() {
            return Poll::Ready(());
        }
        if self.doubts_answer.take() {
            unwind::contain(|| cx.waker().wake_by_ref());
            return Poll::Pending;
        }
        // With a budget spent, a select polls none of its branches.
        let may_have_missed_one = turn.is_over();
        let waits =
            self.frame.awaits_members(self.has_answer.get(), may_have_missed_one, cx.waker());
        if waits { Poll::Pending } else { Poll::Ready(()) }
    }

    /// Whether the frame is cancelled, now that it has accepted any cancellation that it should.
    #[inline(always)]
    fn must_stop(&self) -> bool {
        self.is_cancelled() && (self.frame.is_cancelled() || self.accept_cancellation())
    }

    fn accept_cancellation(&self) -> bool {
        let (frame, marked) = (self.frame, self.node().filter(|node| node.is_cancelled()));
        let is_own = marked
            .is_some_and(|node| self.task.is_some() || node.state().is_origin_of_cancellation());
        let is_owned = frame.role.is_part() && self.owner.is_some_and(Active::stops_its_parts);
        if !(is_own || is_owned || frame.is_held()) {
            return false;
        }
        let origin = self.owner.filter(|_| !is_own).and_then(Active::origin_of_cancellation);
        let cause = match (marked, origin) {
            (Some(node), _) => node.state().cause(),
            (None, Some(origin)) => origin.cause(),
            (None, None) => return false,
        };
        let site = origin.map_or(frame.site, |origin| origin.frame.site);
        frame.set_cancellation(cause, is_own, site);
        self.inherit();
        if let Some((node, origin)) = self.node().zip(origin).filter(|_| marked.is_none()) {
            node.cancel_from_above(origin.why_cancelled());
        }
        true
    }

    /// A borrowed branch holds the caller and not the group, so the group stops with its caller.
    pub(super) fn stops_its_parts(&self) -> bool {
        let caller_has_stopped = || self.owner.is_some_and(|caller| caller.frame.is_cancelled());
        self.frame.is_cancelled()
            || (self.frame.role == Role::LendingGroup
                && self.is_cancelled()
                && caller_has_stopped())
    }

    /// The frame at which the cancellation of this one began, as far as this thread can see.
    pub(super) fn origin_of_cancellation(&self) -> Option<&Self> {
        let mut origin = None;
        for active in self.up_to_shield().take_while(|active| active.is_cancelled()) {
            let (own, node) = (active.frame.cancellation.get(), active.node().map(|it| it.state()));
            if own.is_some() || node.is_some_and(|node| node.is_cancelled()) {
                origin = Some(active);
            }
            let began_here = node.is_some_and(|node| node.is_origin_of_cancellation());
            if own.map_or(began_here, |own| own.is_own) {
                break;
            }
        }
        origin
    }

    /// For a frame that is cancelled, or whose node is.
    pub(super) fn cause(&self) -> CancelCause {
        let of_node = || self.node().map_or(CancelCause::OwnerDropped, |node| node.state().cause());
        self.frame.cancellation.get().map_or_else(of_node, |own| own.cause)
    }

    /// Like `cause`, with the reason that was given.
    pub(super) fn why_cancelled(&self) -> Cancelled {
        let marked = self.node().filter(|node| node.is_cancelled());
        marked.map_or_else(|| self.cause().into(), |node| node.cancellation())
    }

    /// Runs user code with the frame's thread-bound values installed, unless it only shares its owner's.
    /// A panic fails the frame.
    #[inline]
    fn catch<T>(&self, mut run: impl FnMut() -> T) -> Option<T> {
        let mut output = None;
        let caught = unwind::catch(|| match self.own_env() {
            Some(env) if env.binds => env.context.install_around(&mut || output = Some(run())),
            _ => output = Some(run()),
        });
        caught.map_err(|panic| self.fail_with_panic(panic)).ok().and(output)
    }

    #[cold]
    pub(super) fn origin(&self) -> Origin<'_> {
        let env = Some(self.env());
        let nearest = self.and_owners().find_map(Active::node);
        let is_own = |node: &&_| self.node() == Some(node);
        nearest.filter(is_own).map_or_else(
            || Origin { id: JobId::next(), site: self.frame.site, parent: nearest.cloned(), env },
            |node| node.origin(env),
        )
    }

    #[cold]
    pub(super) fn fail_with_error(&self, error: Box<dyn ErrorValue>) {
        self.fail_by_itself(Undelivered::error(error, self.origin()));
    }

    #[cold]
    fn fail_with_panic(&self, panic: Payload) {
        self.fail_by_itself(Undelivered::panic(panic, self.origin()));
    }

    fn fail_by_itself(&self, failure: Undelivered) {
        self.fail_verdicts();
        let is_cause = self.frame.extras.rare.get().is_some_and(|rare| rare.borrow().is_cause);
        self.fail(failure.with_is_cause(is_cause));
    }

    /// Says that a failure on its way out through this frame and its owners is a cause.
    #[cold]
    pub(super) fn note_cause(&self) {
        self.and_owners().for_each(|active| active.frame.with_rare(|rare| rare.is_cause = true));
    }

    /// Keeps the frame's first failure for its owner, reports any other, and cancels the frame.
    #[cold]
    pub(super) fn fail(&self, failure: Undelivered) {
        match self.frame.group() {
            Some(group) if !self.frame.has_failure() => group.node().fail_group(failure),
            _ => drop(self.frame.with_rare(|rare| failure.keep_first(&mut rare.failure))),
        }
        if !self.must_stop() {
            self.cancel(CancelCause::Failure);
        }
    }

    /// Where no task is around, dumps list this one as the coroutine.
    pub(super) fn outermost_node(&self) -> Option<&Node> {
        self.and_owners().filter_map(Active::node).last()
    }

    /// Counts a poll that no task is around.
    #[cold]
    pub(super) fn stop(&self, stopwatch: Stopwatch, has_ended: bool) {
        match self
            .outermost_node()
            .filter(|_| self.and_owners().all(|active| active.task.is_none()))
        {
            Some(node) => stopwatch.stop(node, has_ended && self.node() == Some(node)),
            None => stopwatch.discard(),
        }
    }

    /// For a frame that has just ended.
    #[inline(always)]
    pub(super) fn end(&self) {
        self.frame.phase.set(Phase::Ended);
        self.frame.is_simple.set(false);
        self.forget_waits();
        self.frame.hold.release();
    }
}

impl FrameState {
    pub(super) fn has_failure(&self) -> bool {
        self.extras.rare.get().is_some_and(|rare| rare.borrow().failure.is_some())
    }

    #[inline]
    pub(super) fn take_failure(&self) -> Option<Undelivered> {
        self.extras.rare.get()?.borrow_mut().failure.take()
    }

    /// For a frame that has just ended: gives up its node and its members, and gives its failure.
    pub(super) fn close(&mut self, poller: Option<&Active<'_>>) -> Option<Undelivered> {
        self.extras.relay.get().inspect(|relay| relay.let_go());
        self.leave_members_to(poller);
        self.accept_passed_verdicts();
        let own = self.take_failure();
        drop(self.extras.rare.get().map(|rare| std::mem::take(&mut rare.borrow_mut().unread)));
        let Some(group) = self.take_node() else { return own };
        Verdict::take_over(group.node());
        // A mark that came after the last look, which a scope must not miss.
        if group.node().is_cancelled() && self.role == Role::Scope && !self.is_cancelled() {
            self.set_cancellation(group.node().state().cause(), false, self.site);
        }
        own.or(group.take_failure())
    }

    /// A failure in it is reported when the frame is dropped.
    pub(super) fn abandon(&self, drop_body: &mut dyn FnMut()) {
        active::innermost(|dropper| {
            if !self.is_under_way() {
                self.phase.set(Phase::Running);
            }
            let active = Active::new(self, (dropper, dropper), Link::Direct, WakerId::NONE);
            active.enter(|| {
                if !active.must_stop() {
                    active.cancel(CancelCause::OwnerDropped);
                }
                active.discard(drop_body);
            });
            if active.owner.is_none() {
                active.close_verdicts();
            }
        });
    }
}
