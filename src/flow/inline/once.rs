//! A future as a flow of at most one value, which is what every `_async` operator is made of.

use std::convert::Infallible;
use std::fmt::Debug;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use crate::flow::engine::{Flowed, Fresh, Sink, clone_recipe, hold};
use crate::flow::{Ending, Flow, FlowError, Never};
use crate::job::Undelivered;

/// Says what a future's output `R` means for a flow.
pub trait Finish<R> {
    type Item;
    type Error: FlowError;

    fn finish(self, output: R) -> Result<Option<Self::Item>, Undelivered>;
}

pin_project! {
    #[derive(Clone)]
    #[must_use = "a flow does nothing until it is collected"]
    pub struct Once<Fut, M> {
        #[pin]
        future: Option<Fut>,
        finish: Option<M>,
    }
}

impl<Fut, M> Once<Fut, M> {
    #[inline]
    pub(in crate::flow) fn new(future: Fut, finish: M) -> Self {
        Self { future: Some(future), finish: Some(finish) }
    }
}

impl<Fut: Future, M: Finish<Fut::Output>> Flow for Once<Fut, M> {
    type Item = M::Item;
    type Error = M::Error;

    #[inline]
    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<M::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let mut this = self.project();
        let Some(future) = this.future.as_mut().as_pin_mut() else {
            return sink.resume(cx).map_err(Into::into);
        };
        let output = ready!(future.poll(cx));
        let item = this.finish.take().map(|finish| finish.finish(output));
        this.future.set(None);
        match item.transpose()?.flatten() {
            Some(item) => sink.emit(item, cx).map_err(Into::into),
            None => Poll::Ready(Ok(())),
        }
    }
}

macro_rules! finishes {
    ($($(#[$doc:meta])* [$($generics:tt)*] $name:ty: $output:ty => $item:ty, $error:ty,
        |$this:ident, $value:pat_param| $result:expr;)*) => {$(
        $(#[$doc])*
        impl<$($generics)*> Finish<$output> for $name {
            type Item = $item;
            type Error = $error;

            #[inline]
            fn finish($this, $value: $output) -> Result<Option<$item>, Undelivered> {
                $result
            }
        }
    )*};
}

#[derive(Clone, Copy)]
pub struct Value;
#[derive(Clone, Copy)]
pub struct Fallible;
#[derive(Clone, Copy)]
pub struct Optional;
/// For a future that emits in another way, or not at all.
#[derive(Clone, Copy)]
pub struct Ends;
/// For a future that has run a flow of its own.
pub(in crate::flow) struct Relays;
/// Emits the value if the future says so.
pub struct Kept<T>(pub(super) T);
/// Emits the value unless the future fails.
pub struct Passed<T>(pub(super) T);

finishes! {
    [T] Value: T => T, Never, |self, value| Ok(Some(value));
    [T, E: Debug + Send + 'static] Fallible: Result<T, E> => T, E,
        |self, result| result.map(Some).map_err(hold);
    [T] Optional: Option<T> => T, Never, |self, value| Ok(value);
    [R: Ending] Ends: R => Infallible, R::Error, |self, ending| ending.into_result().map(|()| None);
    [] Relays: Result<(), Undelivered> => Infallible, Never, |self, result| result.map(|()| None);
    [T] Kept<T>: bool => T, Never, |self, keep| Ok(keep.then_some(self.0));
    [T, R: Ending] Passed<T>: R => T, R::Error,
        |self, ending| ending.into_result().map(|()| Some(self.0));
}

pin_project! {
    /// Calls a closure in its first poll, and is then the future that this makes.
    pub struct Call<C, A, Fut> {
        #[pin]
        future: Fresh<Option<Fut>>,
        unmade: Option<(C, A)>,
        apply: fn(C, A) -> Fut,
    }
}

clone_recipe!(Call<C, A; Fut> { future, unmade, apply });

impl<C, A, Fut> Call<C, A, Fut> {
    #[inline]
    pub(in crate::flow) fn new(closure: C, argument: A, apply: fn(C, A) -> Fut) -> Self {
        Self { future: Fresh::default(), unmade: Some((closure, argument)), apply }
    }
}

impl<C, A, Fut: Future> Future for Call<C, A, Fut> {
    type Output = Fut::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Fut::Output> {
        let this = self.project();
        let mut future = this.future.pinned();
        if let Some((closure, argument)) = this.unmade.take() {
            future.set(Some((this.apply)(closure, argument)));
        }
        future.as_pin_mut().expect("a flow was polled after it had panicked").poll(cx)
    }
}
