//! `sys::defer` for a page, where tokio defers nothing.

pub(crate) fn noting_deferrals(poll: impl FnOnce()) {
    poll();
}

pub(crate) fn is_waking_deferred() -> bool {
    false
}

pub(crate) fn is_task_waker(_: &std::task::Waker) -> bool {
    false
}
