//! The task that an executor has given this thread.
//!
//! The thread-local points at a task only during a poll of it, and a task cannot finish in its poll.

use std::cell::Cell;
use std::ptr::NonNull;

use super::node::{Header, Node};
use crate::job::{Dispatcher, Kind};
use crate::sys::sync::const_thread_local;
use crate::sys::unwind::OnDrop;

struct Dispatched {
    task: Cell<Option<NonNull<Header>>>,
    has_woken_itself: Cell<bool>,
}

const_thread_local! {
    static DISPATCHED: Dispatched =
        Dispatched { task: Cell::new(None), has_woken_itself: Cell::new(false) };
}

/// Runs `poll`, which polls `task` for its executor. Also tells whether the task woke itself.
#[inline]
pub(super) fn around<T>(task: Option<&Node>, poll: impl FnOnce() -> T) -> (T, bool) {
    let swap = |(task, has_woken_itself)| {
        DISPATCHED.with(|it| (it.task.replace(task), it.has_woken_itself.replace(has_woken_itself)))
    };
    let outer = swap((task.map(Node::pointer), false));
    let _restore = OnDrop(|| _ = swap(outer));
    (poll(), DISPATCHED.with(|it| it.has_woken_itself.get()))
}

/// Runs `run` as code that no executor has dispatched.
pub(crate) fn leave<T>(run: impl FnOnce() -> T) -> T {
    around(None, run).0
}

/// Notes the wake, with no atomic operation, if `node` is the task that this thread is polling.
#[inline]
pub(super) fn defer_if_self(node: &Node) -> bool {
    DISPATCHED.with(|it| {
        let is_self = it.task.get() == Some(node.pointer());
        if is_self {
            it.has_woken_itself.set(true);
        }
        is_self
    })
}

/// Calls `f` with the dispatcher that gave this thread the work that it is doing.
#[inline]
pub(crate) fn with_dispatcher<T>(f: impl FnOnce(&Dispatcher) -> T) -> Option<T> {
    let task = DISPATCHED.with(|it| it.task.get())?;
    // SAFETY: the task is being polled further up this stack, so it is alive and linked.
    unsafe {
        let task = Node::view(task);
        (task.kind() != Kind::Local).then(|| f(&task.env().dispatcher))
    }
}
