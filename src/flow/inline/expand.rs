//! Operators that run a flow, or a future, for each value.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::block::{Emitter, Emitting};
use super::once::{Ends, Kept, Once, Passed};
use super::step::Stepped;
use super::steps::Numbered;
use crate::flow::engine::{
    Flowed, Fresh, HANDLED, Halt, Handled, Held, Sink, Source, clone_recipe,
};
use crate::flow::{Flow, FlowError, Never};

/// Makes the flow for a value.
pub trait Expand<T> {
    type Inner;

    fn expand(&mut self, item: T, source: Source<'_, T>) -> Self::Inner;
}

#[derive(Clone)]
pub struct ToFlow<C>(pub C);

impl<T, G, C: FnMut(T) -> G> Expand<T> for ToFlow<C> {
    type Inner = G;

    #[inline]
    fn expand(&mut self, item: T, _: Source<'_, T>) -> G {
        self.0(item)
    }
}

/// `M` says what the future's output means.
#[derive(Clone)]
pub struct ToFuture<C, M>(pub C, pub M);

impl<T, Fut, C: FnMut(T) -> Fut, M: Copy> Expand<T> for ToFuture<C, M> {
    type Inner = Once<Fut, M>;

    #[inline]
    fn expand(&mut self, item: T, _: Source<'_, T>) -> Self::Inner {
        Once::new(self.0(item), self.1)
    }
}

/// With whether the first value that is not wanted ends the flow.
#[derive(Clone)]
pub struct ToVerdict<C>(pub C, pub bool);

impl<T: Clone, Fut, C: FnMut(T) -> Fut> Expand<T> for ToVerdict<C> {
    type Inner = Once<Fut, Kept<T>>;

    #[inline]
    fn expand(&mut self, item: T, source: Source<'_, T>) -> Self::Inner {
        Once::new(self.0(item.clone()), Kept { item: Held::new(item, source), or_stop: self.1 })
    }
}

#[derive(Clone)]
pub struct ToEffect<C>(pub C);

impl<T: Clone, Fut, C: FnMut(T) -> Fut> Expand<T> for ToEffect<C> {
    type Inner = Once<Fut, Passed<T>>;

    #[inline]
    fn expand(&mut self, item: T, source: Source<'_, T>) -> Self::Inner {
        Once::new(self.0(item.clone()), Passed(Held::new(item, source)))
    }
}

/// `M` says what the block's output means.
pub struct ToBlock<C, M, U> {
    pub block: C,
    pub finish: M,
    pub out: Emitter<U>,
}

clone_recipe!(ToBlock<C, M; U> { block, finish, out });

impl<T, U, Fut, C: FnMut(T, Emitter<U>) -> Fut, M: Copy> Expand<T> for ToBlock<C, M, U> {
    type Inner = Once<Fut, M>;

    #[inline]
    fn expand(&mut self, item: T, _: Source<'_, T>) -> Self::Inner {
        Once::new((self.block)(item, self.out), self.finish)
    }
}

/// Like [`ToBlock`], where each block is a flow of its own.
pub struct ToEmitting<C, U>(pub C, pub PhantomData<fn(U)>);

pub(in crate::flow) type OwnBlock<Fut, U> = Emitting<Once<Fut, Ends>, U, Never>;

impl<C: Clone, U> Clone for ToEmitting<C, U> {
    fn clone(&self) -> Self {
        Self(self.0.clone(), PhantomData)
    }
}

impl<T, U, Fut, C: FnMut(T, Emitter<U>) -> Fut> Expand<T> for ToEmitting<C, U> {
    type Inner = OwnBlock<Fut, U>;

    #[inline]
    fn expand(&mut self, item: T, _: Source<'_, T>) -> Self::Inner {
        Emitting::new(|out| Once::new(self.0(item, out), Ends))
    }
}

/// Pairs each inner flow's values with the number of that flow.
#[derive(Clone)]
pub struct Labelled<Op> {
    op: Op,
    next: usize,
}

pub(in crate::flow) type WithLabel<G> = Stepped<G, Numbered, Never>;

impl<Op> Labelled<Op> {
    pub(in crate::flow) fn new(op: Op) -> Self {
        Self { op, next: 0 }
    }
}

impl<T, Op: Expand<T>> Expand<T> for Labelled<Op> {
    type Inner = WithLabel<Op::Inner>;

    #[inline]
    fn expand(&mut self, item: T, source: Source<'_, T>) -> Self::Inner {
        self.next += 1;
        Stepped::new(self.op.expand(item, source), Numbered { next: self.next - 1, stride: 0 })
    }
}

pin_project! {
    #[must_use = "a flow does nothing until it is collected"]
    pub struct Expanded<F, Op, G, E> {
        #[pin]
        inner: Fresh<Option<G>>,
        op: Op,
        #[pin]
        upstream: F,
        own: Fresh<Option<Halt>>,
        error: PhantomData<fn() -> E>,
    }
}

clone_recipe!(Expanded<F, Op; G, E> { inner, op, upstream, own, error });

impl<F, Op, G, E> Expanded<F, Op, G, E> {
    #[inline]
    pub(in crate::flow) fn new(upstream: F, op: Op) -> Self {
        Self { inner: Fresh::default(), op, upstream, own: Fresh::default(), error: PhantomData }
    }
}

impl<F: Flow, Op: Expand<F::Item, Inner = G>, G: Flow, E: FlowError> Flow
    for Expanded<F, Op, G, E>
{
    type Item = G::Item;
    type Error = E;

    #[inline]
    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<G::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let this = self.project();
        let own = this.own.get();
        let mut expander = Expander { inner: this.inner.pinned(), op: this.op, own, sink };
        let flowed = ready!(this.upstream.poll_flow(&mut expander, cx));
        Poll::Ready(Halt::conclude(own.take(), flowed))
    }
}

struct Expander<'a, Op, G, S> {
    inner: Pin<&'a mut Option<G>>,
    op: &'a mut Op,
    own: &'a mut Option<Halt>,
    sink: &'a mut S,
}

impl<Op, G: Flow, S: Sink<G::Item>> Expander<'_, Op, G, S> {
    /// `emit` has its own copy, in which an inner flow that ends at once can stay in registers.
    #[inline(always)]
    fn poll_inner(&mut self, cx: &mut Context<'_>) -> Handled {
        let Some(inner) = self.inner.as_mut().as_pin_mut() else { return HANDLED };
        let flowed = ready!(inner.poll_flow(self.sink, cx));
        self.inner.set(None);
        Poll::Ready(flowed.map_err(|halt| self.own.insert(halt).as_stop()))
    }
}

impl<T, Op: Expand<T, Inner = G>, G: Flow, S: Sink<G::Item>> Sink<T> for Expander<'_, Op, G, S> {
    #[inline]
    fn emit(&mut self, item: T, source: Source<'_, T>, cx: &mut Context<'_>) -> Handled {
        self.inner.set(Some(self.op.expand(item, source)));
        self.poll_inner(cx)
    }

    #[inline]
    fn resume(&mut self, cx: &mut Context<'_>) -> Handled {
        self.poll_inner(cx)
    }

    fn abort(&mut self) {
        self.sink.abort();
        self.inner.set(None);
    }

    #[inline]
    fn is_closing(&self) -> bool {
        self.sink.is_closing()
    }
}
