//! Reading a shared or a state flow.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::SharedFlow;
use super::hub::{Fault, Run};
use crate::flow::engine::{Flowed, Fresh, Sink, checkpoint, clone_recipe, give_up};
use crate::flow::{Flow, FlowError, Never};
use crate::job::{Undelivered, Waiting};
use crate::wait::{Key, with_waker};

pub(super) type AreSame<T> = Option<fn(&T, &T) -> bool>;

/// One subscriber's values, from the moment that it subscribed. Read them with
/// [`next`](Self::next), or use it as a [`Flow`]. Dropping it unsubscribes.
///
/// A subscription that is kept and not read holds up an emitter that waits for room.
#[must_use = "dropping it unsubscribes"]
pub struct Subscription<T, E = Never> {
    source: SharedFlow<T, E>,
    run: Arc<Run<T, E>>,
    next: u64,
    /// It is kept between waits.
    place: Option<Key>,
    /// A state flow's test for a value that repeats `latest`.
    are_same: AreSame<T>,
    latest: Option<Arc<T>>,
}

impl<T, E> Subscription<T, E> {
    pub(super) fn new(source: SharedFlow<T, E>, are_same: AreSame<T>) -> Self {
        let (run, next) = source.hub.with(|state, after| state.subscribe(after.wakes));
        Self { source, run, next, place: None, are_same, latest: None }
    }

    #[inline]
    fn poll_shared(&mut self, cx: &Context<'_>) -> Poll<Option<Arc<T>>> {
        let Self { source, run, next, place, .. } = self;
        with_waker(cx.waker(), |waker| {
            source.hub.with(|state, after| {
                if let Some(ending) = run.get() {
                    return Ok(Poll::Ready(ending.unread.take(next)));
                }
                if let Some(value) = state.log.take(next, after) {
                    return Ok(Poll::Ready(Some(value)));
                }
                Waiting::Subscription.note(0);
                let readers = &mut state.log.readers;
                let key = *place.get_or_insert_with(|| readers.occupy(()));
                readers.wait(key, waker, None, false, after.wakes).map(|()| Poll::Pending)
            })
        })
    }
}

impl<T: Clone, E: FlowError + Clone> Subscription<T, E> {
    /// Waits for the next value, and gives `None` once the flow has closed. If the flow can fail, the
    /// result is a `Result`.
    ///
    /// # Cancellation
    /// No value is lost.
    #[expect(clippy::should_implement_trait, reason = "it is what streams call it")]
    pub fn next<R>(&mut self) -> impl Future<Output = R> + Unpin
    where
        E: FlowError<Output<Option<T>> = R>,
    {
        poll_fn(|cx| self.poll_value(cx).map(E::output))
    }

    #[inline]
    fn poll_value(&mut self, cx: &Context<'_>) -> Poll<Result<Option<T>, Undelivered>> {
        loop {
            ready!(checkpoint(cx));
            let Some(value) = ready!(self.poll_shared(cx)) else {
                return self.ending(cx);
            };
            let Some(are_same) = self.are_same else {
                return Poll::Ready(Ok(Some(Arc::unwrap_or_clone(value))));
            };
            if !self.latest.as_ref().is_some_and(|latest| are_same(latest, &value)) {
                return Poll::Ready(Ok(Some(T::clone(self.latest.insert(value)))));
            }
        }
    }

    #[cold]
    fn ending(&self, cx: &Context<'_>) -> Poll<Result<Option<T>, Undelivered>> {
        match self.run.get().and_then(|ending| ending.fault.as_deref()) {
            None => Poll::Ready(Ok(None)),
            Some(Fault::Error(error, unseen)) => {
                let unseen = unseen.lock().take();
                Poll::Ready(Err(unseen.unwrap_or_else(|| error.clone().hold())))
            }
            // A subscriber in the scope that the panic has failed is only cancelled.
            Some(Fault::Panic(panic)) => give_up(cx)
                .map(|()| panic!("the upstream of a shared flow panicked: {:?}", panic.message())),
        }
    }
}

impl<T, E> Unpin for Subscription<T, E> {}

impl<T: Clone, E: FlowError + Clone> Flow for Subscription<T, E> {
    type Item = T;
    type Error = E;

    #[inline]
    fn poll_flow(
        mut self: Pin<&mut Self>,
        sink: &mut impl Sink<T>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        ready!(sink.resume(cx))?;
        while let Some(value) = ready!(self.poll_value(cx))? {
            ready!(sink.emit(value, cx))?;
        }
        Poll::Ready(Ok(()))
    }
}

impl<T, E> Drop for Subscription<T, E> {
    fn drop(&mut self) {
        self.source.hub.with(|state, after| {
            if let Some(key) = self.place {
                state.log.readers.leave(key, after.wakes);
            }
            if self.run.get().is_none() {
                state.log.unsubscribe(self.next, after);
                state.announce_count(after.wakes);
            }
        });
    }
}

impl<T, E> fmt::Debug for Subscription<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Subscription").finish_non_exhaustive()
    }
}

/// Subscribes when it is collected.
#[must_use = "a flow does nothing until it is collected"]
pub struct Subscribing<T, E> {
    subscription: Fresh<Option<Subscription<T, E>>>,
    source: SharedFlow<T, E>,
    are_same: AreSame<T>,
}

clone_recipe!(Subscribing<; T, E> { subscription, source, are_same });

impl<T, E> Subscribing<T, E> {
    pub(super) fn new(source: SharedFlow<T, E>, are_same: AreSame<T>) -> Self {
        Self { subscription: Fresh::default(), source, are_same }
    }
}

impl<T: Clone, E: FlowError + Clone> Flow for Subscribing<T, E> {
    type Item = T;
    type Error = E;

    #[inline]
    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<T>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let Self { subscription, source, are_same } = self.get_mut();
        let subscribe = || Subscription::new(source.clone(), *are_same);
        Pin::new(subscription.get().get_or_insert_with(subscribe)).poll_flow(sink, cx)
    }
}
