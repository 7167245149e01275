//! Making channels.

use std::fmt;
use std::sync::Arc;

use super::shared::{Hook, Shared};
use super::{Receiver, Sender};
use crate::sys::send::{self, Send, Sync};

/// A channel with no buffer: a send returns only when a receiver owns the value.
pub fn rendezvous<T>() -> (Sender<T>, Receiver<T>) {
    bounded(0)
}

/// A channel whose senders wait while it holds `capacity` values. Nothing is allocated in advance,
/// and zero makes a [`rendezvous`].
pub fn bounded<T>(capacity: usize) -> (Sender<T>, Receiver<T>) {
    Builder::new(capacity).build()
}

/// A channel whose senders never wait.
#[doc(alias = "UNLIMITED")]
pub fn unbounded<T>() -> (Sender<T>, Receiver<T>) {
    bounded(usize::MAX)
}

/// A channel that keeps only the latest value, and whose senders never wait.
pub fn conflated<T>() -> (Sender<T>, Receiver<T>) {
    Builder::new(1).on_overflow(Overflow::DropOldest).build()
}

/// What a send does when the buffer is full.
#[doc(alias = "BufferOverflow")]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Overflow {
    /// It waits for room.
    #[default]
    Wait,
    /// It succeeds, and the value that has waited longest is dropped.
    DropOldest,
    /// It succeeds, and its own value is dropped.
    DropLatest,
}

/// Makes a channel with an overflow policy or a hook. A plain capacity converts into one.
///
/// ```
/// use coscope::channel::{Builder, Overflow};
///
/// let (prices, latest) = Builder::new(2)
///     .on_overflow(Overflow::DropOldest)
///     .on_undelivered(|stale: u32| assert_eq!(stale, 1))
///     .build();
/// for price in 1..=3 {
///     prices.try_send(price)?;
/// }
/// assert_eq!([latest.try_recv()?, latest.try_recv()?], [2, 3]);
/// # Ok::<(), Box<dyn std::error::Error>>(())
/// ```
#[must_use]
pub struct Builder<T> {
    capacity: usize,
    overflow: Overflow,
    undelivered: Option<Hook<T>>,
}

impl<T> Builder<T> {
    /// Starts from [`bounded(capacity)`](bounded).
    pub fn new(capacity: usize) -> Self {
        Self { capacity, overflow: Overflow::Wait, undelivered: None }
    }

    /// Sets the policy. One that drops needs a buffer, so it turns a capacity of zero into one.
    pub fn on_overflow(self, overflow: Overflow) -> Self {
        Self { overflow, ..self }
    }

    /// Gives `hook` each value that is neither received nor handed back to its sender: one that the
    /// policy drops, one in a cancelled [`send`](Sender::send), and those that cancelling the
    /// channel discards. So does a [flow](crate::flow::from_channel) whose operators drop a value.
    ///
    /// It is called on whichever thread lets go of the value, and should not block. Its panic goes
    /// to the failure handler.
    #[doc(alias = "onUndeliveredElement")]
    pub fn on_undelivered(self, hook: impl Fn(T) + Send + Sync + 'static) -> Self {
        Self { undelivered: Some(send::boxed(hook)), ..self }
    }

    /// Makes the channel.
    pub fn build(self) -> (Sender<T>, Receiver<T>) {
        let capacity = self.capacity.max(usize::from(self.overflow != Overflow::Wait));
        let shared = Arc::new(Shared::new(capacity, self.overflow, self.undelivered));
        (Sender::new(shared.clone()), Receiver::new(shared))
    }
}

impl<T> From<usize> for Builder<T> {
    fn from(capacity: usize) -> Self {
        Self::new(capacity)
    }
}

impl<T> fmt::Debug for Builder<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Builder")
            .field("capacity", &self.capacity)
            .field("overflow", &self.overflow)
            .finish_non_exhaustive()
    }
}
