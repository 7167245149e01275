//! `sys::background` for a page.

pub(crate) use super::js::sleep;

pub(crate) fn spawn<F: Future<Output = ()> + 'static>(_: &str, work: fn() -> F) {
    super::spawn_local(work());
}
