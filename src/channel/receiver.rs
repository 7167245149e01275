//! The receiving side.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use futures_util::Stream;

use super::shared::{Receiving, Shared};
use super::state::State;
use super::{Closed, Mode, TryRecvError};
use crate::inspect::End;
use crate::sys::sync::{Mutex, Ordering};
use crate::sys::with_threads;
use crate::wait::{Key, block_on};

/// Receives values. Clone it for more receivers; dropping the last cancels the channel.
///
/// It is also a [`Stream`], which ends when the channel is drained; [`recv`](Self::recv) then tells
/// why. A stream that has been polled keeps its place in line, and a value that is handed to it,
/// until it is polled again or dropped, or the same handle receives in another way.
#[doc(alias = "ReceiveChannel")]
pub struct Receiver<T> {
    pub(crate) shared: Arc<Shared<T>>,
    /// The stream's place. Any other receive on this handle first gives it up.
    streaming: Mutex<Option<Key>>,
    has_streamed: bool,
    stream_has_paused: bool,
}

impl<T> Receiver<T> {
    pub(super) fn new(shared: Arc<Shared<T>>) -> Self {
        shared.receivers.fetch_add(1, Ordering::Relaxed);
        shared.users.forget(End::Receiving);
        Self {
            shared,
            streaming: Default::default(),
            has_streamed: false,
            stream_has_paused: false,
        }
    }

    #[inline]
    fn channel(&self) -> &Shared<T> {
        if self.has_streamed {
            self.stop_streaming();
        }
        &self.shared
    }

    #[cold]
    fn stop_streaming(&self) {
        let mut place = self.streaming.lock().take();
        self.shared.withdraw_recv(&mut place);
    }

    /// Leaves the stream in line, and tells `look` whether it has been handed a value.
    fn inspect<R>(&self, look: impl FnOnce(&State<T>, bool) -> R) -> R {
        let place = self.streaming.lock();
        self.shared.with(|state, _| {
            let holds_value = place.is_some_and(|key| state.holds_value(key));
            look(state, holds_value)
        })
    }

    #[inline]
    pub(crate) fn receiving(&self) -> Receiving<'_, T> {
        Receiving::new(self.channel())
    }

    /// Waits for the next value.
    ///
    /// # Errors
    /// If the channel is closed and drained.
    ///
    /// # Cancellation
    /// Nothing is received: a value that was on its way goes back to the front of the channel.
    #[doc(alias = "receive", alias = "receiveCatching")]
    #[inline]
    pub fn recv(&self) -> impl Future<Output = Result<T, Closed>> + Unpin {
        Recv(self.receiving())
    }

    /// Waits for a value, and appends it and those that are ready after it to `batch`, at most
    /// `limit` in all. Returns how many.
    ///
    /// # Errors
    /// If the channel is closed and drained.
    ///
    /// # Panics
    /// If `limit` is zero.
    ///
    /// # Cancellation
    /// Nothing is received.
    #[track_caller]
    pub fn recv_many(
        &self,
        batch: &mut Vec<T>,
        limit: usize,
    ) -> impl Future<Output = Result<usize, Closed>> {
        /// Values taken for each taking of the lock.
        const CHUNK: usize = 256;
        assert!(limit > 0, "`recv_many` needs a limit of at least 1");
        async move {
            let before = batch.len();
            batch.push(self.recv().await?);
            loop {
                let (had, wanted) = (batch.len(), CHUNK.min(limit - (batch.len() - before)));
                self.shared.take_up_to(wanted, |value| batch.push(value));
                if batch.len() - had < CHUNK {
                    return Ok(batch.len() - before);
                }
            }
        }
    }

    /// Takes the next value if that needs no waiting.
    ///
    /// # Errors
    /// If the channel is empty, or closed and drained.
    #[doc(alias = "tryReceive")]
    #[inline]
    pub fn try_recv(&self) -> Result<T, TryRecvError> {
        self.channel().try_recv()
    }

    with_threads! {
        /// Like [`recv`](Self::recv), but blocks the thread. Call it from a plain thread or on `io`. It
        /// does not notice a coroutine's cancellation; closing the channel ends it.
        ///
        /// # Errors
        /// As `recv` does.
        pub fn recv_blocking(&self) -> Result<T, Closed> {
            block_on(self.recv())
        }
    }

    /// Closes the channel, discards its buffer, and gives waiting senders their values back.
    pub fn cancel(&self) {
        self.shared.close(Closed::by_receiver(None));
    }

    pub(crate) fn closed(&self) -> Option<Closed> {
        self.shared.closed_with()
    }

    /// Like [`Sender::close`](super::Sender::close).
    pub(crate) fn refuse_sends(&self) {
        self.shared.close(Closed::by_sender(None));
    }

    /// Whether it is closed and drained.
    #[doc(alias = "isClosedForReceive")]
    pub fn is_closed(&self) -> bool {
        self.inspect(|state, holds_value| state.is_drained() && !holds_value)
            && !self.shared.is_end_in_doubt()
    }

    /// How many values are in the buffer.
    pub fn len(&self) -> usize {
        self.inspect(|state, holds_value| state.len() + usize::from(holds_value))
    }

    /// Whether the buffer is empty.
    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }
}

struct Recv<'a, T>(Receiving<'a, T>);

impl<T> Future for Recv<'_, T> {
    type Output = Result<T, Closed>;

    #[inline(always)]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        ready!(self.0.channel.subject.spend(cx));
        self.0.poll(Mode::Plain, cx)
    }
}

impl<T> Stream for Receiver<T> {
    type Item = T;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        ready!(self.shared.subject.spend(cx));
        let this = self.get_mut();
        let mut place =
            std::mem::take(&mut this.has_streamed).then(|| this.streaming.lock().take()).flatten();
        let polled = this.shared.poll_recv(&mut place, Mode::Plain, cx);
        if place.is_some() {
            (*this.streaming.lock(), this.has_streamed) = (place, true);
        }
        if matches!(polled, Poll::Ready(None)) {
            ready!(this.shared.poll_may_refuse(&mut this.stream_has_paused, cx));
        }
        polled
    }
}

impl<T> Clone for Receiver<T> {
    fn clone(&self) -> Self {
        Self::new(self.shared.clone())
    }
}

impl<T> Drop for Receiver<T> {
    fn drop(&mut self) {
        match self.channel().receivers.fetch_sub(1, Ordering::AcqRel) {
            1 => self.shared.close_by_drop(Closed::by_receiver(None)),
            2 => self.shared.users.forget(End::Receiving),
            _ => {}
        }
    }
}

impl<T> fmt::Debug for Receiver<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (len, is_closed) = self.shared.with(|state, _| (state.len(), state.is_drained()));
        f.debug_struct("Receiver").field("len", &len).field("is_closed", &is_closed).finish()
    }
}
