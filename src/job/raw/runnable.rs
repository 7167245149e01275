//! The right to poll a task, which executors pass around.
//!
//! - R1: a `Runnable` counts no reference: its task cannot finish without it (S1, N2).
//! - R2: the exception is the first one of a `RETRACTABLE` task, which does count one, and whose
//!   task owns its environment. Whoever clears that flag has the real right to poll.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::task::Poll;

use super::current;
use super::node::{Header, Node, Site};
use crate::context::Occasion;
use crate::job::{CancelCause, Env, Flags, Undelivered, budget};
use crate::platform::sync::const_thread_local;

/// A task that is ready to be polled. Dropping it tells the task that its runtime is gone.
pub(crate) struct Runnable(NonNull<Header>);

// SAFETY: the future is `Send`, or T3 brings the `Runnable` back to its thread.
unsafe impl Send for Runnable {}

/// A task between its poll and what follows from it.
#[must_use]
pub(crate) enum Polled {
    Suspended(Runnable),
    Ended(Ending),
    Retracted,
}

pub(crate) struct Ending(NonNull<Header>);

impl Runnable {
    /// # Safety
    /// S1 must give the caller the task's `Runnable`.
    #[inline]
    pub(super) unsafe fn new(task: NonNull<Header>) -> Self {
        Self(task)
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
    pub(crate) fn site(&self) -> Site {
        self.node().site()
    }

    /// Hands the task to its executor.
    #[inline]
    pub(crate) fn dispatch(self, occasion: Occasion) {
        // A copy, because the task may finish and free its environment before `execute` returns.
        let home = self.node().flags().contains(Flags::LOCAL).then(|| self.node().home());
        let executor = home.flatten().unwrap_or_else(|| self.env().executor.clone());
        executor.execute(self, occasion);
    }

    /// Polls the task once. Gives it back if it is ready again, to be queued behind the others.
    #[inline]
    pub(crate) fn run(self) -> Option<Self> {
        self.poll().settle()
    }

    /// Runs one step of the task on the caller's thread, which must be one that it may use.
    pub(crate) fn run_undispatched(self) {
        if let Some(again) = self.claim().and_then(|this| this.poll_claimed().settle()) {
            again.dispatch(Occasion::Wake);
        }
    }

    /// The part of [`run`](Self::run) that runs the task's own code.
    #[inline]
    pub(crate) fn poll(self) -> Polled {
        let Some(this) = self.claim() else { return Polled::Retracted };
        budget::refill();
        current::dispatched(this.0, || this.poll_claimed())
    }

    #[inline]
    fn poll_claimed(self) -> Polled {
        let (node, task) = (self.node(), ManuallyDrop::new(self).0);
        node.take(Flags::NOTIFIED);
        // SAFETY: R1; the waker is never dropped, so it too counts no reference.
        let waker = ManuallyDrop::new(unsafe { Node::from_raw(task) }.into_waker());
        // SAFETY: we have the `Runnable`.
        match unsafe { (node.task_vtable().poll)(&node, &waker) } {
            Poll::Ready(()) => Polled::Ended(Ending(task)),
            Poll::Pending => Polled::Suspended(Self(task)),
        }
    }

    /// R2: settles whether this is still the right to poll.
    #[inline]
    fn claim(self) -> Option<Self> {
        let node = self.node();
        if !node.flags().contains(Flags::COUNTS_RUNNABLE) {
            return Some(self);
        }
        let this = ManuallyDrop::new(self);
        let won =
            node.take(Flags::RETRACTABLE | Flags::COUNTS_RUNNABLE).contains(Flags::RETRACTABLE);
        drop(ManuallyDrop::into_inner(node));
        won.then(|| ManuallyDrop::into_inner(this))
    }

    /// Ends the task without letting it wait for anything.
    fn abandon(self) {
        let Some(this) = self.claim() else { return };
        let node = this.node();
        if !node.is_cancelled() {
            drop(Undelivered::runtime_gone(&node));
        }
        node.set(Flags::ABANDONED);
        node.cancel(CancelCause::Shutdown);
        let again = this.run();
        debug_assert!(again.is_none(), "an abandoned task ends in one step");
    }
}

impl Polled {
    /// Suspends or finishes the task. Gives it back if it was woken during its poll.
    #[inline]
    pub(crate) fn settle(self) -> Option<Runnable> {
        match self {
            Self::Suspended(runnable) => {
                let runnable = ManuallyDrop::new(runnable);
                (!runnable.node().state().suspend()).then(|| ManuallyDrop::into_inner(runnable))
            }
            Self::Ended(Ending(task)) => {
                // SAFETY: R1 until this call, which only the task's `Runnable` leads to.
                unsafe { Node::borrowed(task).end_body() };
                None
            }
            Self::Retracted => None,
        }
    }
}

impl Drop for Runnable {
    fn drop(&mut self) {
        one_at_a_time(Self(self.0), Self::abandon);
    }
}

/// Calls `end` on `runnable`, after the outer call if this is a nested one. Ending one task can
/// end another, and a long chain of them must not use the stack.
fn one_at_a_time(runnable: Runnable, end: fn(Runnable)) {
    type Waiting = VecDeque<(Runnable, fn(Runnable))>;
    const_thread_local! {
        // Without a destructor, so that it still works while the thread is exiting.
        static WAITING: RefCell<ManuallyDrop<Option<Waiting>>> = RefCell::new(ManuallyDrop::new(None));
    }
    let outermost = WAITING.with(|waiting| {
        let mut waiting = waiting.borrow_mut();
        let outermost = waiting.is_none();
        waiting.get_or_insert_default().push_back((runnable, end));
        outermost
    });
    if outermost {
        while let Some((next, end)) = WAITING.with(|w| w.borrow_mut().as_mut()?.pop_front()) {
            end(next);
        }
        WAITING.with(|waiting| waiting.borrow_mut().take());
    }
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
            Self::Frame(frame) => frame.frame_part().wake(),
        }
    }

    /// Ends a cancelled task that never started here and now, unless it is bound to a thread.
    pub(in crate::job) fn run_if_possible(self) {
        match self {
            Self::Task(runnable) if !runnable.node().flags().contains(Flags::LOCAL) => {
                one_at_a_time(runnable, Runnable::run_undispatched);
            }
            scheduled => scheduled.dispatch(Occasion::Wake),
        }
    }
}

impl Node {
    /// Ends a cancelled task that is still in its executor's queue, without that executor.
    pub(crate) fn retract(&self) {
        if self.is_cancelled() && self.take(Flags::RETRACTABLE).contains(Flags::RETRACTABLE) {
            // R2: we cleared the flag, so the right to poll is ours.
            let again = Runnable(self.pointer()).poll_claimed().settle();
            debug_assert!(again.is_none(), "a cancelled task that never started has no holds");
        }
    }
}
