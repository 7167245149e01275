//! Cleanup for a flow: a [`Finally`] around its upstream.

use std::pin::Pin;
use std::task::{Context, Poll};

use futures_util::future::{BoxFuture, FutureExt, LocalBoxFuture};
use pin_project_lite::pin_project;

use super::block::{Emitting, Relay};
use super::once::{Call, Once, Relays};
use crate::block::{CleanupOutput, Finally};
use crate::flow::engine::{Flowed, Fresh, Sink, clone_recipe};
use crate::flow::{Ending, Flow, FlowError};
use crate::frame::current;
use crate::job::{Outcome, Split, Undelivered};
use crate::sys::send::{self, Send};

/// The output of the body and of the cleanup, each of which has given any failure to its own frame.
pub struct Settled;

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

type MakeCleanup = send::BoxOnce<Outcome, BoxFuture<'static, Settled>>;
type MakeLocalCleanup = Box<dyn FnOnce(Outcome) -> LocalBoxFuture<'static, Settled>>;

type Body<F, T> = Relay<F, T, Relayed>;
type Guarded<F, T, M, G> = Finally<Body<F, T>, Settled, M, G>;
/// Armed by its first poll. One that cancellation dropped unpolled would clean up after the caller's
/// locals had gone.
type Collection<F, C, M, G, T, E> =
    Emitting<Once<Call<Body<F, T>, C, Guarded<F, T, M, G>>, Relays>, T, E>;

pin_project! {
    /// `M` and `G` are the closure `C` and its future, with their types erased.
    #[must_use = "a flow does nothing until it is collected"]
    pub struct Completing<F, C, M, G, T, E> {
        // First, so that proving a long chain `Send` stays within the compiler's recursion limit.
        recipe: Option<(F, C)>,
        // Boxed, or each one in a chain would double its size.
        running: Fresh<Option<Pin<Box<Collection<F, C, M, G, T, E>>>>>,
        guard: fn(Body<F, T>, C) -> Guarded<F, T, M, G>,
    }
}

clone_recipe!(Completing<F, C; M, G, T, E> { running, recipe, guard });

pub(in crate::flow) type OnCompletion<F, C, T, E> =
    Completing<F, C, MakeCleanup, BoxFuture<'static, Settled>, T, E>;
pub(in crate::flow) type OnCompletionLocal<F, C, T, E> =
    Completing<F, C, MakeLocalCleanup, LocalBoxFuture<'static, Settled>, T, E>;

async fn clean_up<Fut: Future<Output: Ending>>(
    cleanup: impl FnOnce(Outcome) -> Fut,
    outcome: Outcome,
) -> Settled {
    Settled::new(cleanup(outcome).await.into_result())
}

impl<F: Flow<Item = T>, C, T, E> OnCompletion<F, C, T, E> {
    pub(in crate::flow) fn new<Fut>(upstream: F, cleanup: C) -> Self
    where
        C: FnOnce(Outcome) -> Fut + Send + 'static,
        Fut: Future<Output: Ending> + Send + 'static,
    {
        let guard = |body, cleanup: C| {
            Finally::new(
                body,
                send::boxed_once(|outcome| send::wrap(clean_up(cleanup, outcome)).boxed()),
            )
        };
        Self { running: Fresh::default(), recipe: Some((upstream, cleanup)), guard }
    }
}

impl<F: Flow<Item = T>, C, T, E> OnCompletionLocal<F, C, T, E> {
    pub(in crate::flow) fn local<Fut>(upstream: F, cleanup: C) -> Self
    where
        C: FnOnce(Outcome) -> Fut + 'static,
        Fut: Future<Output: Ending> + 'static,
    {
        let guard = |body, cleanup: C| {
            Finally::local(
                body,
                Box::new(|outcome| clean_up(cleanup, outcome).boxed_local()) as MakeLocalCleanup,
            )
        };
        Self { running: Fresh::default(), recipe: Some((upstream, cleanup)), guard }
    }
}

impl<F, C, M, G, T, E> Flow for Completing<F, C, M, G, T, E>
where
    F: Flow<Item = T>,
    M: FnOnce(Outcome) -> G,
    G: Future<Output = Settled>,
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
            Box::pin(Emitting::new(|out| {
                let body = out.relay(upstream, |result| result);
                Once::new(Call::new(body, cleanup, *this.guard).arming(), Relays)
            }))
        });
        running.as_mut().poll_flow(sink, cx)
    }
}
