//! A flow as a `Stream`.

use std::fmt;
use std::future::poll_fn;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::Stream;

use super::engine::{Enclosure, Exit, Fresh, Holding, Running};
use super::{Flow, FlowError, FlowOutput};
use crate::job::{CancelCause, Site};

/// What [`Flow::into_stream`] returns. Its items are plain values if the flow cannot fail, and
/// otherwise `Result`s, of which an `Err` is the last.
///
/// The flow runs only while the stream is being polled. A timeout or a `select` around one `next`
/// does not cancel it. To end it early, [`stop`](Self::stop) it: dropping it is a foreign drop, so
/// its cleanup runs later, under the enclosing job or [`shutdown`](crate::shutdown).
#[must_use = "streams do nothing unless polled"]
pub struct FlowStream<F, T> {
    flow: Pin<Box<Option<F>>>,
    enclosure: Fresh<Enclosure>,
    outlet: Holding<T>,
    site: Site,
}

impl<F, T> Unpin for FlowStream<F, T> {}

impl<F: Flow<Item = T>, T> FlowStream<F, T> {
    #[track_caller]
    pub(super) fn new(flow: F) -> Self {
        let outlet = Holding::default();
        Self {
            flow: Box::pin(Some(flow)),
            enclosure: Fresh::default(),
            outlet,
            site: Location::caller(),
        }
    }

    #[inline]
    fn poll_exit(&mut self, cx: &mut Context<'_>) -> Poll<Exit> {
        self.enclosure.get().poll(cx, &mut Running(self.flow.as_mut(), &mut self.outlet))
    }

    /// Cancels the flow, and waits for its cleanup. It gives that cleanup's failure if the flow can
    /// have one.
    ///
    /// # Cancellation
    /// The caller still waits for the cleanup.
    pub fn stop<R>(mut self) -> impl Future<Output = R> + Unpin
    where
        F::Error: FlowError<Output<()> = R>,
    {
        let enclosure = self.enclosure.get();
        let is_running = !enclosure.is_new() && !enclosure.has_exited();
        enclosure.cancel(CancelCause::Unwanted);
        enclosure.rejoin();
        poll_fn(move |cx| {
            let failure = if is_running { ready!(self.poll_exit(cx)).failure() } else { None };
            Poll::Ready(F::Error::output(failure.map_or(Ok(()), Err)))
        })
    }
}

impl<F: Flow<Item = T>, T> Stream for FlowStream<F, T> {
    type Item = FlowOutput<T, F::Error>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        if this.enclosure.get().is_new() {
            this.enclosure.get().open_apart(this.site);
        }
        this.outlet.emitter.wake_before_polling(cx);
        let next = match this.poll_exit(cx) {
            Poll::Ready(exit) => exit.failure().map(Err),
            Poll::Pending => {
                Some(Ok(ready!(this.outlet.value.take().map_or(Poll::Pending, Poll::Ready))))
            }
        };
        Poll::Ready(next.map(F::Error::output))
    }
}

impl<F, T> fmt::Debug for FlowStream<F, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FlowStream").field(&format_args!("{}", self.site)).finish()
    }
}
