//! Concurrent flows that turn out to need no second side.

use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::Concurrent;
use super::drains::AsTheyCome;
use super::producers::{Retires, Single, Spread};
use super::queue::Buffering;
use crate::flow::engine::{Flowed, Sink, clone_recipe};
use crate::flow::inline::expand::{Expand, Expanded};
use crate::flow::{Flow, FlowError, Never};

pin_project! {
    /// A buffer, unless its upstream has taken over its size or its downstream has.
    #[must_use = "a flow does nothing until it is collected"]
    pub struct Buffer<F, T> {
        #[pin]
        own: Concurrent<Single<F>, AsTheyCome, T, Never>,
        is_fused: bool,
    }
}

clone_recipe!(Buffer<F; T> { own, is_fused });

impl<F: Flow<Item = T>, T> Buffer<F, T> {
    pub(in crate::flow) fn new(mut upstream: F, buffering: Buffering) -> Self {
        let is_fused = upstream.buffering().map(|earlier| earlier.fuse(buffering)).is_some();
        Self { own: Concurrent::new(Single::new(upstream), buffering, AsTheyCome), is_fused }
    }
}

impl<F: Flow<Item = T>, T> Flow for Buffer<F, T> {
    type Item = T;
    type Error = F::Error;

    fn buffering(&mut self) -> Option<&mut Buffering> {
        if self.is_fused {
            self.own.producers.as_mut()?.flow_mut().buffering()
        } else {
            self.own.buffering()
        }
    }

    #[inline]
    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<T>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let this = self.project();
        if !*this.is_fused && !this.own.buffering.is_lockstep() {
            return this.own.poll_flow(sink, cx);
        }
        let upstream = this.own.project().producers.as_pin_mut().expect("only its frame drops it");
        upstream.flow().poll_flow(sink, cx)
    }
}

pin_project! {
    #[project = MergedProjection]
    #[must_use = "a flow does nothing until it is collected"]
    pub enum Merged<F, Op, G, T, U, E> {
        OneAtATime { #[pin] flow: Expanded<F, Op, G, E> },
        Several { #[pin] flow: Concurrent<Spread<F, Op, G, T>, AsTheyCome, U, E> },
    }
}

impl<F, Op, G, T, U, E> Merged<F, Op, G, T, U, E> {
    pub(in crate::flow) fn new(outer: F, op: Op, limit: usize) -> Self {
        if limit <= 1 {
            return Self::OneAtATime { flow: Expanded::new(outer, op) };
        }
        let producers = Spread::new(outer, op, limit, Retires::AtItsEnd);
        Self::Several { flow: Concurrent::new(producers, Buffering::Unspecified, AsTheyCome) }
    }
}

impl<F: Clone, Op: Clone, G, T, U, E> Clone for Merged<F, Op, G, T, U, E> {
    fn clone(&self) -> Self {
        match self {
            Self::OneAtATime { flow } => Self::OneAtATime { flow: flow.clone() },
            Self::Several { flow } => Self::Several { flow: flow.clone() },
        }
    }
}

impl<F, Op, G, T, U, E> Flow for Merged<F, Op, G, T, U, E>
where
    F: Flow<Item = T>,
    Op: Expand<T, Inner = G>,
    G: Flow<Item = U>,
    E: FlowError,
{
    type Item = U;
    type Error = E;

    fn buffering(&mut self) -> Option<&mut Buffering> {
        if let Self::Several { flow } = self { flow.buffering() } else { None }
    }

    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<U>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        match self.project() {
            MergedProjection::OneAtATime { flow } => flow.poll_flow(sink, cx),
            MergedProjection::Several { flow } => flow.poll_flow(sink, cx),
        }
    }
}
