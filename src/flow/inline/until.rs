//! Ending a flow on a signal.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::chain::Noting;
use crate::flow::Flow;
use crate::flow::engine::{
    Exit, Flowed, Fresh, HANDLED, Halt, Handled, Outlet, Running, Sink, Source, Stage, Stop,
    may_start,
};
use crate::job::{Body, CancelCause};

pin_project! {
    #[derive(Clone)]
    #[must_use = "a flow does nothing until it is collected"]
    pub struct TakeUntil<F, Fut> {
        // `None` once it has come.
        #[pin]
        signal: Option<Fut>,
        #[pin]
        upstream: Option<F>,
        stage: Fresh<Stage>,
        outlet: Outlet,
    }
}

impl<F, Fut> TakeUntil<F, Fut> {
    pub(in crate::flow) fn new(upstream: F, signal: Fut) -> Self {
        let (stage, outlet) = Default::default();
        Self { signal: Some(signal), upstream: Some(upstream), stage, outlet }
    }
}

fn has_come(mut signal: Pin<&mut Option<impl Future>>, cx: &mut Context<'_>) -> bool {
    if signal.as_mut().as_pin_mut().is_some_and(|signal| signal.poll(cx).is_ready()) {
        signal.set(None);
    }
    signal.is_none()
}

impl<F: Flow, Fut: Future> Flow for TakeUntil<F, Fut> {
    type Item = F::Item;
    type Error = F::Error;

    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<F::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let mut this = self.project();
        let stage = this.stage.get();
        if may_start().is_ready()
            && has_come(this.signal.as_mut(), cx)
            && matches!(this.outlet, Outlet::Free)
        {
            if !stage.frame.has_begun() {
                return Poll::Ready(Ok(()));
            }
            stage.frame.cancel(CancelCause::Unwanted);
        }
        let sink = Noting { has_emitted: &mut false, outlet: this.outlet, sink };
        let mut listening = Listening { signal: this.signal, sink };
        let failure =
            match ready!(stage.poll(cx, &mut WithSignal(Running(this.upstream, &mut listening)))) {
                Exit::Cancelled => return stage.frame.unwound(cx),
                exit => exit.failure().map(|failure| failure.unless_panic()),
            };
        let stop = if let Outlet::Stopped(stop) = *this.outlet { Some(stop) } else { None };
        Poll::Ready(Halt { stop, failure }.into_flowed())
    }
}

/// The signal is dropped in the upstream's frame, which so waits for any cleanup that it leaves.
struct WithSignal<'a, 'b, F, Fut, S>(Running<'a, F, Listening<'b, Fut, S>>);

impl<F: Flow, Fut: Future, S: Sink<F::Item>> Body for WithSignal<'_, '_, F, Fut, S> {
    type Output = Flowed;

    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Flowed> {
        self.0.poll(cx)
    }

    fn discard(&mut self) {
        self.0.discard();
        self.0.1.signal.set(None);
    }
}

struct Listening<'a, Fut, S> {
    signal: Pin<&'a mut Option<Fut>>,
    sink: S,
}

impl<Fut: Future, S> Listening<'_, Fut, S> {
    fn verdict(&mut self, cx: &mut Context<'_>) -> Handled {
        if may_start().is_ready() && has_come(self.signal.as_mut(), cx) {
            Poll::Ready(Err(Stop(CancelCause::Unwanted)))
        } else {
            HANDLED
        }
    }
}

impl<T, Fut: Future, S: Sink<T>> Sink<T> for Listening<'_, Fut, S> {
    fn emit(&mut self, item: T, source: Source<'_, T>, cx: &mut Context<'_>) -> Handled {
        ready!(self.sink.emit(item, source, cx))?;
        self.verdict(cx)
    }

    fn resume(&mut self, cx: &mut Context<'_>) -> Handled {
        ready!(self.sink.resume(cx))?;
        self.verdict(cx)
    }

    fn abort(&mut self) {
        self.sink.abort();
    }

    fn is_closing(&self) -> bool {
        self.signal.is_none() || self.sink.is_closing()
    }
}
