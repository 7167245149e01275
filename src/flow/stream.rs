//! A flow as a `Stream`.

use std::fmt;
use std::future::poll_fn;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::Stream;

use super::concurrent::producers::Refusing;
use super::engine::{Exit, Fresh, Holding, Running, Sink, Stage};
use super::{Flow, FlowError, FlowOutput};
use crate::frame::{Frame, Role, current};
use crate::job::{CancelCause, Site};

/// What [`Flow::into_stream`] returns. Its items are plain values if the flow cannot fail, and
/// otherwise `Result`s, of which an `Err` is the last.
///
/// The flow runs only while the stream is being polled. A timeout or a `select` around one `next`
/// does not cancel it. To end it early, [`stop`](Self::stop) it: a drop cannot wait, so
/// its cleanup runs later, under the enclosing job or [`shutdown`](crate::shutdown).
#[must_use = "streams do nothing unless polled"]
pub struct FlowStream<F, T> {
    flow: Pin<Box<Option<F>>>,
    stage: Fresh<Stage>,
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
            stage: Fresh::default(),
            outlet,
            site: Location::caller(),
        }
    }

    #[inline]
    fn poll_exit(&mut self, cx: &mut Context<'_>) -> Poll<Exit> {
        self.stage.get().poll(cx, &mut Running(self.flow.as_mut(), &mut self.outlet))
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
        let frame = &mut self.stage.get().frame;
        let is_running = frame.is_under_way();
        frame.cancel(CancelCause::Unwanted);
        // From now on, whoever polls it waits for it.
        frame.set_role(Role::Flow);
        poll_fn(move |cx| {
            self.outlet.abort();
            self.outlet.emitter.wake_before_polling(cx);
            let (stage, refusing) = (self.stage.get(), &mut Refusing);
            let running = &mut Running(self.flow.as_mut(), refusing);
            let failure = if is_running { ready!(stage.poll(cx, running)).failure() } else { None };
            Poll::Ready(F::Error::output(failure.map_or(Ok(()), Err)))
        })
    }
}

impl<F: Flow<Item = T>, T> Stream for FlowStream<F, T> {
    type Item = FlowOutput<T, F::Error>;

    #[inline]
    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let this = self.get_mut();
        let frame = &mut this.stage.get().frame;
        if !frame.has_begun() {
            *frame = Frame::new(Role::Apart, this.site).in_env(current::shared_env());
        }
        this.outlet.emitter.wake_before_polling(cx);
        let next = current::forgetting_waits_if_ready(|| match this.poll_exit(cx) {
            Poll::Ready(exit) => Poll::Ready(exit.failure().map(Err)),
            Poll::Pending => this
                .outlet
                .value
                .take()
                .map_or(Poll::Pending, |it| Poll::Ready(Some(Ok(it.into_value())))),
        });
        next.map(|next| next.map(F::Error::output))
    }
}

impl<F, T> Drop for FlowStream<F, T> {
    fn drop(&mut self) {
        let frame = &mut self.stage.get().frame;
        if frame.is_under_way() {
            frame.abandon(|| self.flow.set(None));
        }
    }
}

impl<F, T> fmt::Debug for FlowStream<F, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("FlowStream").field(&format_args!("{}", self.site)).finish()
    }
}
