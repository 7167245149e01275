//! Makes a loop over always-ready operations yield, and so notice cancellation.

use std::cell::Cell;
use std::task::{Context, Poll};

use crate::sys::sync::const_thread_local;

/// A value of a flow costs one, being that much quicker than an operation on a channel or a lock.
const OPERATION: u32 = 8;
const PER_POLL: u32 = 128 * OPERATION;

struct Budget {
    left: Cell<u32>,
    allowance: Cell<u32>,
    /// How often it has run out.
    yields: Cell<u32>,
    pauses: Cell<u32>,
}

const_thread_local! {
    static BUDGET: Budget = Budget {
        left: Cell::new(PER_POLL),
        allowance: Cell::new(PER_POLL),
        yields: Cell::new(0),
        pauses: Cell::new(0),
    };
}

#[inline]
pub(crate) fn refill() {
    BUDGET.with(|budget| budget.left.set(budget.allowance.get()));
}

/// Makes this thread's polls yield sooner until one has, as if it were preempted; `None` undoes that.
pub(crate) fn limit_to(operations: Option<u32>) {
    let allowance = operations.map_or(PER_POLL, |count| count * OPERATION);
    BUDGET.with(|budget| budget.allowance.set(allowance));
}

#[inline]
fn try_pay(cost: u32) -> bool {
    BUDGET
        .with(|budget| budget.left.get().checked_sub(cost).map(|rest| budget.left.set(rest)))
        .is_some()
}

#[inline]
fn pay(cost: u32, cx: &Context<'_>) -> Poll<()> {
    if try_pay(cost) {
        return Poll::Ready(());
    }
    ask_for_another_turn(cx);
    Poll::Pending
}

/// Call it before an operation that would complete without waiting.
#[inline]
pub(crate) fn spend(cx: &Context<'_>) -> Poll<()> {
    pay(OPERATION, cx)
}

/// Like [`spend`], for a value of a flow.
#[inline]
pub(crate) fn spend_on_value(cx: &Context<'_>) -> Poll<()> {
    pay(1, cx)
}

/// If this is false, `spend_on_value` is pending.
#[inline]
pub(crate) fn try_spend_on_value() -> bool {
    try_pay(1)
}

#[cold]
fn ask_for_another_turn(cx: &Context<'_>) {
    // Once only: an unconfined coroutine goes on at once, and might never get past this point.
    limit_to(None);
    // A foreign executor never refills it.
    refill();
    BUDGET.with(|budget| budget.yields.set(budget.yields.get().wrapping_add(1)));
    cx.waker().wake_by_ref();
}

/// Suspends an operation that could complete, so that a cancellation can stop its caller first.
#[cold]
pub(crate) fn pause(cx: &Context<'_>) -> Poll<()> {
    BUDGET.with(|budget| budget.pauses.set(budget.pauses.get().wrapping_add(1)));
    cx.waker().wake_by_ref();
    Poll::Pending
}

/// It changes with each [`pause`] on this thread.
#[inline]
pub(crate) fn pauses() -> u32 {
    BUDGET.with(|budget| budget.pauses.get())
}

#[inline]
fn yields() -> u32 {
    BUDGET.with(|budget| budget.yields.get())
}

/// For a loop that polls other code again, and so must not hide that this has asked to yield.
pub(crate) struct Turn {
    yields: u32,
    rounds_left: u32,
}

impl Turn {
    #[inline]
    pub(crate) fn begin() -> Self {
        Self { yields: yields(), rounds_left: 256 }
    }

    /// If this is pending, the caller has been woken.
    #[inline]
    pub(crate) fn go_on(&mut self, cx: &Context<'_>) -> Poll<()> {
        self.rounds_left -= 1;
        if self.rounds_left > 0 && self.yields == yields() {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}
