//! Reading a flow from a loop.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use pin_project_lite::pin_project;

use super::Drain;
use super::queue::Queue;
use crate::flow::engine::ScopedCallback;
use crate::flow::engine::{Flowed, Sink, checkpoint, give_up};
use crate::flow::inline::once::Call;
use crate::frame::Enclosing;
use crate::job::CancelCause;
use crate::wait::{Key, WaitList, Wakes, with_waker};

/// Reads the values of a flow, in the body of [`Flow::with_cursor`](crate::flow::Flow::with_cursor).
pub struct Cursor<T>(ScopedCallback<Request, Reply<T>>);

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
        Next { cursor: self, place: None, has_waited: false }
    }
}

/// A reader gives up the place that it had, if any, with each request.
struct Request {
    place: Option<Key>,
    wants_value: bool,
}

enum Reply<T> {
    Ready(Option<T>),
    Waiting(Option<Key>),
}

struct Next<T> {
    cursor: Cursor<T>,
    place: Option<Key>,
    has_waited: bool,
}

impl<T> Future for Next<T> {
    type Output = Option<T>;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        ready!(checkpoint(cx));
        let request = Request { place: self.place.take(), wants_value: true };
        match self.cursor.0.call(request, cx).expect(
            "a `Cursor` was read outside the body of its `with_cursor`: to read a flow in \
             another task, use `produce_in` or `into_stream`",
        ) {
            Reply::Ready(value) => {
                self.has_waited = false;
                Poll::Ready(value)
            }
            Reply::Waiting(place) => {
                (self.place, self.has_waited) = (place, true);
                Poll::Pending
            }
        }
    }
}

impl<T> Drop for Next<T> {
    #[inline]
    fn drop(&mut self) {
        if self.has_waited {
            let request = Request { place: self.place, wants_value: false };
            self.cursor.0.call(request, &mut Context::from_waker(Waker::noop()));
        }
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
        readers: WaitList<()>,
    }
}

impl<C: FnOnce(Cursor<T>) -> Fut, Fut, T> Reading<C, Fut, T> {
    pub(in crate::flow) fn new(body: C) -> Self {
        let cursor = Cursor(ScopedCallback::new());
        Self {
            body: Call::new(body, cursor, |body, cursor| body(cursor)),
            cursor,
            readers: WaitList::new(),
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
        let readers = this.readers;
        if readers.waiting() > 0 && (queue.has_values() || queue.is_spent()) {
            Wakes::after(|wakes| while readers.notify(wakes).is_some() {});
        }
        let (own, mut is_reading) = (cx.waker(), false);
        let polled = Enclosing::with(|frame| {
            let mut next = |request: Request, cx: &mut Context<'_>| {
                if let Some(key) = request.place {
                    Wakes::after(|wakes| readers.leave(key, wakes));
                }
                is_reading = request.wants_value;
                if !request.wants_value {
                    return Reply::Waiting(None);
                }
                if let Some(value) = queue.take() {
                    return Reply::Ready(Some(value));
                }
                if queue.has_failed() {
                    if !frame.is_cancelled() {
                        frame.cancel(CancelCause::Failure);
                    }
                    if give_up(cx).is_pending() {
                        return Reply::Waiting(None);
                    }
                }
                if queue.is_spent() {
                    return Reply::Ready(None);
                }
                queue.want(1);
                Reply::Waiting((!own.will_wake(cx.waker())).then(|| {
                    let key = readers.occupy(());
                    with_waker(cx.waker(), |waker| {
                        Wakes::after(|wakes| readers.wait(key, waker, None, false, wakes))
                    });
                    key
                }))
            };
            this.cursor.0.offer(&mut next, || this.body.poll(&mut Context::from_waker(own)))
        });
        if !is_reading && readers.waiting() == 0 {
            // A value that was kept for a read would be stale by the next.
            queue.want(0);
            queue.shed();
        }
        sink.emit(ready!(polled), None, cx).map_err(Into::into)
    }
}
