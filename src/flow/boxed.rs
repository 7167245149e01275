//! Flows whose type does not tell how they were made.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};

use sync_wrapper::SyncWrapper;

use super::concurrent::queue::Buffering;
use super::engine::{Flowed, Handled, Sink};
use super::{Flow, FlowError, Never};

trait Erased<T> {
    fn buffering(&mut self) -> Option<&mut Buffering>;

    fn poll_erased(
        self: Pin<&mut Self>,
        sink: &mut dyn Sink<T>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed>;
}

impl<F: Flow> Erased<F::Item> for F {
    fn buffering(&mut self) -> Option<&mut Buffering> {
        Flow::buffering(self)
    }

    fn poll_erased(
        self: Pin<&mut Self>,
        mut sink: &mut dyn Sink<F::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        self.poll_flow(&mut sink, cx)
    }
}

impl<T> Sink<T> for &mut dyn Sink<T> {
    #[inline]
    fn emit(&mut self, item: T, cx: &mut Context<'_>) -> Handled {
        (**self).emit(item, cx)
    }

    #[inline]
    fn resume(&mut self, cx: &mut Context<'_>) -> Handled {
        (**self).resume(cx)
    }

    #[inline]
    fn abort(&mut self) {
        (**self).abort();
    }

    #[inline]
    fn is_closing(&self) -> bool {
        (**self).is_closing()
    }
}

type Boxed<'a, T> = Box<dyn Erased<T> + Send + 'a>;

/// Any flow that is `Send`, for a trait's method or the arms of a `match`. See
/// [`Flow::boxed_once`].
#[must_use = "a flow does nothing until it is collected"]
pub struct BoxFlowOnce<'a, T, E = Never> {
    unstarted: SyncWrapper<Option<Boxed<'a, T>>>,
    running: SyncWrapper<Option<Pin<Boxed<'a, T>>>>,
    error: PhantomData<fn() -> E>,
}

impl<'a, T, E> BoxFlowOnce<'a, T, E> {
    /// The caller answers for the error type.
    pub(super) fn erasing(flow: impl Flow<Item = T> + Send + 'a) -> Self {
        let unstarted = SyncWrapper::new(Some(Box::new(flow) as _));
        Self { unstarted, running: SyncWrapper::new(None), error: PhantomData }
    }
}

impl<T, E: FlowError> Flow for BoxFlowOnce<'_, T, E> {
    type Item = T;
    type Error = E;

    fn buffering(&mut self) -> Option<&mut Buffering> {
        self.unstarted.get_mut().as_mut()?.buffering()
    }

    #[inline]
    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<T>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let Self { unstarted, running, .. } = self.get_mut();
        let start = || Box::into_pin(unstarted.get_mut().take().expect("it is taken once"));
        running.get_mut().get_or_insert_with(start).as_mut().poll_erased(sink, cx)
    }
}

/// Any flow that can be cloned and shared, for a struct's field. See [`Flow::boxed`].
#[must_use = "a flow does nothing until it is collected"]
pub struct BoxFlow<'a, T, E = Never> {
    collection: Option<BoxFlowOnce<'a, T, E>>,
    recipe: Arc<dyn Fn() -> BoxFlowOnce<'a, T, E> + Send + Sync + 'a>,
    /// What the recipe's is to be, if it has one.
    buffering: Option<Buffering>,
}

impl<'a, T, E> BoxFlow<'a, T, E> {
    pub(super) fn new(mut flow: impl Flow<Item = T, Error = E> + Clone + Send + Sync + 'a) -> Self {
        let buffering = Flow::buffering(&mut flow).copied();
        let recipe = Arc::new(move || BoxFlowOnce::erasing(flow.clone()));
        Self { collection: None, recipe, buffering }
    }
}

impl<T, E> Clone for BoxFlow<'_, T, E> {
    fn clone(&self) -> Self {
        Self { collection: None, recipe: self.recipe.clone(), buffering: self.buffering }
    }
}

impl<T, E: FlowError> Flow for BoxFlow<'_, T, E> {
    type Item = T;
    type Error = E;

    fn buffering(&mut self) -> Option<&mut Buffering> {
        self.buffering.as_mut()
    }

    #[inline]
    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<T>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let Self { collection, recipe, buffering } = self.get_mut();
        let collection = collection.get_or_insert_with(|| {
            let mut flow = recipe();
            if let Some((own, wanted)) = Flow::buffering(&mut flow).zip(*buffering) {
                *own = wanted;
            }
            flow
        });
        Pin::new(collection).poll_flow(sink, cx)
    }
}

impl<T, E> fmt::Debug for BoxFlow<'_, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BoxFlow").finish_non_exhaustive()
    }
}

impl<T, E> fmt::Debug for BoxFlowOnce<'_, T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("BoxFlowOnce").finish_non_exhaustive()
    }
}
