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
use crate::frame::{Frame, Role};
use crate::sys::unwind::OnDrop;

thread_local!(static IS_ARMING: Cell<bool> = const { Cell::new(false) });

/// Comes before a source does anything. If it is pending, another poll follows at once.
#[inline]
pub(in crate::flow) fn may_start() -> Poll<()> {
    if IS_ARMING.get() { Poll::Pending } else { Poll::Ready(()) }
}

/// Awaits a terminal, in a child that starts [atomically](crate::Start::Atomic).
pub(in crate::flow) async fn armed<T>(terminal: impl Future<Output = T>) -> T {
    let mut framed = pin!(Framed::new(terminal, Frame::new(Role::Apart, Location::caller())));
    let mut is_new = true;
    poll_fn(|cx| {
        // An unconfined child can be polled inside the first poll of its parent.
        let outer = IS_ARMING.replace(is_new);
        let _restore = OnDrop(|| IS_ARMING.set(outer));
        if std::mem::take(&mut is_new) {
            if let ready @ Poll::Ready(_) = framed.as_mut().poll(cx) {
                return ready;
            }
            IS_ARMING.set(false);
            framed.as_mut().frame().set_role(Role::Plain);
            framed.as_mut().frame().inherit_site();
        }
        framed.as_mut().poll(cx)
    })
    .await
}
