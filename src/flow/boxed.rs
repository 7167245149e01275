//! Flows whose type does not tell how they were made.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll};

use sync_wrapper::SyncWrapper;

use super::concurrent::queue::Buffering;
use super::engine::{Flowed, Handled, Sink, Source};
use super::{Flow, FlowError, Never};
use crate::sys::send::{Wrapped, unwrap, with_bounds, wrap};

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
    fn emit(&mut self, item: T, source: Source<'_, T>, cx: &mut Context<'_>) -> Handled {
        (**self).emit(item, source, cx)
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

macro_rules! boxes {
    (
        $(#[$once_doc:meta])* $once:ident;
        $(#[$flow_doc:meta])* $flow:ident;
        $counted:ident $(, $send:ident + $sync:ident)?
    ) => {
        $(#[$once_doc])*
        #[must_use = "a flow does nothing until it is collected"]
        pub struct $once<'a, T, E = Never> {
            unstarted: SyncWrapper<Option<Wrapped<Box<dyn Erased<T> $(+ $send)? + 'a>>>>,
            running: SyncWrapper<Option<Wrapped<Pin<Box<dyn Erased<T> $(+ $send)? + 'a>>>>>,
            error: PhantomData<fn() -> E>,
        }

        impl<'a, T, E> $once<'a, T, E> {
            /// The caller answers for the error type.
            pub(super) fn erasing(flow: impl Flow<Item = T> $(+ $send)? + 'a) -> Self {
                let unstarted = SyncWrapper::new(Some(wrap(Box::new(flow) as _)));
                Self { unstarted, running: SyncWrapper::new(None), error: PhantomData }
            }
        }

        impl<T, E: FlowError> Flow for $once<'_, T, E> {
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
                let mut take = || unwrap(unstarted.get_mut().take().expect("it is taken once"));
                let start = || wrap(Box::into_pin(take()));
                running.get_mut().get_or_insert_with(start).as_mut().poll_erased(sink, cx)
            }
        }

        $(#[$flow_doc])*
        #[must_use = "a flow does nothing until it is collected"]
        pub struct $flow<'a, T, E = Never> {
            collection: Option<$once<'a, T, E>>,
            recipe: Wrapped<$counted<dyn Fn() -> $once<'a, T, E> $(+ $send + $sync)? + 'a>>,
            /// What the recipe's is to be, if it has one.
            buffering: Option<Buffering>,
        }

        impl<'a, T, E> $flow<'a, T, E> {
            pub(super) fn new(mut flow: impl Flow<Item = T, Error = E> + Clone $(+ $send + $sync)? + 'a) -> Self {
                let buffering = Flow::buffering(&mut flow).copied();
                let recipe = wrap($counted::new(move || $once::erasing(flow.clone())) as _);
                Self { collection: None, recipe, buffering }
            }
        }

        impl<T, E> Clone for $flow<'_, T, E> {
            fn clone(&self) -> Self {
                Self { collection: None, recipe: self.recipe.clone(), buffering: self.buffering }
            }
        }

        impl<T, E: FlowError> Flow for $flow<'_, T, E> {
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

        impl<T, E> fmt::Debug for $flow<'_, T, E> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($flow)).finish_non_exhaustive()
            }
        }

        impl<T, E> fmt::Debug for $once<'_, T, E> {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.debug_struct(stringify!($once)).finish_non_exhaustive()
            }
        }
    };
}

with_bounds! {
    boxes;
    /// Any flow that is `Send`, for a trait's method or the arms of a `match`. See [`Flow::boxed_once`].
    BoxFlowOnce;
    /// Any flow that can be cloned and shared, for a struct's field. See [`Flow::boxed`].
    BoxFlow;
    Arc
}

boxes! {
    /// Any flow, on one thread. See [`Flow::boxed_once_local`].
    LocalBoxFlowOnce;
    /// Any flow that can be cloned, on one thread. See [`Flow::boxed_local`].
    LocalBoxFlow;
    Rc
}
