//! Flows from what Rust already has.

use std::convert::identity;
use std::fmt::Debug;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{array, iter as iters};

use futures_util::{Stream, stream};
use pin_project_lite::pin_project;

use super::once::{Call, Fallible, Once, Value};
use super::step::Stepped;
use super::steps::TryMap;
use crate::channel::{Closed, Receiver};
use crate::flow::engine::{Flowed, Fresh, Origin, Sink, checkpoint, clone_recipe, hold, may_start};
use crate::flow::{Flow, Never};
use crate::frame::{current, park};
use crate::job::budget;
use crate::sys::send::Send;

/// A flow of the items of anything that can be iterated over.
#[doc(alias = "flowOf", alias = "asFlow")]
pub fn iter<I: IntoIterator>(items: I) -> FromStream<stream::Iter<I::IntoIter>> {
    from_stream(stream::iter(items))
}

/// A flow with no values.
#[doc(alias = "emptyFlow")]
pub fn empty<T>() -> FromStream<stream::Iter<iters::Empty<T>>> {
    iter(iters::empty())
}

type Failing<T, E> = Stepped<
    FromStream<stream::Iter<array::IntoIter<Result<T, E>, 1>>>,
    TryMap<fn(Result<T, E>) -> Result<T, E>>,
    E,
>;

/// A flow that fails at once.
pub fn fail<T, E: Debug + Send + 'static>(error: E) -> Failing<T, E> {
    iter([Err(error)]).try_map(identity)
}

/// A flow of the one value that `call` makes, each time that it is collected.
pub fn from_async<C: FnOnce() -> Fut, Fut: Future>(call: C) -> Once<Call<C, (), Fut>, Value> {
    Once::new(Call::new(call, (), |call, ()| call()), Value)
}

/// Like [`from_async`], for a call that can fail.
pub fn try_from_async<C, Fut, T, E>(call: C) -> Once<Call<C, (), Fut>, Fallible>
where
    C: FnOnce() -> Fut,
    Fut: Future<Output = Result<T, E>>,
    E: Debug + Send + 'static,
{
    Once::new(Call::new(call, (), |call, ()| call()), Fallible)
}

/// A flow of a stream's items. For a stream of `Result`s, follow it with `.try_map(|item| item)`.
///
/// A stream is polled only while the collector is free, and stopping early drops it.
pub fn from_stream<S: Stream>(stream: S) -> FromStream<S> {
    FromStream { stream }
}

pin_project! {
    #[derive(Clone)]
    #[must_use = "a flow does nothing until it is collected"]
    pub struct FromStream<S> {
        #[pin]
        stream: S,
    }
}

impl<S: Stream> Flow for FromStream<S> {
    type Item = S::Item;
    type Error = Never;

    #[inline]
    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<S::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let mut stream = self.project().stream;
        ready!(may_start());
        ready!(sink.resume(cx))?;
        loop {
            ready!(checkpoint(cx));
            let Some(item) = ready!(stream.as_mut().poll_next(cx)) else {
                return Poll::Ready(Ok(()));
            };
            ready!(sink.emit(item, None, cx))?;
        }
    }
}

/// A flow of the values that `receiver` gets. It ends when the channel is drained, and fails if that
/// was cancelled or has a [cause](Closed::cause), as after its sender's owner has failed.
/// [`from_stream`] ignores how it was closed.
///
/// Clones of the flow share the values out. As ever, dropping the last receiver cancels the channel,
/// so pass a clone to keep the channel going after the collection.
///
/// Stopping early loses no value that operators have only passed on or kept: those in a buffer or a partial
/// batch go back to the front of the channel, in order. One that an operator drops on purpose, as
/// [`conflate`](Flow::conflate) and [`debounce`](Flow::debounce) do, goes to the channel's
/// [hook](crate::channel::Builder::on_undelivered). A value counts as handled once a closure has been given it.
///
/// # Cancellation
/// As in a loop of `recv`s, values that are ready still come until the collection next suspends.
#[doc(alias = "receiveAsFlow", alias = "consumeAsFlow")]
pub fn from_channel<T>(receiver: Receiver<T>) -> FromChannel<T> {
    FromChannel { receiver, origin: Fresh::default() }
}

#[must_use = "a flow does nothing until it is collected"]
pub struct FromChannel<T> {
    // Before the receiver, whose drop may cancel the channel.
    origin: Fresh<Option<Origin<T>>>,
    receiver: Receiver<T>,
}

clone_recipe!(FromChannel<; T> { origin, receiver });

impl<T> Flow for FromChannel<T> {
    type Item = T;
    type Error = Closed;

    #[inline]
    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<T>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let Self { origin, receiver } = self.get_mut();
        let origin = origin.get().get_or_insert_with(|| Origin::new(receiver));
        ready!(emit_received(receiver, Some(origin), sink, cx))?;
        let closed = receiver.shared.why_closed();
        let has_failed = closed.cause().is_some() || closed.is_cancelled();
        Poll::Ready(if has_failed { Err(hold(closed).into()) } else { Ok(()) })
    }
}

/// Ready when the channel is drained.
#[inline]
pub(in crate::flow) fn emit_received<T>(
    receiver: &mut Receiver<T>,
    mut origin: Option<&mut Origin<T>>,
    sink: &mut impl Sink<T>,
    cx: &mut Context<'_>,
) -> Poll<Flowed> {
    ready!(may_start());
    ready!(sink.resume(cx))?;
    // It is being polled only for the sake of a holder.
    if current::must_stop(cx) {
        return park(cx);
    }
    let mut has_backlog = false;
    while let Some(item) = ready!(Pin::new(&mut *receiver).poll_next(cx)) {
        ready!(sink.emit(item, origin.as_deref_mut().map(Origin::advance), cx))?;
        // A backlog moves with one taking of the lock, which senders on other cores want too.
        if std::mem::replace(&mut has_backlog, true)
            && let Some((stock, room)) = sink.room()
        {
            let before = stock.len();
            receiver.shared.take_up_to(room.min(budget::PER_POLL as usize), |item| {
                stock.push(item, origin.as_deref_mut().map(Origin::advance));
            });
            (before..stock.len()).for_each(|_| _ = budget::try_spend());
        }
    }
    Poll::Ready(Ok(()))
}
