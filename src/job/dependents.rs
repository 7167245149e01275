//! Children that do not keep their scope going: lazy ones that nobody has started, and background ones.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::{CancelCause, Finished, Node, Snapshot};

/// Waits for some of a scope's children without finishing the scope.
#[derive(Default)]
pub(crate) struct Children {
    awaited: Vec<Finished>,
}

impl Snapshot {
    pub(crate) fn keeps_scope_going(self) -> bool {
        !self.is_unstarted() && !self.is_background()
    }
}

impl Children {
    /// Ready when `scope` has no child that `counts`.
    pub(crate) fn poll_none_left(
        &mut self,
        scope: &Node,
        counts: fn(Snapshot) -> bool,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        loop {
            while let Some(awaited) = self.awaited.last_mut() {
                ready!(Pin::new(awaited).poll(cx));
                self.awaited.pop();
            }
            let (waker, last);
            waker = cx.waker().clone();
            let mut guarded = scope.lock();
            last = guarded.last_children(counts);
            // Its callbacks may still be running. Spinning would not do: an unconfined caller runs on
            // the stack of the call that will unlink it.
            if last.first().is_some_and(Node::is_finished) {
                scope.word().add_dependent();
                guarded.extra().departure_wakers.push(waker);
                return Poll::Pending;
            }
            drop(guarded);
            if last.is_empty() {
                return Poll::Ready(());
            }
            self.awaited.extend(last.into_iter().rev().map(Finished::new));
        }
    }

    /// Ready when `scope` has no child left. Nothing wakes the caller for a dependent that comes later, so it
    /// waits for one only once it has cancelled it.
    pub(crate) fn poll_all_ended(&mut self, scope: &Node, cx: &mut Context<'_>) -> Poll<()> {
        loop {
            ready!(self.poll_cancel_dependents(scope, cx));
            ready!(self.poll_none_left(
                scope,
                |it| it.keeps_scope_going() || it.is_cancelled(),
                cx
            ));
            if !scope.with_extra(|extra| extra.has_new_dependents) {
                return Poll::Ready(());
            }
        }
    }

    /// Cancels the dependents of `scope` once no other child, which could yet need them, is left.
    #[cold]
    pub(crate) fn poll_cancel_dependents(
        &mut self,
        scope: &Node,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        if scope.with_extra(|extra| extra.has_new_dependents) {
            ready!(self.poll_none_left(scope, Snapshot::keeps_scope_going, cx));
            scope.with_extra(|extra| extra.has_new_dependents = false);
            for child in scope.children() {
                child.cancel_if_unstarted();
                if child.state().is_background() {
                    child.cancel(CancelCause::OnlyBackgroundLeft);
                }
            }
        }
        Poll::Ready(())
    }
}
