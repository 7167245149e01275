//! Blocks that cancellation does not enter.

use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::block::{Block, Plain, deliver, open_hold};
use super::policy::Split;
use crate::job::{Birth, Ended, Flags, Site};

/// Runs `block` to its end, even if the caller is cancelled or dropped meanwhile.
///
/// Inside, [`is_active`](crate::is_active) is true, and scopes and timeouts work as usual. For
/// cleanup use [`finally`](crate::finally): this block does not start once the caller is cancelled.
///
/// # Cancellation
/// It returns the block's value, and the caller stops at its next suspension. If foreign code drops
/// this future after it has started, the block continues under the enclosing job, or else under
/// [`shutdown`](crate::shutdown), and its value is dropped.
#[doc(alias = "NonCancellable", alias = "shield")]
#[track_caller]
pub fn non_cancellable<T: 'static>(
    block: impl Future<Output = T> + Send + 'static,
) -> impl Future<Output = T> {
    let mut shielded = Shielded::new(block, Ok, |_| Ok(()));
    let site = Location::caller();
    std::future::poll_fn(move |cx| {
        ready!(Pin::new(&mut shielded.block).poll_enter(cx, || Birth::new(Flags::SHIELD, site)));
        let ended = ready!(shielded.poll(cx));
        deliver(cx, ended)
    })
}

/// Like [`non_cancellable`], for a block that borrows.
///
/// # Cancellation
/// It returns the block's value, and the caller stops at its next suspension. If foreign code drops
/// this future, the block is dropped with it.
#[track_caller]
pub fn defer_cancellation<T>(block: impl Future<Output = T>) -> impl Future<Output = T> {
    let site = Location::caller();
    Plain::new(block, move || Birth::new(Flags::SHIELD, site))
}

/// An owned block in a shield. It is boxed, so that a foreign drop can pass it on as it is.
pub(super) struct Shielded<F, R, T> {
    block: Block<Pin<Box<F>>, T>,
    split: fn(R) -> Split<T>,
    /// Finds the error in an output that no caller is left to receive.
    salvage: fn(R) -> Split<()>,
    /// Made where `F`'s bounds are known; a type with those bounds is harder to prove `Send`.
    pass_on: fn(&mut Self),
}

impl<F: Future<Output = R> + Send + 'static, R: 'static, T> Shielded<F, R, T> {
    pub(super) fn new(block: F, split: fn(R) -> Split<T>, salvage: fn(R) -> Split<()>) -> Self {
        Self { block: Block::new(Box::pin(block)), split, salvage, pass_on: Self::pass_on }
    }

    /// Opens the shield of a cleanup, even in a cancelled frame.
    pub(super) fn force_open(mut self, site: Site) -> Self {
        let frame = open_hold(Birth::new(Flags::SHIELD, site));
        frame.node().mark_as_cleanup();
        Pin::new(&mut self.block).open(frame);
        self
    }

    pub(super) fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Ended<T>> {
        Pin::new(&mut self.block).poll_with(cx, self.split, |_, _| {}).map(|(ended, _)| ended)
    }

    fn pass_on(&mut self) {
        let salvage = self.salvage;
        if let Some((frame, block)) = Pin::new(&mut self.block).dismantle() {
            frame.bequeath(async move {
                match block {
                    Some(block) => salvage(block.await),
                    None => Ok(()),
                }
            });
        }
    }
}

impl<F, R, T> Drop for Shielded<F, R, T> {
    fn drop(&mut self) {
        (self.pass_on)(self);
    }
}
