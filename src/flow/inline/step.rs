//! Operators that deal with a value without waiting.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use crate::flow::engine::{
    Flowed, Fresh, HANDLED, Halt, Handled, Sink, Source, clone_recipe, may_start,
};
use crate::flow::{Flow, FlowError};
use crate::job::Undelivered;

pub(in crate::flow) type Stepping<T> = Result<Option<T>, Undelivered>;

pub trait Step<T> {
    type Item;

    /// What to emit before the upstream starts.
    #[inline]
    fn begin(&mut self) -> Option<Self::Item> {
        None
    }

    fn step(&mut self, item: T, source: Source<'_, T>) -> Stepping<Self::Item>;

    /// The source of what it makes of a value from `source`.
    #[inline]
    fn source(_: Source<'_, T>) -> Source<'_, Self::Item> {
        None
    }

    /// Whether to stop the upstream, now that the latest value has been dealt with.
    #[inline]
    fn is_done(&self) -> bool {
        false
    }

    /// What to emit after the upstream has completed, or has been stopped by `is_done`.
    #[inline]
    fn end(&mut self) -> Option<Self::Item> {
        None
    }
}

#[derive(Default)]
enum Phase {
    #[default]
    New,
    Beginning,
    Running,
    Ending,
}

#[derive(Default)]
struct Progress {
    phase: Phase,
    own: Option<Halt>,
}

pin_project! {
    #[must_use = "a flow does nothing until it is collected"]
    pub struct Stepped<F, Op, E> {
        op: Op,
        #[pin]
        upstream: F,
        progress: Fresh<Progress>,
        error: PhantomData<fn() -> E>,
    }
}

clone_recipe!(Stepped<F, Op; E> { op, upstream, progress, error });

impl<F, Op, E> Stepped<F, Op, E> {
    #[inline]
    pub(in crate::flow) fn new(upstream: F, op: Op) -> Self {
        Self { op, upstream, progress: Fresh::default(), error: PhantomData }
    }
}

impl<F: Flow, Op: Step<F::Item>, E: FlowError> Flow for Stepped<F, Op, E> {
    type Item = Op::Item;
    type Error = E;

    #[inline]
    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<Op::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let this = self.project();
        let (op, Progress { phase, own }) = (this.op, this.progress.get());
        match phase {
            Phase::New if op.is_done() => return Poll::Ready(Ok(())),
            Phase::New => {
                if let Some(first) = op.begin() {
                    ready!(may_start());
                    *phase = Phase::Beginning;
                    ready!(sink.emit(first, None, cx))?;
                }
            }
            Phase::Beginning => ready!(sink.resume(cx))?,
            Phase::Running => {}
            Phase::Ending => return sink.resume(cx).map_err(Into::into),
        }
        *phase = Phase::Running;
        let flowed = ready!(this.upstream.poll_flow(&mut Stepper { op, own, sink }, cx));
        Halt::conclude(own.take(), flowed)?;
        *phase = Phase::Ending;
        op.end().map_or(HANDLED, |last| sink.emit(last, None, cx)).map_err(Into::into)
    }
}

struct Stepper<'a, Op, S> {
    op: &'a mut Op,
    own: &'a mut Option<Halt>,
    sink: &'a mut S,
}

impl<Op, S> Stepper<'_, Op, S> {
    #[cold]
    fn halt(&mut self, why: Halt) -> Handled {
        Poll::Ready(Err(self.own.insert(why).as_stop()))
    }
}

impl<T, Op: Step<T>, S: Sink<Op::Item>> Sink<T> for Stepper<'_, Op, S> {
    #[inline]
    fn emit(&mut self, item: T, source: Source<'_, T>, cx: &mut Context<'_>) -> Handled {
        match self.op.step(item, source) {
            Ok(Some(item)) => ready!(self.sink.emit(item, Op::source(source), cx))?,
            Ok(None) => {}
            Err(failure) => return self.halt(failure.into()),
        }
        if self.op.is_done() { self.halt(Halt::default()) } else { HANDLED }
    }

    #[inline]
    fn resume(&mut self, cx: &mut Context<'_>) -> Handled {
        ready!(self.sink.resume(cx))?;
        if self.op.is_done() { self.halt(Halt::default()) } else { HANDLED }
    }

    #[inline]
    fn abort(&mut self) {
        self.sink.abort();
    }

    #[inline]
    fn is_closing(&self) -> bool {
        self.sink.is_closing()
    }
}
