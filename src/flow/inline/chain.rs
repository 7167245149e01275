//! Operators that act when their upstream has ended.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::block::{Emitter, Emitting};
use super::once::{Call, Ends, Once};
use crate::flow::engine::{
    Flowed, Fresh, Halt, Handled, Outlet, Sink, Source, clone_recipe, sealed::Sealed,
};
use crate::flow::{Ending, Flow, FlowError};
use crate::frame::{current, park};
use crate::job::Undelivered;

pin_project! {
    #[must_use = "a flow does nothing until it is collected"]
    pub struct Chain<F, G, E> {
        #[pin]
        second: G,
        #[pin]
        first: Option<F>,
        // A value from the first flow rules the second out.
        only_if_empty: bool,
        has_emitted: bool,
        error: PhantomData<fn() -> E>,
    }
}

clone_recipe!(Chain<F, G; E> { second, first, only_if_empty, has_emitted, error });

impl<F, G, E> Chain<F, G, E> {
    pub(in crate::flow) fn new(first: F, second: G, only_if_empty: bool) -> Self {
        Self { second, first: Some(first), only_if_empty, has_emitted: false, error: PhantomData }
    }
}

impl<F: Flow, G: Flow<Item = F::Item>, E: FlowError> Flow for Chain<F, G, E> {
    type Item = F::Item;
    type Error = E;

    #[inline]
    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<F::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let mut this = self.project();
        if let Some(first) = this.first.as_mut().as_pin_mut() {
            let outlet = &mut Outlet::Free;
            let mut noting = Noting { has_emitted: this.has_emitted, outlet, sink };
            ready!(first.poll_flow(&mut noting, cx))?;
            this.first.set(None);
            if *this.only_if_empty && *this.has_emitted {
                return Poll::Ready(Ok(()));
            }
        }
        this.second.poll_flow(sink, cx)
    }
}

/// Passes everything on, and keeps note of it.
pub(in crate::flow) struct Noting<'a, S> {
    pub(in crate::flow) has_emitted: &'a mut bool,
    pub(in crate::flow) outlet: &'a mut Outlet,
    pub(in crate::flow) sink: &'a mut S,
}

impl<T, S: Sink<T>> Sink<T> for Noting<'_, S> {
    #[inline]
    fn emit(&mut self, item: T, source: Source<'_, T>, cx: &mut Context<'_>) -> Handled {
        *self.has_emitted = true;
        self.outlet.note(|| self.sink.emit(item, source, cx))
    }

    #[inline]
    fn resume(&mut self, cx: &mut Context<'_>) -> Handled {
        self.outlet.note(|| self.sink.resume(cx))
    }

    #[inline]
    fn abort(&mut self) {
        self.outlet.note_abort();
        self.sink.abort();
    }

    #[inline]
    fn is_closing(&self) -> bool {
        self.sink.is_closing()
    }
}

type Caught<T> = (Undelivered, Emitter<T>);

pin_project! {
    #[must_use = "a flow does nothing until it is collected"]
    pub struct Catch<F, C, Fut, T, E> {
        // Called in its first poll, or cancellation could drop the error with an unpolled future.
        #[pin]
        recovery: Fresh<Option<Emitting<Once<Call<C, Caught<T>, Fut>, Ends>, T, E>>>,
        recover: Option<C>,
        // Keeps the closure out of the impl's bounds, where each `catch` doubles the time to compile.
        apply: fn(C, Caught<T>) -> Fut,
        #[pin]
        upstream: Option<F>,
    }
}

clone_recipe!(Catch<F, C; Fut, T, E> { recovery, recover, apply, upstream });

impl<F, C, Fut, T, E> Catch<F, C, Fut, T, E> {
    pub(in crate::flow) fn new(upstream: F, recover: C) -> Self
    where
        F: Flow,
        C: FnOnce(F::Error, Emitter<T>) -> Fut,
    {
        let apply = |recover: C, (failure, out): Caught<T>| recover(failure.raise(), out);
        Self { recovery: Fresh::default(), recover: Some(recover), apply, upstream: Some(upstream) }
    }
}

impl<F, C, Fut, T, E> Flow for Catch<F, C, Fut, T, E>
where
    F: Flow<Item = T>,
    Fut: Future<Output: Ending>,
    E: FlowError,
{
    type Item = T;
    type Error = E;

    #[inline]
    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<T>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let mut this = self.project();
        let mut recovery = this.recovery.pinned();
        if let Some(upstream) = this.upstream.as_mut().as_pin_mut() {
            let flowed = ready!(upstream.poll_flow(sink, cx));
            this.upstream.set(None);
            // A failure that comes too late to be caught has the wrong type to go on, so it is
            // reported.
            match (flowed, this.recover.take()) {
                (Err(Halt { stop: Some(stop), .. }), _) => return Poll::Ready(Err(stop.into())),
                (Err(Halt { failure: Some(failure), .. }), Some(recover)) => {
                    if !current::must_stop(cx) {
                        let start =
                            |out| Once::new(Call::new(recover, (failure, out), *this.apply), Ends);
                        recovery.set(Some(Emitting::new(start)));
                    }
                }
                _ => return Poll::Ready(Ok(())),
            }
        }
        match recovery.as_pin_mut() {
            Some(recovery) => recovery.poll_flow(sink, cx),
            None => park(cx),
        }
    }
}

pin_project! {
    #[derive(Clone)]
    #[must_use = "a flow does nothing until it is collected"]
    pub struct MapErr<F, C> {
        convert: Option<C>,
        #[pin]
        upstream: F,
    }
}

impl<F, C> MapErr<F, C> {
    pub(in crate::flow) fn new(upstream: F, convert: C) -> Self {
        Self { convert: Some(convert), upstream }
    }
}

impl<F: Flow, C: FnOnce(F::Error) -> E, E: FlowError> Flow for MapErr<F, C> {
    type Item = F::Item;
    type Error = E;

    #[inline]
    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<F::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let this = self.project();
        this.upstream.poll_flow(sink, cx).map_err(|Halt { stop, failure }| {
            let failure = failure.zip(this.convert.take());
            Halt {
                stop,
                failure: failure.map(|(error, convert)| Sealed::hold(convert(error.raise()))),
            }
        })
    }
}
