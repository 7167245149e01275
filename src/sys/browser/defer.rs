//! `sys::defer` for a page, where tokio defers nothing.

pub(crate) fn noting_deferrals(poll: impl FnOnce()) {
    poll();
}
