//! The sending side.

use std::error::Error;
use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::shared::{Sending, Shared};
use super::{Closed, Mode, SendError, TrySendError};
use crate::frame::current;
use crate::inspect::End;
use crate::job::{Waiting, budget};
use crate::sys::send::{self, Send};
use crate::sys::sync::Ordering;
use crate::sys::with_threads;
use crate::wait::block_on;

/// Sends values. Clone it for more senders; dropping the last closes the channel.
#[doc(alias = "SendChannel")]
pub struct Sender<T>(pub(super) Arc<Shared<T>>);

impl<T> Sender<T> {
    pub(super) fn new(shared: Arc<Shared<T>>) -> Self {
        shared.senders.fetch_add(1, Ordering::Relaxed);
        shared.users.forget(End::Sending);
        Self(shared)
    }

    /// Sends `value`, waiting for room. With no buffer it waits until a receiver owns the value.
    ///
    /// # Errors
    /// Gives the value back if the channel was closed before the send began to wait, or is
    /// cancelled while it waits.
    ///
    /// # Cancellation
    /// A value that has not been taken is never received: it goes to the channel's
    /// [hook](super::Builder::on_undelivered). To keep it, use [`send_from`](Self::send_from).
    #[inline]
    pub fn send(&self, value: T) -> impl Future<Output = Result<(), SendError<T>>> + Unpin {
        SendOwned { sending: Sending::new(&self.0), value: Some(value) }
    }

    /// Like [`send`](Self::send), for the value in `slot`, which is empty afterwards exactly if the
    /// value was sent. An empty slot succeeds at once.
    ///
    /// # Errors
    /// As `send` does. The value is still in `slot`.
    ///
    /// # Cancellation
    /// A value that has not been taken is back in `slot` when this future has been dropped.
    #[inline]
    pub fn send_from<'a>(
        &'a self,
        slot: &'a mut Option<T>,
    ) -> impl Future<Output = Result<(), Closed>> + Unpin {
        self.sending_from(slot)
    }

    pub(crate) fn sending_from<'a>(&'a self, slot: &'a mut Option<T>) -> SendFrom<'a, T> {
        SendFrom { sending: Sending::new(&self.0), is_empty: slot.is_none(), slot }
    }

    /// Sends `value` if that needs no waiting.
    ///
    /// With no buffer it succeeds if a receiver is waiting. Should that receiver be cancelled before
    /// it next runs, the value stays in the channel for another.
    ///
    /// # Errors
    /// Gives the value back if the channel is full or closed.
    #[inline]
    pub fn try_send(&self, value: T) -> Result<(), TrySendError<T>> {
        self.0.try_send(value)
    }

    with_threads! {
        /// Like [`send`](Self::send), but blocks the thread. Call it from a plain thread or on `io`. It
        /// does not notice a coroutine's cancellation; dropping or cancelling the receivers ends it.
        ///
        /// # Errors
        /// As `send` does.
        #[doc(alias = "trySendBlocking")]
        pub fn send_blocking(&self, value: T) -> Result<(), SendError<T>> {
            block_on(self.send(value))
        }
    }

    /// Refuses further sends. Buffered values, and those of senders that are already waiting, are
    /// still received. Returns whether this call closed the channel.
    pub fn close(&self) -> bool {
        self.0.close(Closed::by_sender(None))
    }

    /// Like [`close`](Self::close), with a [cause](Closed::cause) that senders see at once, and
    /// receivers after the last value.
    pub fn close_with(&self, cause: impl Into<Box<dyn Error + std::marker::Send + Sync>>) -> bool {
        self.0.close(Closed::by_sender(Some(cause.into())))
    }

    /// Whether a new send would be refused.
    #[doc(alias = "isClosedForSend")]
    pub fn is_closed(&self) -> bool {
        self.0.closed().is_some()
    }

    /// Waits until a new send would be refused, as when the last receiver has been dropped, and tells why.
    /// [Race](crate::race) it with the work, to stop when nobody wants the results.
    ///
    /// # Cancellation
    /// It stops waiting.
    pub fn closed(&self) -> impl Future<Output = Closed> + Unpin {
        let (channel, mut has_paused) = (&*self.0, false);
        let mut has_closed = channel.has_closed.opened();
        poll_fn(move |cx| {
            ready!(budget::spend(cx));
            if Pin::new(&mut has_closed).poll(cx).is_pending() {
                current::note(Waiting::Closing.on_object(channel));
                return Poll::Pending;
            }
            channel.poll_may_refuse(&mut has_paused, cx).map(|()| channel.why_closed())
        })
    }

    /// Calls `callback` once, when the channel is closed or cancelled; at once if it already is. It
    /// should not block, and its panic goes to the failure handler.
    #[doc(alias = "invokeOnClose")]
    pub fn on_close(&self, callback: impl FnOnce(&Closed) + Send + 'static) {
        let callback = send::wrap(callback);
        self.0.on_close(Box::new(|closed| send::unwrap(callback)(closed)));
    }
}

impl<T> Clone for Sender<T> {
    fn clone(&self) -> Self {
        Self::new(self.0.clone())
    }
}

impl<T> Drop for Sender<T> {
    fn drop(&mut self) {
        // Before the count falls, so that whoever closes the channel sees it.
        if self.0.senders.load(Ordering::Relaxed) > 1 {
            self.0.note_drop();
        }
        match self.0.senders.fetch_sub(1, Ordering::AcqRel) {
            1 => self.0.close_by_drop(Closed::by_sender(None)),
            2 => self.0.users.forget(End::Sending),
            _ => {}
        }
    }
}

impl<T> fmt::Debug for Sender<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Sender").field("is_closed", &self.is_closed()).finish()
    }
}

struct SendOwned<'a, T> {
    sending: Sending<'a, T>,
    value: Option<T>,
}

impl<T> Unpin for SendOwned<'_, T> {}

impl<T> Future for SendOwned<'_, T> {
    type Output = Result<(), SendError<T>>;

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let Self { sending, value } = self.get_mut();
        ready!(sending.channel.subject.spend(cx));
        ready!(sending.poll(value, Mode::Plain, cx));
        Poll::Ready(match value.take() {
            None => Ok(()),
            Some(value) => Err(SendError { value, closed: sending.channel.why_closed() }),
        })
    }
}

impl<T> Drop for SendOwned<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.sending.withdraw(&mut self.value);
        self.sending.channel.undeliver(self.value.take());
    }
}

pub(crate) struct SendFrom<'a, T> {
    pub(crate) sending: Sending<'a, T>,
    slot: &'a mut Option<T>,
    is_empty: bool,
}

impl<T> SendFrom<'_, T> {
    /// Not for [`Mode::Register`].
    #[inline]
    pub(crate) fn poll_in(&mut self, mode: Mode<'_>, cx: &Context<'_>) -> Poll<Result<(), Closed>> {
        self.register(mode, cx).map(|()| self.sending.result(self.slot))
    }

    #[inline]
    pub(crate) fn register(&mut self, mode: Mode<'_>, cx: &Context<'_>) -> Poll<()> {
        if self.is_empty { Poll::Ready(()) } else { self.sending.poll(self.slot, mode, cx) }
    }

    #[inline]
    pub(crate) fn withdraw(&mut self) {
        self.sending.withdraw(self.slot);
    }
}

impl<T> Future for SendFrom<'_, T> {
    type Output = Result<(), Closed>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        ready!(self.sending.channel.subject.spend(cx));
        self.get_mut().poll_in(Mode::Plain, cx)
    }
}

impl<T> Drop for SendFrom<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.withdraw();
    }
}
