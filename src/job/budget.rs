//! Makes a loop over always-ready operations yield, and so notice cancellation.

use std::cell::Cell;
use std::task::{Context, Poll};

use crate::platform::sync::const_thread_local;

/// A value of a flow costs one, being that much quicker than an operation on a channel or a lock.
const OPERATION: u32 = 8;
const PER_POLL: u32 = 128 * OPERATION;

const_thread_local! {
    static LEFT: Cell<u32> = Cell::new(PER_POLL);
}

const_thread_local! {
    static ALLOWANCE: Cell<u32> = Cell::new(PER_POLL);
}

const_thread_local! {
    static YIELDS: Cell<u32> = Cell::new(0);
}

const_thread_local! {
    static PAUSES: Cell<u32> = Cell::new(0);
}

#[inline]
pub(crate) fn refill() {
    LEFT.with(|left| left.set(ALLOWANCE.with(Cell::get)));
}

/// Makes this thread's polls yield sooner until one has, as if it were preempted; `None` undoes that.
pub(crate) fn limit_to(operations: Option<u32>) {
    ALLOWANCE
        .with(|allowance| allowance.set(operations.map_or(PER_POLL, |count| count * OPERATION)));
}

#[inline]
fn try_pay(cost: u32) -> bool {
    LEFT.with(|left| left.get().checked_sub(cost).map(|rest| left.set(rest))).is_some()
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
    YIELDS.with(|yields| yields.set(yields.get().wrapping_add(1)));
    // Once only: an unconfined coroutine goes on at once, and might never get past this point.
    limit_to(None);
    // A foreign executor never refills it.
    refill();
    cx.waker().wake_by_ref();
}

/// Suspends an operation that could complete, so that a cancellation can stop its caller first.
#[cold]
pub(crate) fn pause(cx: &Context<'_>) -> Poll<()> {
    PAUSES.with(|pauses| pauses.set(pauses.get().wrapping_add(1)));
    cx.waker().wake_by_ref();
    Poll::Pending
}

/// It changes with each [`pause`] on this thread.
#[inline]
pub(crate) fn pauses() -> u32 {
    PAUSES.with(Cell::get)
}

/// For a loop that polls other code again, and so must not hide that this has asked to yield.
pub(crate) struct Turn {
    yields: u32,
    rounds_left: u32,
}

impl Turn {
    #[inline]
    pub(crate) fn begin() -> Self {
        Self { yields: YIELDS.with(Cell::get), rounds_left: 256 }
    }

    /// If this is pending, the caller has been woken.
    #[inline]
    pub(crate) fn go_on(&mut self, cx: &Context<'_>) -> Poll<()> {
        self.rounds_left -= 1;
        if self.rounds_left > 0 && self.yields == YIELDS.with(Cell::get) {
            return Poll::Ready(());
        }
        cx.waker().wake_by_ref();
        Poll::Pending
    }
}
