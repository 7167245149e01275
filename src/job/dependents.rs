//! Children that do not keep their scope going: lazy ones that nobody has started, and background ones.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::{CancelCause, Finished, Kind, Node, Snapshot};
use crate::sys::unwind::OnDrop;

/// Waits for some of a scope's children without finishing the scope.
#[derive(Default)]
pub(crate) struct Children {
    awaited: Vec<Finished>,
}

impl Snapshot {
    pub(crate) fn keeps_scope_going(self) -> bool {
        !self.is_unstarted() && !self.is_background()
    }

    /// Whether a cancellation of its scope reaches it only after the other children have finished.
    #[inline]
    pub(crate) fn goes_last(self) -> bool {
        self.is_background() && !self.is_unstarted()
    }
}

/// Calls `cancel` on the background children among `nodes`, when the others have finished.
pub(super) fn cancel_background_after_others(
    nodes: Vec<Node>,
    cancel: impl Fn(&Node) + Send + Sync + 'static,
) {
    let (background, mut others): (Vec<_>, Vec<_>) =
        nodes.into_iter().partition(|node| node.state().is_background());
    if background.is_empty() {
        return;
    }
    let when_all_have_finished = Arc::new(OnDrop(move || {
        for node in &background {
            node.word().owe_poll_if_woken();
            cancel(node);
        }
    }));
    others.retain(|node| node.state().is_awaited());
    for other in others {
        let share = when_all_have_finished.clone();
        other.call_when_finished(Box::new(|_| drop(share)));
    }
}

impl Node {
    /// Whether it is a task that runs the cleanup which a foreign drop left, on any thread or on that one.
    pub(crate) fn is_orphan(&self) -> bool {
        let state = self.state();
        state.kind() == Kind::Orphan || (state.kind() == Kind::Local && state.is_shielded())
    }

    /// Whether it is cleanup, is cancelled, or will be once the others in its scope have finished.
    pub(crate) fn is_unwinding(&self) -> bool {
        let state = self.state();
        state.is_cancelled()
            || self.is_orphan()
            || (state.goes_last() && self.parent().is_some_and(|scope| scope.is_cancelled()))
    }

    pub(crate) fn newest_working_child(&self) -> Option<Self> {
        let newest = self.lock().last_children(Snapshot::keeps_scope_going);
        newest.into_iter().next()
    }

    /// For a scope that is cancelled, and that no frame polls.
    pub(super) fn cancel_background_last(&self) {
        if self.lock().extra.as_ref().is_some_and(|extra| extra.has_new_dependents) {
            let why = self.cancellation();
            let cancel = move |node: &Node| node.cancel_from_above(why.clone());
            cancel_background_after_others(self.children(), cancel);
        }
    }
}

impl Children {
    /// Ready when `scope` has no child that `counts`.
    fn poll_none_left(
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
                    child.word().owe_poll_if_woken();
                    match scope.is_cancelled() {
                        true => child.cancel_from_above(scope.cancellation()),
                        false => child.cancel(CancelCause::OnlyBackgroundLeft),
                    }
                }
            }
        }
        Poll::Ready(())
    }
}
