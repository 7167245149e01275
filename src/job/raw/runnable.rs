//! The right to poll a task, which executors pass around.
//!
//! - R1: a `Runnable` counts no reference: its task cannot finish without it (S1, N2).
//! - R2: the exception is the first one of a `RETRACTABLE` task, which does count one, and whose
//!   task owns its environment. Whoever clears that flag has the real right to poll.

use std::mem::ManuallyDrop;
use std::num::NonZeroUsize;
use std::ptr::NonNull;
use std::task::Poll;

use super::current;
use super::node::{Header, Node, Site};
use crate::context::{Limit, Occasion, Ref};
use crate::job::{CancelCause, Env, Flags, JobId, Undelivered, budget};
use crate::platform::sync::Ordering;
use crate::platform::trampoline::{Trampoline, trampoline};

/// A task that is ready to be polled. Dropping it tells the task that its runtime is gone.
pub(crate) struct Runnable(NonNull<Header>);

// SAFETY: the future is `Send`, or T3 brings the `Runnable` back to its thread.
unsafe impl Send for Runnable {}

/// A task between its poll and what follows from it.
#[must_use]
pub(crate) struct Polled {
    step: Step,
    /// Whether it was dispatched, and so has places in its dispatcher's limit.
    admitted: bool,
    /// What [`current::dispatched`] says.
    deferred: Flags,
}

enum Step {
    /// Not a `Runnable`, whose drop would poll the task before a spent spare is cleared (S6).
    Suspended(NonNull<Header>),
    Ended(NonNull<Header>),
    /// With the reference that R2 speaks of.
    Retracted(Node),
}

impl Runnable {
    /// # Safety
    /// S1 must give the caller the task's `Runnable`.
    #[inline]
    pub(super) unsafe fn new(task: NonNull<Header>) -> Self {
        Self(task)
    }

    #[inline]
    pub(super) fn pointer(&self) -> NonNull<Header> {
        self.0
    }

    #[inline]
    fn node(&self) -> ManuallyDrop<Node> {
        // SAFETY: R1 or R2; callers stop using the view when they give up `self`.
        unsafe { Node::borrowed(self.0) }
    }

    #[inline]
    pub(crate) fn env(&self) -> &Env {
        // SAFETY: N5, by R1 or R2.
        unsafe { &*self.0.as_ref().env.get() }
    }

    #[inline]
    pub(crate) fn id(&self) -> JobId {
        self.node().id()
    }

    #[inline]
    pub(crate) fn site(&self) -> Site {
        self.node().site()
    }

    /// Equal for the children of one scope.
    #[inline]
    pub(crate) fn family(&self) -> Option<NonZeroUsize> {
        NonZeroUsize::new(self.node().header().parent.load(Ordering::Relaxed).addr())
    }

    pub(crate) fn job(&self) -> Node {
        Node::clone(&self.node())
    }

    /// Hands the task to its dispatcher.
    #[inline]
    pub(crate) fn dispatch(self, occasion: Occasion) {
        let node = self.node();
        // SAFETY: N5, by R1 or R2. It is a copy, because the task may finish and free its
        // environment as soon as another thread can reach it.
        let admitted = match unsafe { node.limit() }.cloned() {
            Some(limit) => limit.admit(self),
            None => Some(self),
        };
        if let Some(this) = admitted {
            this.execute(occasion);
        }
    }

    /// Hands a task that has its places to its executor.
    #[inline]
    pub(crate) fn execute(self, occasion: Occasion) {
        // A copy, as in `dispatch`.
        let home = self.node().flags().contains(Flags::LOCAL).then(|| self.node().home());
        let executor = home.flatten().unwrap_or_else(|| self.env().executor.borrow_copy());
        executor.execute(self, occasion);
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
        let step = self.claim().map_or_else(Step::Retracted, Self::step);
        if let Some(again) = (Polled { step, admitted: false, deferred: Flags::empty() }).settle() {
            again.dispatch(Occasion::Yield);
        }
    }

    /// The part of [`run`](Self::run) that runs the task's own code.
    #[inline]
    pub(crate) fn poll(self) -> Polled {
        budget::refill();
        let (step, deferred) = match self.claim() {
            Ok(this) => current::dispatched(this.0, || this.step()),
            Err(retracted) => (Step::Retracted(retracted), Flags::empty()),
        };
        Polled { step, admitted: true, deferred }
    }

    #[inline]
    fn step(self) -> Step {
        let (node, task) = (self.node(), ManuallyDrop::new(self).0);
        node.take(Flags::NOTIFIED);
        // SAFETY: R1; the waker is never dropped, so it too counts no reference.
        let waker = ManuallyDrop::new(unsafe { Node::from_raw(task) }.into_waker());
        // SAFETY: we have the `Runnable`.
        match unsafe { (node.task_vtable().poll)(&node, &waker) } {
            Poll::Ready(()) => Step::Ended(task),
            Poll::Pending => Step::Suspended(task),
        }
    }

    /// R2: settles whether this is still the right to poll.
    #[inline]
    fn claim(self) -> Result<Self, Node> {
        let node = self.node();
        if !node.flags().contains(Flags::COUNTS_RUNNABLE) || node.state().claim() {
            return Ok(self);
        }
        std::mem::forget(self);
        Err(ManuallyDrop::into_inner(node))
    }

    /// Ends the task without letting it wait for anything.
    fn abandon(self) {
        self.job().lose_runtime();
        let again = self.run();
        debug_assert!(again.is_none(), "an abandoned task ends in one step");
    }
}

impl Polled {
    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        matches!(self.step, Step::Ended(_))
    }

    /// Suspends or finishes the task. See [`Runnable::run`] for the result.
    #[inline]
    pub(crate) fn settle(self) -> Option<Runnable> {
        let task = match &self.step {
            Step::Suspended(task) | Step::Ended(task) => *task,
            Step::Retracted(node) => node.pointer(),
        };
        // SAFETY: R1 until it is suspended or ended below, or R2.
        let node = unsafe { Node::borrowed(task) };
        // SAFETY: N5, likewise.
        let limited =
            unsafe { node.limit() }.filter(|_| self.admitted).map(|l| l.release()).is_some();
        let spent = self.deferred & Flags::SPARE;
        match self.step {
            Step::Suspended(_) => {
                let again = (self.deferred.contains(Flags::NOTIFIED)
                    || !node.state().suspend(spent))
                .then(|| Runnable(task))?;
                node.take(spent);
                if !limited {
                    return Some(again);
                }
                again.dispatch(Occasion::Yield);
            }
            Step::Ended(_) => {
                node.take(spent);
                // SAFETY: only the task's `Runnable` leads here, once.
                unsafe { node.end_body() };
            }
            Step::Retracted(_) => {}
        }
        None
    }
}

impl Drop for Runnable {
    fn drop(&mut self) {
        let this = Self(self.0);
        // T3: only its own thread may drop a local task's future.
        if this.node().home().is_some_and(|home| !home.is_here()) {
            return this.execute(Occasion::Wake);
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
    Frame(Node),
}

impl Scheduled {
    /// # Safety
    /// If `node` is a task, S1 must give the caller its `Runnable`.
    #[inline]
    pub(super) unsafe fn new(node: &Node) -> Self {
        if node.header().vtable.task.is_some() {
            Self::Task(Runnable(node.pointer()))
        } else {
            Self::Frame(node.clone())
        }
    }

    #[inline]
    pub(in crate::job) fn dispatch(self, occasion: Occasion) {
        match self {
            Self::Task(runnable) => runnable.dispatch(occasion),
            Self::Frame(frame) => frame.take_wakers().wake(),
        }
    }

    /// Ends a cancelled task that never started here and now, unless it is bound to another thread.
    pub(in crate::job) fn run_if_possible(self) {
        match self {
            Self::Task(runnable) if runnable.node().home().is_none_or(|home| home.is_here()) => {
                one_at_a_time(runnable, Runnable::run_undispatched);
            }
            scheduled => scheduled.dispatch(Occasion::Wake),
        }
    }
}

impl Node {
    /// The limit that this task is dispatched through.
    ///
    /// # Safety
    /// As for [`env`](Self::env).
    #[inline]
    unsafe fn limit(&self) -> Option<&Ref<Limit>> {
        // SAFETY: the caller's promise.
        unsafe { self.env() }.limit.as_ref().filter(|_| !self.flags().contains(Flags::LOCAL))
    }

    /// Makes this task's next poll drop its future, whatever holds it, and reports the lost work.
    pub(crate) fn lose_runtime(&self) {
        if !self.is_cancelled() {
            drop(Undelivered::runtime_gone(self));
        }
        self.set(Flags::ABANDONED);
        self.cancel(CancelCause::Shutdown);
    }

    /// Ends a cancelled task that is still in its executor's queue, without that executor.
    pub(crate) fn retract(&self) {
        if self.is_cancelled() && self.take(Flags::RETRACTABLE).contains(Flags::RETRACTABLE) {
            // R2: we cleared the flag, so the right to poll is ours.
            let again = Polled {
                step: Runnable(self.pointer()).step(),
                admitted: false,
                deferred: Flags::empty(),
            }
            .settle();
            debug_assert!(again.is_none(), "a cancelled task that never started has no holds");
        }
    }
}
