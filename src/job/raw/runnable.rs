//! The right to poll a task, which executors pass around.
//!
//! A `Runnable` counts no reference, because its task cannot finish without it. The exception is a
//! hop's first one, whose caller may retract it and end the task. That one counts a reference, and a
//! hop owns its environment. Either way, *a runnable's node and environment are alive*.

use std::mem::ManuallyDrop;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::task::Poll;

use super::dispatched;
use super::node::{Header, Node};
use crate::job::{CancelCause, Env, Kind, Limit, Ref, WakeReason, budget};
use crate::sys::sync::Ordering;
use crate::sys::trampoline::{Trampoline, trampoline};
use crate::sys::unwind;

/// A task that is ready to be polled. Dropping it tells the task that its runtime is gone.
pub(crate) struct Runnable(ManuallyDrop<Node>);

/// A task between its poll and what follows from it.
#[must_use]
pub(crate) struct Polled {
    task: ManuallyDrop<Node>,
    step: Step,
    /// Whether it was dispatched, and so has places in its dispatcher's limit.
    was_admitted: bool,
}

#[derive(PartialEq)]
enum Step {
    Suspended,
    Yielded,
    Ended,
    Retracted,
}

impl Runnable {
    /// # Safety
    /// A transition of the task's state must have given the caller its `Runnable`.
    #[inline]
    pub(super) unsafe fn new(task: NonNull<Header>) -> Self {
        // SAFETY: a runnable's node is alive.
        Self(unsafe { Node::view(task) })
    }

    /// A second view of the node, for a caller that is about to give up `self`.
    #[inline]
    fn view(&self) -> ManuallyDrop<Node> {
        // SAFETY: a runnable's node is alive, and callers stop using the view when they pass it on.
        unsafe { Node::view(self.0.pointer()) }
    }

    #[inline]
    pub(crate) fn node(&self) -> &Node {
        &self.0
    }

    #[inline]
    pub(crate) fn env(&self) -> &Env {
        // SAFETY: a runnable's environment is alive.
        unsafe { self.0.env() }
    }

    /// Equal for the children of one scope.
    #[inline]
    pub(crate) fn family(&self) -> Option<NonZeroUsize> {
        NonZeroUsize::new(self.0.header().parent.load(Ordering::Relaxed).addr())
    }

    /// Hands the task to its dispatcher.
    #[inline]
    pub(crate) fn dispatch(self, reason: WakeReason) {
        // A copy, because the task may finish and free its environment once another thread has it.
        let admitted = match limit(&self.0, self.env()).cloned() {
            Some(limit) => limit.admit(self),
            None => Some(self),
        };
        if let Some(this) = admitted {
            this.execute(reason);
        }
    }

    /// Hands a task that has its places to its executor.
    #[inline]
    pub(crate) fn execute(self, reason: WakeReason) {
        // A copy, as in `dispatch`.
        let executor = self.0.home().unwrap_or(&self.env().executor).borrow_copy();
        executor.execute(self, reason);
        executor.return_copy();
    }

    /// Polls the task once, for the executor that it was handed to. Gives it back if it is ready
    /// again, and that executor may simply queue it behind the others.
    #[inline]
    pub(crate) fn run(self) -> Option<Self> {
        self.poll().settle()
    }

    /// Runs one step of the task on the caller's thread, which must be one that it may use.
    pub(crate) fn run_undispatched(self) {
        let task = ManuallyDrop::new(self).view();
        let step = if task.word().claim() { step(&task, false) } else { Step::Retracted };
        if let Some(again) = (Polled { task, step, was_admitted: false }).settle() {
            again.dispatch(WakeReason::Yield);
        }
    }

    /// The part of [`run`](Self::run) that runs the task's own code.
    #[inline(always)]
    pub(crate) fn poll(self) -> Polled {
        self.poll_in_batch(false)
    }

    /// It `follows` if this thread has done nothing since its last poll but settle that and take this task.
    #[inline(always)]
    pub(crate) fn poll_in_batch(self, follows: bool) -> Polled {
        budget::refill();
        let task = ManuallyDrop::new(self).view();
        let step = match task.word().claim() {
            false => Step::Retracted,
            true => match dispatched::around(Some(&task), || step(&task, follows)) {
                (Step::Suspended, true) => Step::Yielded,
                (step, _) => step,
            },
        };
        Polled { task, step, was_admitted: true }
    }

    /// Ends the task without letting it wait for anything.
    fn abandon(self) {
        self.0.lose_runtime();
        let again = self.run();
        debug_assert!(again.is_none(), "an abandoned task ends in one step");
    }
}

/// Only for a caller that has taken the task's `Runnable`, or retracted it.
#[inline]
fn step(task: &Node, follows: bool) -> Step {
    task.word().begin_poll();
    // SAFETY: one poller; the caller has the right to poll, which exists only until the body ends.
    match task.with_waker(|waker| unsafe { task.poll_body(waker, follows) }) {
        Poll::Ready(()) => Step::Ended,
        Poll::Pending => Step::Suspended,
    }
}

/// The limit that `task` is dispatched through.
#[inline]
fn limit<'a>(task: &Node, env: &'a Env) -> Option<&'a Ref<Limit>> {
    env.dispatcher.limit.as_ref().filter(|_| task.kind() != Kind::Local)
}

impl Polled {
    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        self.step == Step::Ended
    }

    /// Suspends or finishes the task. See [`Runnable::run`] for the result.
    #[inline]
    pub(crate) fn settle(self) -> Option<Runnable> {
        let Self { task, step, was_admitted } = self;
        // SAFETY: we still have its runnable, whose environment is alive.
        let limit = limit(&task, unsafe { task.env() }).filter(|_| was_admitted);
        if let Step::Suspended | Step::Yielded = step {
            // A copy, as in `dispatch`.
            let limit = limit.cloned();
            let is_ready = step == Step::Yielded || !task.word().suspend();
            let again = is_ready.then(|| Runnable(task));
            let Some(limit) = limit else { return again };
            // Its places go last, or the task that gets them could overtake it.
            again.into_iter().for_each(|again| limit.line_up(again));
            limit.release();
            return None;
        }
        // Its end runs callbacks, which may wait for a place.
        limit.into_iter().for_each(|limit| limit.release());
        match step {
            // SAFETY: we are its poller, and only the poll that ended its body leads here.
            Step::Ended => unsafe { task.end_body() },
            _ => drop(ManuallyDrop::into_inner(task)),
        }
        None
    }
}

impl Drop for Runnable {
    fn drop(&mut self) {
        let this = Self(self.view());
        // Only its own thread may drop a local task's future.
        if this.0.home().is_some_and(|home| !home.is_here()) {
            return this.execute(WakeReason::Wake);
        }
        one_at_a_time(this, Self::abandon);
    }
}

/// Calls `end` on `runnable`, after the outer call if this is a nested one. Ending one task can
/// end another, and a long chain of them must not use the stack.
fn one_at_a_time(runnable: Runnable, end: fn(Runnable)) {
    trampoline!(static ENDING: (Runnable, fn(Runnable)));
    Trampoline::bounce(&ENDING, (runnable, end), |(runnable, end)| end(runnable));
}

/// The duty to get a node polled, which a wake, a start or a cancellation can hand to its caller.
pub(in crate::job) enum Scheduled {
    Task(Runnable),
    ByOwner(Node),
}

impl Scheduled {
    /// # Safety
    /// If an executor runs `node`, a transition must have given the caller its `Runnable`.
    #[inline]
    pub(super) unsafe fn new(node: &Node) -> Self {
        if node.kind().is_dispatched() {
            // SAFETY: the caller's promise.
            Self::Task(unsafe { Runnable::new(node.pointer()) })
        } else {
            Self::ByOwner(node.clone())
        }
    }

    #[inline]
    pub(in crate::job) fn dispatch(self, reason: WakeReason) {
        match self {
            Self::Task(runnable) => {
                runnable.0.note_ready();
                runnable.dispatch(reason);
            }
            Self::ByOwner(child) if child.kind() == Kind::Borrowed => {
                child.note_ready();
                drop(child.parent().and_then(|scope| scope.post(child)));
            }
            Self::ByOwner(group) => group.take_owner_waker().into_iter().for_each(unwind::wake),
        }
    }

    /// Ends a cancelled task that never started here and now, unless it is bound to another thread.
    pub(in crate::job) fn run_if_possible(self) {
        match self {
            Self::Task(runnable) if runnable.0.home().is_none_or(|home| home.is_here()) => {
                one_at_a_time(runnable, Runnable::run_undispatched);
            }
            scheduled => scheduled.dispatch(WakeReason::Wake),
        }
    }
}

impl Node {
    /// Makes this task's next poll drop its future, whatever holds it, and reports the lost work.
    fn lose_runtime(&self) {
        if !self.is_cancelled() {
            self.report_unfinished("dropped");
        }
        self.word().abandon();
        self.cancel(CancelCause::Shutdown);
    }

    /// Ends a cancelled hop that is still in its executor's queue, without that executor.
    pub(crate) fn retract(&self) {
        if self.kind() == Kind::Hop && self.word().retract() {
            assert!(step(self, false) == Step::Ended, "nothing holds a future that never started");
            // SAFETY: the transition made us its poller, and that poll ended its body.
            unsafe { self.end_body() };
        }
    }
}
