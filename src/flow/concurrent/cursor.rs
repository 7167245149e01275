//! Reading a flow from a loop.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use pin_project_lite::pin_project;

use super::Drain;
use super::queue::Queue;
use crate::flow::engine::{Flowed, Sink, checkpoint, give_up};
use crate::flow::inline::once::Call;
use crate::job::{CancelCause, current};
use crate::platform::callee::Callee;

/// Reads the values of a flow, in the body of [`Flow::with_cursor`](crate::flow::Flow::with_cursor).
pub struct Cursor<T>(Callee<(), Poll<Option<T>>>);

impl<T> Cursor<T> {
    /// Waits for the next value, and gives `None` once the flow has completed. If the flow has
    /// failed, the body is cancelled here.
    ///
    /// # Panics
    /// Outside the task that runs the body.
    ///
    /// # Cancellation
    /// No value is lost, and the flow is not affected.
    #[inline]
    pub fn next(self) -> impl Future<Output = Option<T>> + Send + Unpin {
        poll_fn(move |cx| {
            ready!(checkpoint(cx));
            self.0.call((), cx).expect(
                "a `Cursor` was read outside the body of its `with_cursor`: to read a flow in \
                 another task, use `produce_in` or `into_stream`",
            )
        })
    }
}

impl<T> Clone for Cursor<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Cursor<T> {}

impl<T> fmt::Debug for Cursor<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Cursor").finish_non_exhaustive()
    }
}

pin_project! {
    /// Runs the body, and emits its output.
    pub struct Reading<C, Fut, T> {
        #[pin]
        body: Call<C, Cursor<T>, Fut>,
        cursor: Cursor<T>,
        // Those who wait, other than through the body's own waker.
        readers: Vec<Waker>,
    }
}

impl<C: FnOnce(Cursor<T>) -> Fut, Fut, T> Reading<C, Fut, T> {
    pub(in crate::flow) fn new(body: C) -> Self {
        let cursor = Cursor(Callee::new());
        Self {
            body: Call::new(body, cursor, |body, cursor| body(cursor)),
            cursor,
            readers: Vec::new(),
        }
    }
}

impl<C, Fut: Future, T> Drain<T> for Reading<C, Fut, T> {
    type Item = Fut::Output;

    fn poll_drain(
        self: Pin<&mut Self>,
        queue: &mut Queue<T>,
        sink: &mut impl Sink<Fut::Output>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let this = self.project();
        if queue.has_values() || queue.is_spent() {
            this.readers.drain(..).for_each(Waker::wake);
        }
        let own = cx.waker();
        let output = ready!(current::with(|frame| {
            let mut next = |(), cx: &mut Context<'_>| {
                if let Some(value) = queue.take() {
                    return Poll::Ready(Some(value));
                }
                if queue.has_failed() {
                    frame.inspect(|frame| frame.cancel(CancelCause::Failure));
                    return give_up(cx).map(|()| None);
                }
                if queue.is_spent() {
                    return Poll::Ready(None);
                }
                queue.want(1);
                let is_known = |waker: &Waker| waker.will_wake(cx.waker());
                if !is_known(own) && !this.readers.last().is_some_and(is_known) {
                    this.readers.push(cx.waker().clone());
                }
                Poll::Pending
            };
            this.cursor.0.offer(&mut next, || this.body.poll(&mut Context::from_waker(own)))
        }));
        sink.emit(output, cx).map_err(Into::into)
    }
}
