//! Makes a loop over always-ready operations yield, and so notice cancellation.

use std::cell::Cell;
use std::task::{Context, Poll};

use crate::platform::sync::const_thread_local;

const OPERATIONS_PER_POLL: u32 = 128;

const_thread_local! {
    static LEFT: Cell<u32> = Cell::new(OPERATIONS_PER_POLL);
}

const_thread_local! {
    static ALLOWANCE: Cell<u32> = Cell::new(OPERATIONS_PER_POLL);
}

#[inline]
pub(crate) fn refill() {
    LEFT.with(|left| left.set(ALLOWANCE.with(Cell::get)));
}

/// Makes this thread's polls yield sooner until one has, as if it were preempted; `None` undoes that.
pub(crate) fn limit_to(operations: Option<u32>) {
    ALLOWANCE.with(|allowance| allowance.set(operations.unwrap_or(OPERATIONS_PER_POLL)));
}

/// Call it before an operation that would complete without waiting.
#[inline]
pub(crate) fn spend(cx: &Context<'_>) -> Poll<()> {
    let Some(rest) = LEFT.with(Cell::get).checked_sub(1) else {
        // Once only: an unconfined coroutine goes on at once, and might never get past this point.
        limit_to(None);
        ask_for_another_turn(cx);
        return Poll::Pending;
    };
    LEFT.with(|left| left.set(rest));
    Poll::Ready(())
}

#[cold]
fn ask_for_another_turn(cx: &Context<'_>) {
    // A foreign executor never refills it.
    refill();
    cx.waker().wake_by_ref();
}
