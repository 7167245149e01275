//! Collecting a flow again after it has failed.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::block::{Emitter, Emitting};
use super::chain::Noting;
use super::once::{Ends, Once};
use crate::flow::engine::{
    Flowed, Fresh, Halt, Outlet, Sink, checkpoint, clone_recipe, sealed::Sealed,
};
use crate::flow::{Ending, Flow, Never};
use crate::frame::current;
use crate::retry::{Backoff, Rules, Tries};
use crate::time::{Delay, delay};

/// Makes the block that runs between a failure and the next try, or gives the error back.
pub trait Interlude<R, T, E> {
    type Block;

    fn after(&mut self, error: E, tries: &mut Tries<R>, out: Emitter<T>) -> Result<Self::Block, E>;
}

#[derive(Clone)]
pub struct Waits;

impl<R: Rules<E>, T, E> Interlude<R, T, E> for Waits {
    type Block = Delay;

    fn after(&mut self, error: E, tries: &mut Tries<R>, _: Emitter<T>) -> Result<Delay, E> {
        tries.wait_after(&error).map(delay).ok_or(error)
    }
}

#[derive(Clone)]
pub struct Recovers<C>(pub C);

impl<T, E, Fut, C: FnMut(E, u32, Emitter<T>) -> Fut> Interlude<(), T, E> for Recovers<C> {
    type Block = Fut;

    fn after(&mut self, error: E, tries: &mut Tries, out: Emitter<T>) -> Result<Fut, E> {
        Ok(self.0(error, tries.count_failure(), out))
    }
}

pin_project! {
    #[must_use = "a flow does nothing until it is collected"]
    pub struct Retry<F, R, I, Fut, T> {
        // First, so that proving a long chain `Send` stays within the compiler's recursion limit.
        upstream: F,
        // Boxed, or each retry in a chain would double its size.
        attempt: Fresh<Option<Pin<Box<F>>>>,
        between: Fresh<Option<Pin<Box<Emitting<Once<Fut, Ends>, T, Never>>>>>,
        interlude: I,
        tries: Tries<R>,
    }
}

clone_recipe!(Retry<F, R, I; Fut, T> { upstream, attempt, between, interlude, tries });

impl<F, R, I, Fut, T> Retry<F, R, I, Fut, T> {
    pub(in crate::flow) fn new(upstream: F, backoff: Backoff<R>, interlude: I) -> Self {
        let (attempt, between) = Default::default();
        Self { upstream, attempt, between, interlude, tries: Tries::new(backoff) }
    }
}

impl<F, R, I, Fut, T> Flow for Retry<F, R, I, Fut, T>
where
    F: Flow<Item = T> + Clone,
    I: Interlude<R, T, F::Error, Block = Fut>,
    Fut: Future<Output: Ending>,
{
    type Item = T;
    type Error = F::Error;

    #[inline]
    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<T>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let this = self.project();
        let (attempt, between, tries) = (this.attempt.get(), this.between.get(), this.tries);
        loop {
            if let Some(block) = between {
                ready!(block.as_mut().poll_flow(sink, cx))?;
                *between = None;
            }
            if attempt.is_none() {
                if tries.has_failed() {
                    ready!(checkpoint(cx));
                }
                tries.begin();
            }
            let running = attempt.get_or_insert_with(|| Box::pin(this.upstream.clone()));
            let (has_emitted, outlet) = (tries.has_progressed(), &mut Outlet::Free);
            let noting = &mut Noting { has_emitted, outlet, sink };
            let flowed = ready!(running.as_mut().poll_flow(noting, cx));
            *attempt = None;
            let error: F::Error = match flowed {
                Err(Halt { stop: None, failure: Some(failure) }) if !current::must_stop(cx) => {
                    failure.raise()
                }
                flowed => return Poll::Ready(flowed),
            };
            let out = Emitter::new();
            let block = this.interlude.after(error, tries, out).map_err(Sealed::hold)?;
            *between = Some(Box::pin(Emitting::with(out, Once::new(block, Ends))));
        }
    }
}
