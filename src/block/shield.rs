//! Blocks that cancellation does not enter.

use std::future::poll_fn;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::leftover::{Leftover, Salvage, as_value};
use super::{Framed, resume};
use crate::frame::{Frame, Role};
use crate::job::{Site, Split, Undelivered};
use crate::sys::send::Send;

/// Runs `block` to its end, even if the caller is cancelled or dropped meanwhile.
///
/// Inside, [`is_active`](crate::is_active) is true, and scopes and timeouts work as usual. For
/// cleanup use [`finally`](crate::finally): this block does not start once the caller is cancelled.
///
/// # Cancellation
/// It returns the block's value, and the caller stops at its next suspension. If other code drops
/// this future after it has started, the block continues under the enclosing job, or else under
/// [`shutdown`](crate::shutdown), and its value is dropped. If that is an `Err`, the failure handler is told.
#[doc(alias = "NonCancellable", alias = "shield")]
#[track_caller]
pub fn non_cancellable<T: 'static>(
    block: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = T> {
    let mut shielded = Shielded::new(block, Location::caller(), as_value);
    poll_fn(move |cx| shielded.poll(cx, Ok).map(resume))
}

/// Like [`non_cancellable`], for a block that borrows.
///
/// # Cancellation
/// It returns the block's value, and the caller stops at its next suspension. If other code drops
/// this future, the block is dropped with it.
#[track_caller]
pub fn defer_cancellation<T>(block: impl Future<Output = T>) -> impl Future<Output = T> {
    Framed::new(block, Frame::new(Role::Shield, Location::caller()))
}

/// An owned block in a shield. It is boxed, so that a foreign drop can pass it on as it is.
pub(super) struct Shielded<F, R, T> {
    framed: Framed<Pin<Box<F>>, T>,
    salvage: Salvage<R>,
    /// Made where `F`'s bounds are known; a type with those bounds is harder to prove `Send`.
    pass_on: fn(&mut Frame, Pin<Box<F>>, Salvage<R>),
}

impl<F: Future<Output = R> + Send + 'static, R: 'static, T> Shielded<F, R, T> {
    pub(super) fn new(block: F, site: Site, salvage: Salvage<R>) -> Self {
        let framed = Framed::new(Box::pin(block), Frame::new(Role::Shield, site));
        Self {
            framed,
            salvage,
            pass_on: |frame, block, salvage| Leftover::of(frame, block, salvage).spawn(),
        }
    }

    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        split: impl Fn(R) -> Split<T>,
    ) -> Poll<Result<T, Undelivered>> {
        Pin::new(&mut self.framed).poll_result(cx, split)
    }
}

impl<F, R, T> Drop for Shielded<F, R, T> {
    fn drop(&mut self) {
        let Framed { body, frame, .. } = &mut self.framed;
        if let Some(block) = body.take_if(|_| frame.is_under_way()) {
            (self.pass_on)(frame, block, self.salvage);
        }
    }
}
