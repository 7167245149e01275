//! Reading a shared or a state flow.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::SharedFlow;
use super::hub::Fault;
use super::reader::{Reader, Returns};
use super::shared::Keep;
use crate::flow::engine::{Flowed, Fresh, Sink, checkpoint, clone_recipe, give_up, may_start};
use crate::flow::{Flow, FlowError, Never};
use crate::job::Undelivered;

pub(super) type AreSame<T> = Option<fn(&T, &T) -> bool>;

/// One subscriber's values, from the moment that it subscribed. Read them with
/// [`next`](Self::next), or use it as a [`Flow`]. Dropping it unsubscribes.
///
/// A subscription that is kept and not read holds up an emitter that waits for room.
#[must_use = "dropping it unsubscribes"]
pub struct Subscription<T, E = Never> {
    reader: Reader<T, E>,
    _keep: Option<Keep>,
    /// A state flow's test for a value that repeats `latest`.
    are_same: AreSame<T>,
    latest: Option<Arc<T>>,
}

impl<T, E> Subscription<T, E> {
    pub(super) fn new(source: SharedFlow<T, E>, are_same: AreSame<T>) -> Self {
        Self { reader: Reader::new(source.hub), _keep: source.keep, are_same, latest: None }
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
        poll_fn(|cx| self.poll_value(Returns::Whenever, cx).map(E::output))
    }

    #[inline]
    fn poll_value(
        &mut self,
        returns: Returns,
        cx: &Context<'_>,
    ) -> Poll<Result<Option<T>, Undelivered>> {
        ready!(checkpoint(cx));
        match self.reader.lend() {
            Some(value) => Poll::Ready(Ok(Some(value.clone()))),
            None => self.poll_take(returns, cx),
        }
    }

    #[inline(never)]
    fn poll_take(
        &mut self,
        returns: Returns,
        cx: &Context<'_>,
    ) -> Poll<Result<Option<T>, Undelivered>> {
        loop {
            let Some(value) = ready!(self.reader.poll_take(returns, cx)) else {
                return self.ending(cx);
            };
            let Some(are_same) = self.are_same else {
                return Poll::Ready(Ok(Some(into_owned(value))));
            };
            if !self.latest.as_ref().is_some_and(|latest| are_same(latest, &value)) {
                return Poll::Ready(Ok(Some(T::clone(self.latest.insert(value)))));
            }
            ready!(checkpoint(cx));
        }
    }

    #[inline]
    fn emit_into(&mut self, sink: &mut impl Sink<T>, cx: &mut Context<'_>) -> Poll<Flowed> {
        ready!(sink.resume(cx))?;
        while let Some(value) = ready!(self.poll_value(Returns::BeforeSuspending, cx))? {
            ready!(sink.emit(value, None, cx))?;
        }
        Poll::Ready(Ok(()))
    }

    #[cold]
    fn ending(&self, cx: &Context<'_>) -> Poll<Result<Option<T>, Undelivered>> {
        for verdict in self.reader.hub.drops.verdicts() {
            ready!(verdict.poll(cx));
        }
        let ending = self.reader.ending().expect("it has read to the end");
        match ending.fault.as_deref() {
            // The cancellation that has ended its emitters may have come after the checkpoint.
            None => give_up(cx).map(|()| Ok(None)),
            Some(Fault::Error(error)) => {
                let unseen = ending.unseen.lock().take();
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
        ready!(may_start());
        let polled = self.emit_into(sink, cx);
        self.reader.catch_up();
        polled
    }
}

/// Looking first saves an atomic operation while others have the value too.
#[inline]
fn into_owned<T: Clone>(value: Arc<T>) -> T {
    if Arc::strong_count(&value) == 1 { Arc::unwrap_or_clone(value) } else { T::clone(&value) }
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
