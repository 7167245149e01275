//! Running the upstream of a flow in another context.

use std::convert::identity;
use std::pin::Pin;
use std::task::{Context as TaskContext, Poll, ready};

use futures_util::FutureExt;
use pin_project_lite::pin_project;

use super::channel::{ChannelFlow, Producer};
use super::drains::AsTheyCome;
use super::queue::{Buffering, Place, Queue};
use super::{Concurrent, Producers};
use crate::block::{hop_atomically, with_context};
use crate::channel::Overflow;
use crate::flow::engine::{
    Exit, Flowed, Fresh, Handled, Held, Running, Sink, Source, Stage, armed, clone_recipe, may_hop,
};
use crate::flow::inline::once::{Once, Relays};
use crate::flow::inline::step::Stepped;
use crate::flow::inline::steps::Hold;
use crate::flow::terminal::settle;
use crate::flow::{BoxFlowOnce, Flow, Never};
use crate::frame::{Role, current};
use crate::job::{Context, Dispatcher, dispatched};
use crate::sys::send::{self, Send};

#[must_use = "a flow does nothing until it is collected"]
pub struct FlowOn<F, T> {
    running: Fresh<Option<Upstream<T>>>,
    upstream: Option<F>,
    context: Context,
    buffering: Buffering,
}

clone_recipe!(FlowOn<F; T> { running, upstream, context, buffering });

// The upstream moves before it is first polled.
impl<F, T> Unpin for FlowOn<F, T> {}

/// An upstream that has been started.
enum Upstream<T> {
    Here(BoxFlowOnce<'static, T>),
    InChild(BoxFlowOnce<'static, Held<T>>),
}

/// Whether the running code is on `dispatcher`, and has its task to itself. In a task with other work, an
/// upstream that blocks or computes would hold that up.
fn is_alone_on(dispatcher: &Dispatcher) -> bool {
    dispatched::with_dispatcher(|here| here == dispatcher) == Some(true)
        && !current::shares_its_task()
}

impl<F: Flow<Item = T> + Send + 'static, T: Send + 'static> FlowOn<F, T> {
    pub(in crate::flow) fn new(mut upstream: F, context: Context) -> Self {
        let buffering =
            Buffering::surrender(upstream.buffering()).unwrap_or(Buffering::Unspecified);
        Self { running: Fresh::default(), upstream: Some(upstream), context, buffering }
    }

    fn start(&self, upstream: F) -> Upstream<T> {
        let context = self.context.clone();
        let has_buffer = matches!(self.buffering, Buffering::Given(..));
        let is_elsewhere = |dispatcher: &&Dispatcher| has_buffer || !is_alone_on(dispatcher);
        let Some(dispatcher) = context.get().filter(is_elsewhere).cloned() else {
            let buffering = match self.buffering {
                Buffering::Unspecified => Buffering::Lockstep,
                given => given,
            };
            let producer =
                InContext { flow: Some(upstream), stage: Fresh::default(), place: None, context };
            return Upstream::Here(BoxFlowOnce::erasing(Concurrent::<_, _, _, Never>::new(
                producer, buffering, AsTheyCome,
            )));
        };
        // Its sends can wait, so it has no use for limits that it has surrendered.
        let buffering =
            if self.buffering.is_lockstep() { Buffering::Lockstep } else { self.buffering };
        // The channel drops what its policy sheds like anything else, and that must not come back.
        let hold = if buffering.limits().1 == Overflow::Wait { identity } else { Held::one_way };
        let recipe = (Stepped::<_, _, Never>::new(upstream, Hold(hold)), context, dispatcher);
        let feed = |(upstream, context, dispatcher): (_, Context, _), out: Producer<Held<T>>| {
            let sending = async move { settle(upstream, |value| out.send(value)).await };
            let sending = armed(with_context(context, sending));
            Once::new(send::wrap(hop_atomically(dispatcher, sending)).boxed(), Relays)
        };
        Upstream::InChild(BoxFlowOnce::erasing(ChannelFlow::<_, _, _, Never>::new(
            recipe, buffering, feed,
        )))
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
        ready!(may_hop());
        if let Some(upstream) = self.upstream.take() {
            *self.running.get() = Some(self.start(upstream));
        }
        match self.running.get().as_mut().expect("it was made above") {
            Upstream::Here(flow) => Pin::new(flow).poll_flow(sink, cx),
            Upstream::InChild(flow) => Pin::new(flow).poll_flow(&mut Unpacking(sink), cx),
        }
    }
}

struct Unpacking<'a, S>(&'a mut S);

impl<T, S: Sink<T>> Sink<Held<T>> for Unpacking<'_, S> {
    #[inline]
    fn emit(&mut self, item: Held<T>, _: Source<'_, Held<T>>, cx: &mut TaskContext<'_>) -> Handled {
        item.emit(self.0, cx)
    }

    #[inline]
    fn resume(&mut self, cx: &mut TaskContext<'_>) -> Handled {
        self.0.resume(cx)
    }

    fn abort(&mut self) {
        self.0.abort();
    }

    #[inline]
    fn is_closing(&self) -> bool {
        self.0.is_closing()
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
