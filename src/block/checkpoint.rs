//! Noticing cancellation in code that does not wait.

use std::future::poll_fn;
use std::task::Poll;

use crate::frame::{Checkpoint, current};
use crate::job::budget;
use crate::sys::coop;

/// Whether the running code has not been cancelled. It costs a few loads, so a computation or a
/// blocking loop can ask in every round. In cleanup, in `non_cancellable`, and outside any coroutine,
/// it is true.
#[doc(alias = "isActive")]
#[inline]
pub fn is_active() -> bool {
    current::is_active()
}

/// Returns at once, without yielding, unless the running code has been cancelled.
///
/// # Cancellation
/// It never returns: the caller is dropped here.
#[doc(alias = "ensureActive")]
#[inline]
pub fn ensure_active() -> impl Future<Output = ()> + Send + Unpin {
    let mut checkpoint = Checkpoint::default();
    poll_fn(move |cx| if is_active() { Poll::Ready(()) } else { checkpoint.stop(cx) })
}

/// Lets the coroutines that are already waiting for this thread run first.
///
/// # Cancellation
/// The caller is dropped here.
#[doc(alias = "yield")]
#[inline]
pub fn yield_now() -> impl Future<Output = ()> + Send + Unpin {
    let mut yielded = false;
    poll_fn(move |cx| {
        if std::mem::replace(&mut yielded, true) {
            return Poll::Ready(());
        }
        budget::note_yield();
        coop::wake_after_yield(cx.waker());
        Poll::Pending
    })
}
