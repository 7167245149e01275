//! `sys::defer` for a page, where tokio defers nothing.

use std::task::Waker;

pub(crate) fn noting_deferrals(poll: impl FnOnce()) {
    poll();
}

pub(crate) fn is_task_waker(_: &Waker) -> bool {
    false
}
