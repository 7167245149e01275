//! Beginning a collection in a child that may be cancelled before its first turn.
//!
//! Cancelled code enters no operator, so the cleanup in such a chain would never be armed. The first poll is
//! therefore shielded, and in it every source waits, so that none of the user's code runs unaware.

use std::cell::Cell;
use std::future::poll_fn;
use std::panic::Location;
use std::pin::pin;
use std::task::Poll;

use crate::block::Framed;
use crate::frame::{Frame, Role, current};
use crate::sys::unwind::OnDrop;

thread_local! {
    /// During that poll, whether the child was cancelled before it.
    static ARMING: Cell<Option<bool>> = const { Cell::new(None) };
}

/// Comes before a source does anything. If it is pending, another poll follows at once.
#[inline]
pub(in crate::flow) fn may_start() -> Poll<()> {
    if ARMING.get().is_some() { Poll::Pending } else { Poll::Ready(()) }
}

/// Like [`may_start`], for an upstream that leaves for another dispatcher. From inside the shield it would take no
/// deadline with it, so it goes only if this is its last chance.
#[inline]
pub(in crate::flow) fn may_hop() -> Poll<()> {
    if ARMING.get() == Some(false) { Poll::Pending } else { Poll::Ready(()) }
}

/// Awaits a terminal, in a child that starts [atomically](crate::Start::Atomic).
pub(in crate::flow) async fn armed<T>(terminal: impl Future<Output = T>) -> T {
    let mut framed = pin!(Framed::new(terminal, Frame::new(Role::Apart, Location::caller())));
    let mut is_new = true;
    poll_fn(|cx| {
        // An unconfined child can be polled inside the first poll of its parent.
        let outer = ARMING.replace(is_new.then(current::is_cancelled));
        let _restore = OnDrop(|| ARMING.set(outer));
        if std::mem::take(&mut is_new) {
            if let ready @ Poll::Ready(_) = framed.as_mut().poll(cx) {
                return ready;
            }
            ARMING.set(None);
            framed.as_mut().frame().set_role(Role::Plain);
            framed.as_mut().frame().inherit_site();
        }
        framed.as_mut().poll(cx)
    })
    .await
}
