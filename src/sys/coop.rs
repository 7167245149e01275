//! Tokio's budget, which makes its always-ready sockets and channels yield; and yielding to its reactor.

use std::cell::Cell;
use std::future::poll_fn;
use std::pin::pin;
use std::ptr;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, Wake, Waker};

pub(crate) use tokio::task::coop::has_budget_remaining;
use tokio::task::coop::{RestoreOnPending, poll_proceed, unconstrained};
use tokio::task::{LocalSet, try_id, yield_now};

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

/// Whether this thread's scheduler keeps the waker of a future that yields, and wakes it later.
pub(crate) fn defers_wakes() -> bool {
    struct Probe;

    impl Wake for Probe {
        fn wake(self: Arc<Self>) {}
    }

    let probe = Arc::new(Probe);
    let _ = pin!(yield_now()).poll(&mut Context::from_waker(&probe.clone().into()));
    Arc::strong_count(&probe) > 1
}

/// Wakes `waker`. If it is a task of tokio's, that waits until its worker has run its other tasks and has
/// looked at sockets and timers. Any other might belong to a nested `block_on`, which that would hang.
pub(crate) fn wake_after_reactor(waker: &Waker) {
    /// The vtable of the wakers of tokio's tasks, once one has been seen.
    static OF_TASKS: AtomicUsize = AtomicUsize::new(0);
    let vtable = |waker: &Waker| ptr::from_ref(waker.vtable()).addr();

    let known = OF_TASKS.load(Ordering::Relaxed);
    if known == vtable(waker) {
        let _ = pin!(yield_now()).poll(&mut Context::from_waker(waker));
        return;
    }
    if known == 0
        && try_id().is_some()
        && let Ok(runtime) = tokio::runtime::Handle::try_current()
    {
        let learn = move |cx: &mut Context<'_>| {
            OF_TASKS.store(vtable(cx.waker()), Ordering::Relaxed);
            Poll::Ready(())
        };
        runtime.spawn(poll_fn(learn));
    }
    waker.wake_by_ref();
}
