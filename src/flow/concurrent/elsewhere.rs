//! Running the upstream of a flow in another context.

use std::pin::Pin;
use std::task::{Context as TaskContext, Poll, ready};

use futures_util::FutureExt;
use pin_project_lite::pin_project;

use super::channel::{ChannelFlow, Producer};
use super::drains::AsTheyCome;
use super::queue::{Buffering, Place, Queue};
use super::{Concurrent, Producers};
use crate::block::{with_context, with_dispatcher};
use crate::flow::engine::{Exit, Flowed, Fresh, Running, Sink, Stage, clone_recipe};
use crate::flow::inline::once::{Once, Relays};
use crate::flow::terminal::settle;
use crate::flow::{BoxFlowOnce, Flow, Never};
use crate::frame::{Role, current};
use crate::job::{Context, Dispatcher};

#[must_use = "a flow does nothing until it is collected"]
pub struct FlowOn<F, T> {
    running: Fresh<Option<BoxFlowOnce<'static, T>>>,
    upstream: Option<F>,
    context: Context,
    buffering: Buffering,
}

clone_recipe!(FlowOn<F; T> { running, upstream, context, buffering });

// The upstream moves before it is first polled.
impl<F, T> Unpin for FlowOn<F, T> {}

impl<F: Flow<Item = T> + Send + 'static, T: Send + 'static> FlowOn<F, T> {
    pub(in crate::flow) fn new(mut upstream: F, context: Context) -> Self {
        let buffering =
            Buffering::surrender(upstream.buffering()).unwrap_or(Buffering::Unspecified);
        Self { running: Fresh::default(), upstream: Some(upstream), context, buffering }
    }

    fn start(&self, upstream: F) -> BoxFlowOnce<'static, T> {
        let context = self.context.clone();
        let differs = |to: &&Dispatcher| current::with_env(|env| env.dispatcher() != *to);
        let Some(dispatcher) = context.get().filter(differs).cloned() else {
            let buffering = match self.buffering {
                Buffering::Unspecified => Buffering::Lockstep,
                given => given,
            };
            let producer =
                InContext { flow: Some(upstream), stage: Fresh::default(), place: None, context };
            return BoxFlowOnce::erasing(Concurrent::<_, _, _, Never>::new(
                producer, buffering, AsTheyCome,
            ));
        };
        let feed = |(upstream, context, dispatcher): (F, Context, _), out: Producer<T>| {
            let sending = async move { settle(upstream, |value| out.send(value)).await };
            Once::new(with_dispatcher(dispatcher, with_context(context, sending)).boxed(), Relays)
        };
        let recipe = (upstream, context, dispatcher);
        // Its sends can wait, so it has no use for limits that it has surrendered.
        let buffering =
            if self.buffering.is_lockstep() { Buffering::Lockstep } else { self.buffering };
        BoxFlowOnce::erasing(ChannelFlow::<_, _, _, Never>::new(recipe, buffering, feed))
    }
}

impl<F: Flow<Item = T> + Send + 'static, T: Send + 'static> Flow for FlowOn<F, T> {
    type Item = T;
    type Error = F::Error;

    fn buffering(&mut self) -> Option<&mut Buffering> {
        Some(&mut self.buffering)
    }

    fn poll_flow(
        mut self: Pin<&mut Self>,
        sink: &mut impl Sink<T>,
        cx: &mut TaskContext<'_>,
    ) -> Poll<Flowed> {
        if let Some(upstream) = self.upstream.take() {
            *self.running.get() = Some(self.start(upstream));
        }
        Pin::new(self.running.get().as_mut().expect("it was made above")).poll_flow(sink, cx)
    }
}

pin_project! {
    struct InContext<F> {
        #[pin]
        flow: Option<F>,
        stage: Fresh<Stage>,
        place: Option<Place>,
        context: Context,
    }

    impl<F> PinnedDrop for InContext<F> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            let frame = &mut this.stage.get().frame;
            if frame.is_under_way() {
                frame.abandon(|| this.flow.set(None));
            }
        }
    }
}

impl<F: Flow> Producers<F::Item> for InContext<F> {
    fn poll_fill(
        self: Pin<&mut Self>,
        queue: &mut Queue<F::Item>,
        cx: &mut TaskContext<'_>,
    ) -> Poll<Flowed> {
        let this = self.project();
        let stage = this.stage.get();
        if !this.context.is_empty() {
            stage.frame.set_role(Role::Context);
            stage.frame.add_context(std::mem::take(this.context));
        }
        match ready!(stage.poll(cx, &mut Running(this.flow, &mut queue.port(this.place)))) {
            Exit::Cancelled => stage.frame.unwound(cx),
            exit => Poll::Ready(exit.failure().map_or(Ok(()), |failure| Err(failure.into()))),
        }
    }
}
