//! Sharing tokio's budget between the sides of a flow, which are all in one task.

use std::task::{Context, Poll};

use crate::frame::Frame;
use crate::sys::tokio::has_budget_remaining;

/// A side that uses up the budget sits out one poll. Otherwise those that are polled after it could
/// finish no tokio operation for as long as it is busy.
#[derive(Clone, Default)]
pub(crate) struct BudgetFairness {
    sits_out: bool,
}

impl BudgetFairness {
    /// `frame` finds the frame in `side`, which `poll` polls.
    #[inline(always)]
    pub(crate) fn poll<S, T>(
        &mut self,
        cx: &mut Context<'_>,
        side: &mut S,
        frame: fn(&mut S) -> &mut Frame,
        poll: impl FnOnce(&mut S, &mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        // Without any, sitting out would help nobody.
        let had_budget = has_budget_remaining();
        if had_budget && std::mem::take(&mut self.sits_out) {
            frame(side).skip();
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let polled = poll(side, cx);
        self.sits_out |= polled.is_pending() && had_budget && !has_budget_remaining();
        polled
    }
}
