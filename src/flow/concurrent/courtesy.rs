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
    #[inline]
    pub(super) fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        side: impl FnOnce(&mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        // Sitting out now would help nobody.
        if !has_budget_remaining() {
            return side(cx);
        }
        if std::mem::take(&mut self.sits_out) {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let polled = side(cx);
        self.sits_out = polled.is_pending() && !has_budget_remaining();
        polled
    }
}
