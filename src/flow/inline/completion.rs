//! Cleanup for a flow: a [`Finally`] around its upstream.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::BoxFuture;
use pin_project_lite::pin_project;

use super::block::{Emitting, Relay};
use super::once::{Call, Once, Relays};
use crate::block::{CleanupOutput, Finally};
use crate::flow::engine::{Flowed, Fresh, Sink, clone_recipe};
use crate::flow::{Ending, Flow, FlowError};
use crate::frame::current;
use crate::job::{Outcome, Split, Undelivered};

/// The output of the body and of the cleanup, each of which has given any failure to its own frame.
pub(super) struct Settled;

impl Settled {
    fn new(result: Result<(), Undelivered>) -> Self {
        result.unwrap_or_else(current::fail);
        Self
    }
}

type Relayed = Result<(), Undelivered>;

impl CleanupOutput<Relayed> for Settled {
    type Value = Self;

    fn split(self) -> Split<()> {
        Ok(())
    }

    fn split_body(output: Relayed) -> Split<Self> {
        Ok(Self::new(output))
    }

    fn deliver(result: Result<Self, Undelivered>) -> Relayed {
        result.map(drop)
    }
}

type Cleanup = BoxFuture<'static, Settled>;
type MakeCleanup = Box<dyn FnOnce(Outcome) -> Cleanup + Send>;
/// Armed by its first poll. One that cancellation dropped unpolled would clean up after the caller's
/// locals had gone.
type Guarded<B> = Call<B, MakeCleanup, Finally<B, Settled, MakeCleanup, Cleanup>>;
type Collection<F, T, E> = Emitting<Once<Guarded<Relay<F, T, Relayed>>, Relays>, T, E>;

pin_project! {
    #[must_use = "a flow does nothing until it is collected"]
    pub struct OnCompletion<F, C, T, E> {
        // First, so that proving a long chain `Send` stays within the compiler's recursion limit.
        recipe: Option<(F, C)>,
        // Boxed, or each one in a chain would double its size.
        running: Fresh<Option<Pin<Box<Collection<F, T, E>>>>>,
    }
}

clone_recipe!(OnCompletion<F, C; T, E> { running, recipe });

impl<F, C, T, E> OnCompletion<F, C, T, E> {
    pub(in crate::flow) fn new(upstream: F, cleanup: C) -> Self {
        Self { running: Fresh::default(), recipe: Some((upstream, cleanup)) }
    }
}

impl<F, C, Fut, T, E> Flow for OnCompletion<F, C, T, E>
where
    F: Flow<Item = T>,
    C: FnOnce(Outcome) -> Fut + Send + 'static,
    Fut: Future<Output: Ending> + Send + 'static,
    E: FlowError,
{
    type Item = T;
    type Error = E;

    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<T>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let this = self.project();
        let running = this.running.get().get_or_insert_with(|| {
            let (upstream, cleanup) = this.recipe.take().expect("it is taken once");
            let make: MakeCleanup = Box::new(|outcome| {
                Box::pin(async { Settled::new(cleanup(outcome).await.into_result()) })
            });
            Box::pin(Emitting::new(|out| {
                Once::new(
                    Call::new(out.relay(upstream, |result| result), make, |body, make| {
                        Finally::new(body, make)
                    }),
                    Relays,
                )
            }))
        });
        running.as_mut().poll_flow(sink, cx)
    }
}
