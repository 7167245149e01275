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

/// A budget this low shows that the present poll has done much, since each begins with a full one.
const LOW: u32 = 16;
/// More than any budget has.
const MOST_UNITS: usize = 256;

thread_local! {
    static FULL: Saved = Saved::full();
    static ALMOST_EMPTY: Saved = Saved::of(1);
    static ALMOST_LOW: Saved = Saved::of(LOW + 1);
    static BEFORE_EMPTYING: Saved = const { Saved(Cell::new(None)) };
}

/// How many units the `saved` budget has, up to `most`. Zero if it has no limit, which tokio does not say.
fn units_of(saved: RestoreOnPending, most: u32) -> u32 {
    without_budget(|| {
        let is_empty = ALMOST_EMPTY.try_with(Saved::restore).is_ok() && !has_budget_remaining();
        drop(saved);
        if is_empty { spend_up_to(most) } else { 0 }
    })
}

fn spend_up_to(most: u32) -> u32 {
    (0..most).map_while(|_| save_budget().map(|spent| spent.made_progress())).count() as u32
}

/// Empties the thread's budget if the present poll is known to be long, or if the budget is low. Otherwise makes it
/// low, so that a further call in the same poll will. Returns false if the thread has none, or has no limit.
#[cold]
pub(crate) fn charge(is_long: bool) -> bool {
    let Some(before) = save_budget() else { return false };
    let most = if is_long { 1 } else { LOW };
    let units = save_budget().map_or(1, |saved| units_of(saved, most));
    if units == 0 {
        return false;
    }
    if units == LOW {
        before.made_progress();
        return ALMOST_LOW.try_with(Saved::restore).is_ok();
    }
    let keep = |kept: &Saved| kept.0.replace(Some(before)).inspect(RestoreOnPending::made_progress);
    BEFORE_EMPTYING.try_with(keep).is_ok() && ALMOST_EMPTY.try_with(Saved::restore).is_ok()
}

/// For a thread whose budget a [`charge`] has emptied. Undoes that and returns true, unless it has a new one.
#[cold]
pub(crate) fn undo_charge() -> bool {
    let is_empty = !has_budget_remaining();
    let before = BEFORE_EMPTYING.try_with(|before| before.0.take()).ok().flatten();
    if let Some(stale) = before.filter(|_| !is_empty) {
        stale.made_progress();
    }
    is_empty
}

/// A budget that has been saved. At the end of its thread it restores nothing.
struct Saved(Cell<Option<RestoreOnPending>>);

impl Saved {
    /// Tokio hands out budgets only to its tasks. A `LocalSet` runs one without a runtime.
    fn full() -> Self {
        if super::tokio::is_gone() {
            return Self(Cell::new(None));
        }
        let (tasks, saved) = (LocalSet::new(), Rc::new(Cell::new(None)));
        let kept = saved.clone();
        tasks.spawn_local(async move { kept.set(save_budget()) });
        let _ = pin!(tasks).poll(&mut Context::from_waker(Waker::noop()));
        Self(Cell::new(saved.take()))
    }

    fn of(units: u32) -> Self {
        let saved = with_budget(|| {
            let all = std::iter::from_fn(save_budget).take(MOST_UNITS);
            // From the fullest. Those that are not kept restore the budget, which is put back anyway.
            all.collect::<Vec<_>>().into_iter().rev().nth(units as usize - 1)
        });
        Self(Cell::new(saved))
    }

    /// Gives the thread one unit less than this has, which is what saving it again costs.
    #[inline]
    fn restore(&self) {
        drop(self.0.take());
        self.0.set(save_budget());
    }
}

impl Drop for Saved {
    fn drop(&mut self) {
        self.0.take().inspect(RestoreOnPending::made_progress);
    }
}

/// Gives the thread the budget that a task of tokio's gets, until the `without_budget` around it returns.
#[inline]
pub(crate) fn refill() {
    let _ = FULL.try_with(Saved::restore);
}

/// Runs `poll` with a full budget, and then restores the thread's.
#[inline]
pub(crate) fn with_budget<T>(poll: impl FnOnce() -> T) -> T {
    without_budget(|| {
        refill();
        poll()
    })
}
