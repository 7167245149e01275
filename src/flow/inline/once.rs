//! A future as a flow of at most one value, which is what every `_async` operator is made of.

use std::convert::Infallible;
use std::fmt::Debug;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use crate::flow::engine::{Flowed, Fresh, Halt, Held, Sink, Source, clone_recipe, hold, may_start};
use crate::flow::{Ending, Flow, FlowError, Never};
use crate::frame::current;
use crate::job::{Undelivered, is_err};
use crate::sys::send::Send;

/// Says what a future's output `R` means for a flow.
pub trait Finish<R> {
    type Item;
    type Error: FlowError;

    /// It is called once.
    fn finish(&mut self, output: R) -> Result<Option<Self::Item>, Halt>;

    /// The source of what `finish` has given.
    #[inline]
    fn source(&self) -> Source<'_, Self::Item> {
        None
    }
}

pin_project! {
    #[derive(Clone)]
    #[must_use = "a flow does nothing until it is collected"]
    pub struct Once<Fut, M> {
        #[pin]
        future: Option<Fut>,
        finish: M,
    }
}

impl<Fut, M> Once<Fut, M> {
    #[inline]
    pub(in crate::flow) fn new(future: Fut, finish: M) -> Self {
        Self { future: Some(future), finish }
    }
}

impl<Fut: Future, M: Finish<Fut::Output>> Flow for Once<Fut, M> {
    type Item = M::Item;
    type Error = M::Error;

    #[inline(always)]
    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<M::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let mut this = self.project();
        let Some(future) = this.future.as_mut().as_pin_mut() else {
            return sink.resume(cx).map_err(Into::into);
        };
        let item = this.finish.finish(ready!(future.poll(cx)));
        this.future.set(None);
        let Some(item) = item? else { return Poll::Ready(Ok(())) };
        if is_err(&item) && current::is_cancelled() {
            return emit_late_error(item, this.finish.source(), sink, cx);
        }
        sink.emit(item, this.finish.source(), cx).map_err(Into::into)
    }
}

/// For the `Err` of a call that went on in a shield. It is reported if a buffer has no more use for it.
#[cold]
fn emit_late_error<T>(
    item: T,
    source: Source<'_, T>,
    sink: &mut impl Sink<T>,
    cx: &mut Context<'_>,
) -> Poll<Flowed> {
    let report = current::report_for(Location::caller(), &item);
    let handled = sink.emit(item, source, cx);
    if matches!(handled, Poll::Ready(Ok(()))) || !current::shares_its_task() {
        report.into_iter().for_each(Undelivered::dismiss);
    }
    handled.map_err(Into::into)
}

macro_rules! finishes {
    ($([$($generics:tt)*] $name:ty: $output:ty => $item:ty, $error:ty,
        |$this:ident, $value:pat_param| $result:expr $(, from $held:expr)?;)*) => {$(
        impl<$($generics)*> Finish<$output> for $name {
            type Item = $item;
            type Error = $error;

            #[inline(always)]
            fn finish(&mut $this, $value: $output) -> Result<Option<$item>, Halt> {
                $result
            }

            $(#[inline]
            fn source(&$this) -> Source<'_, $item> {
                $held.source()
            })?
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
/// For a block that says whether its upstream should go on.
#[derive(Clone, Copy)]
pub struct GoesOn;
/// For a future that has run a flow of its own.
pub struct Relays;
/// Emits the value if the future says so.
pub struct Kept<T> {
    pub(super) item: Held<T>,
    pub(super) or_stop: bool,
}
/// Emits the value unless the future fails.
pub struct Passed<T>(pub(super) Held<T>);

finishes! {
    [T] Value: T => T, Never, |self, value| Ok(Some(value));
    [T, E: Debug + Send + 'static] Fallible: Result<T, E> => T, E,
        |self, result| Ok(Some(result.map_err(hold)?));
    [T] Optional: Option<T> => T, Never, |self, value| Ok(value);
    [R: Ending] Ends: R => Infallible, R::Error,
        |self, ending| Ok(ending.into_result().map(|()| None)?);
    [] GoesOn: bool => Infallible, Never, |self, goes_on| goes_on.then_some(None).ok_or_else(Halt::default);
    [] Relays: Result<(), Undelivered> => Infallible, Never, |self, result| Ok(result.map(|()| None)?);
    [T] Kept<T>: bool => T, Never, |self, keep| match keep || !self.or_stop {
        true => Ok(self.item.take().filter(|_| keep)),
        false => Err(Halt::default()),
    }, from self.item;
    [T, R: Ending] Passed<T>: R => T, R::Error, |self, ending| {
        let item = self.0.take();
        Ok(ending.into_result().map(|()| item)?)
    }, from self.0;
}

pin_project! {
    /// Calls a closure in its first poll, and is then the future that this makes.
    pub struct Call<C, A, Fut> {
        #[pin]
        future: Fresh<Option<Fut>>,
        unmade: Option<(C, A)>,
        apply: fn(C, A) -> Fut,
        is_source: bool,
    }
}

clone_recipe!(Call<C, A; Fut> { future, unmade, apply, is_source });

impl<C, A, Fut> Call<C, A, Fut> {
    #[inline]
    pub(in crate::flow) fn new(closure: C, argument: A, apply: fn(C, A) -> Fut) -> Self {
        Self { future: Fresh::default(), unmade: Some((closure, argument)), apply, is_source: true }
    }

    /// For a closure that arms cleanup, and runs none of the user's code.
    pub(super) fn arming(self) -> Self {
        Self { is_source: false, ..self }
    }
}

impl<C, A, Fut: Future> Future for Call<C, A, Fut> {
    type Output = Fut::Output;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Fut::Output> {
        let this = self.project();
        let mut future = this.future.pinned();
        if this.unmade.is_some() && *this.is_source {
            ready!(may_start());
        }
        if let Some((closure, argument)) = this.unmade.take() {
            future.set(Some((this.apply)(closure, argument)));
        }
        future.as_pin_mut().expect("a flow was polled after it had panicked").poll(cx)
    }
}
