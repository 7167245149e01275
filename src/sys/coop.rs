//! Tokio's budget, which makes its always-ready sockets and channels yield.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::task::{Context, Poll, Waker};

use tokio::task::LocalSet;
pub(crate) use tokio::task::coop::has_budget_remaining;
use tokio::task::coop::{RestoreOnPending, poll_proceed, unconstrained};

pub(crate) use super::defer::wake_after_reactor;

/// Whether code that has spent coscope's budget may have another at once. Only a page says no.
#[inline]
pub(crate) fn may_go_on() -> bool {
    true
}

/// For code that yields of its own accord.
#[inline]
pub(crate) fn wake_after_yield(waker: &Waker) {
    waker.wake_by_ref();
}

/// Spends one unit. Dropping the result sets the thread's budget to what it was before that.
#[inline]
fn save_budget() -> Option<RestoreOnPending> {
    let saved =
        has_budget_remaining().then(|| poll_proceed(&mut Context::from_waker(Waker::noop())));
    if let Some(Poll::Ready(saved)) = saved { Some(saved) } else { None }
}

/// When it is dropped, the thread gets back what it has spent since.
pub(crate) struct Refund(RestoreOnPending);

impl Refund {
    #[cold]
    pub(crate) fn begin() -> Option<Self> {
        // Dropping the first makes up for what saving both has spent.
        let (_unspent, saved) = (save_budget(), save_budget());
        saved.map(Self)
    }

    pub(crate) fn forgo(&self) {
        self.0.made_progress();
    }
}

/// Runs `run` with no budget, as `spawn_blocking` does, and then restores the thread's.
#[inline]
pub(crate) fn without_budget<T>(run: impl FnOnce() -> T) -> T {
    let mut run = Some(run);
    let once =
        pin!(unconstrained(poll_fn(|_| run.take().map_or(Poll::Pending, |run| run().into()))));
    let Poll::Ready(output) = once.poll(&mut Context::from_waker(Waker::noop())) else {
        unreachable!("it is polled once")
    };
    output
}

/// A full budget that has been saved. At the end of its thread it restores nothing.
struct Full(Cell<Option<RestoreOnPending>>);

impl Full {
    /// Tokio hands out budgets only to its tasks. A `LocalSet` runs one without a runtime.
    fn new() -> Self {
        if super::tokio::is_gone() {
            return Self(Cell::new(None));
        }
        let (tasks, saved) = (LocalSet::new(), Rc::new(Cell::new(None)));
        let kept = saved.clone();
        tasks.spawn_local(async move { kept.set(save_budget()) });
        let _ = pin!(tasks).poll(&mut Context::from_waker(Waker::noop()));
        Self(Cell::new(saved.take()))
    }
}

impl Drop for Full {
    fn drop(&mut self) {
        self.0.take().inspect(RestoreOnPending::made_progress);
    }
}

/// Gives the thread the budget that a task of tokio's gets, until the `without_budget` around it returns.
#[inline]
pub(crate) fn refill() {
    thread_local!(static FULL: Full = Full::new());
    let _ = FULL.try_with(|full| {
        drop(full.0.take());
        full.0.set(save_budget());
    });
}

/// Runs `poll` with a full budget, and then restores the thread's.
#[inline]
pub(crate) fn with_budget<T>(poll: impl FnOnce() -> T) -> T {
    without_budget(|| {
        refill();
        poll()
    })
}
