//! Sharing tokio's budget between the sides of a flow, which are all in one task.

use std::task::{Context, Poll};

use crate::platform::tokio_bridge::has_budget_remaining;

/// A side that uses up the budget sits out one poll. Otherwise those that are polled after it could
/// finish no tokio operation for as long as it is busy.
#[derive(Clone, Default)]
pub(super) struct Courtesy {
    sits_out: bool,
}

impl Courtesy {
    #[inline(always)]
    pub(super) fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        side: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        // Without any, sitting out would help nobody.
        let had_budget = has_budget_remaining();
        if had_budget && std::mem::take(&mut self.sits_out) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let Poll::Ready(output) = side(cx) else {
            self.sits_out |= had_budget && !has_budget_remaining();
            return Poll::Pending;
        };
        Poll::Ready(output)
    }
}
