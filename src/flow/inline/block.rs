//! Flows that are written as a block which emits.
//!
//! The block cannot name its collector's type, so its [`Emitter`] reaches the sink as a [`ScopedCallback`].
//! The collector therefore runs inside the emit, and inside whatever scopes and cleanup surround it.

use std::fmt;
use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::collector::{Between, Collector, Handling};
use super::once::{Call, Ends, Once};
use crate::flow::engine::ScopedCallback;
use crate::flow::engine::{
    Discard, Exit, Flowed, Fresh, HANDLED, Halt, Handled, Held, Outlet, Sink, Source, Stage, Stop,
    clone_recipe, give_up, renew_or_yield, spend,
};
use crate::flow::{Ending, Flow, FlowError, FlowOutput};
use crate::frame::Enclosing;
use crate::frame::{current, park};
use crate::job::{Body, CancelCause, Node, Undelivered, budget};

pub(in crate::flow) type Block<C, Fut, T, E> = Emitting<Once<Call<C, Emitter<T>, Fut>, Ends>, T, E>;

/// A flow that runs `block` each time that it is collected. The block returns `()`, or
/// `Result<(), E>` for a flow that can fail.
///
/// ```
/// use coscope::delay;
/// use coscope::flow::{Flow, flow};
/// use std::time::Duration;
///
/// # coscope::test::run_test(async {
/// let readings = flow(async |out| {
///     for celsius in 18.. {
///         delay(Duration::from_millis(200)).await;
///         out.emit(celsius).await;
///     }
/// });
/// assert_eq!(readings.clone().take(2).to_vec().await, [18, 19]);
/// assert_eq!(readings.filter(|&celsius| celsius > 20).first().await, Some(21));
/// # });
/// ```
///
/// When the collector stops early or fails, the block is cancelled, and the collection ends once
/// its scopes and cleanup have.
#[doc(alias = "AbstractFlow")]
pub fn flow<T, C, Fut, R>(block: C) -> Block<C, Fut, T, R::Error>
where
    C: FnOnce(Emitter<T>) -> Fut,
    Fut: Future<Output = R>,
    R: Ending,
{
    Emitting::new(|out| Once::new(Call::new(block, out, |block, out| block(out)), Ends))
}

/// Emits the values of a [`flow`] block, one at a time.
///
/// It works in the block's own coroutine and context only. To produce from children, threads or
/// callbacks, use [`channel_flow`](crate::flow::channel_flow).
#[doc(alias = "FlowCollector")]
pub struct Emitter<T>(ScopedCallback<Request<T>, Reply>);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Reply {
    Done,
    Pending,
    Misplaced,
}

impl From<Poll<()>> for Reply {
    fn from(polled: Poll<()>) -> Self {
        if polled.is_ready() { Self::Done } else { Self::Pending }
    }
}

enum Request<T> {
    Emit(T),
    /// A value from a channel. It is boxed, so that the usual request stays small.
    Pass(Box<Held<T>>),
    Resume,
    Abort,
}

impl<T> Emitter<T> {
    #[inline]
    pub(super) fn new() -> Self {
        Self(ScopedCallback::new())
    }

    /// Hands `value` to the collector, and returns when that has dealt with it.
    ///
    /// # Panics
    /// In another coroutine or context than the block's, or while another emit is under way.
    ///
    /// # Cancellation
    /// Cancelling the flow cancels the collector's work on the value. A timeout or a race inside the block
    /// does not: it takes effect when this has returned. Once the flow is cancelled, stopped or dropped,
    /// or its collector has panicked, no value gets through: the caller is dropped here, or, in
    /// cleanup or `non_cancellable`, the value is.
    #[inline]
    pub fn emit(self, value: T) -> impl Future<Output = ()> + Unpin {
        Emit { out: self, value: Some(value), is_under_way: false }
    }

    /// Emits every value of `flow`, and gives its failure if it can have one.
    ///
    /// # Panics
    /// As [`emit`](Self::emit) does.
    ///
    /// # Cancellation
    /// `flow` is cancelled, and the caller waits for it to unwind.
    #[doc(alias = "emitAll")]
    pub fn emit_all<F, E, R>(self, flow: F) -> impl Future<Output = R>
    where
        F: Flow<Item = T, Error = E>,
        E: FlowError<Output<()> = R>,
    {
        self.relay(flow, E::output::<()> as fn(_) -> FlowOutput<(), E>)
    }

    pub(super) fn relay<F, R>(
        self,
        flow: F,
        finish: fn(Result<(), Undelivered>) -> R,
    ) -> Relay<F, T, R> {
        Relay { emit: Emit { out: self, value: None, is_under_way: false }, flow, finish }
    }
}

impl<T> Clone for Emitter<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Emitter<T> {}

impl<T> fmt::Debug for Emitter<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Emitter").finish_non_exhaustive()
    }
}

struct Emit<T> {
    out: Emitter<T>,
    value: Option<T>,
    is_under_way: bool,
}

impl<T> Unpin for Emit<T> {}

/// Cleanup that outlives a foreign drop goes on in a shielded task, and its values are dropped.
#[cold]
fn reply_without_a_flow() -> Reply {
    if current::with_coroutine(|node| node.is_some_and(Node::is_orphan)) {
        Reply::Done
    } else {
        Reply::Misplaced
    }
}

#[cold]
fn misplaced_emit() -> ! {
    panic!(
        "`emit` was called outside its flow's own coroutine and context, or during another emit: \
         use `channel_flow` to emit concurrently, and `flow_on` to change the context"
    )
}

impl<T> Future for Emit<T> {
    type Output = ();

    #[inline(always)]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.get_mut();
        let request = match this.value.take() {
            Some(value) => Request::Emit(value),
            None if this.is_under_way => Request::Resume,
            None => return Poll::Ready(()),
        };
        this.ask(request, cx)
    }
}

impl<T> Emit<T> {
    #[inline(always)]
    fn ask(&mut self, request: Request<T>, cx: &mut Context<'_>) -> Poll<()> {
        self.is_under_way = true;
        let reply = self.out.0.call(request, cx).unwrap_or_else(reply_without_a_flow);
        if reply == Reply::Pending {
            return Poll::Pending;
        }
        self.is_under_way = false;
        if reply == Reply::Done { Poll::Ready(()) } else { misplaced_emit() }
    }
}

impl<T> Sink<T> for Emit<T> {
    #[inline]
    fn emit(&mut self, item: T, source: Source<'_, T>, cx: &mut Context<'_>) -> Handled {
        let request = match source {
            None => Request::Emit(item),
            source => Request::Pass(Box::new(Held::new(item, source))),
        };
        self.ask(request, cx).map(Ok)
    }

    #[inline]
    fn resume(&mut self, cx: &mut Context<'_>) -> Handled {
        Pin::new(self).poll(cx).map(Ok)
    }

    #[inline]
    fn abort(&mut self) {
        self.value = None;
        if std::mem::take(&mut self.is_under_way) {
            self.out.0.call(Request::Abort, &mut Context::from_waker(std::task::Waker::noop()));
        }
    }
}

impl<T> Drop for Emit<T> {
    #[inline]
    fn drop(&mut self) {
        self.abort();
    }
}

pin_project! {
    pub struct Relay<F, T, R> {
        emit: Emit<T>,
        #[pin]
        flow: F,
        finish: fn(Result<(), Undelivered>) -> R,
    }
}

impl<F: Flow<Item = T>, T, R> Future for Relay<F, T, R> {
    type Output = R;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<R> {
        let this = self.project();
        let flowed = ready!(this.flow.poll_flow(this.emit, cx));
        Poll::Ready((this.finish)(flowed.or_else(|halt| halt.failure.map_or(Ok(()), Err))))
    }
}

#[derive(Default)]
struct Progress {
    stage: Stage,
    outlet: Outlet,
    collector: Option<Box<Collector>>,
}

pin_project! {
    /// Runs `inside`, whose own values do not count, and passes on what that gives to `out`.
    #[must_use = "a flow does nothing until it is collected"]
    pub struct Emitting<F, T, E> {
        #[pin]
        inside: Option<F>,
        out: Emitter<T>,
        progress: Fresh<Progress>,
        error: PhantomData<fn() -> E>,
    }
}

clone_recipe!(Emitting<F; T, E> { inside, out, progress, error });

impl<F, T, E> Emitting<F, T, E> {
    #[inline]
    pub(in crate::flow) fn new(inside: impl FnOnce(Emitter<T>) -> F) -> Self {
        let out = Emitter::new();
        Self::with(out, inside(out))
    }

    #[inline]
    pub(super) fn with(out: Emitter<T>, inside: F) -> Self {
        Self { inside: Some(inside), out, progress: Fresh::default(), error: PhantomData }
    }
}

impl<F: Flow, T, E: FlowError> Flow for Emitting<F, T, E> {
    type Item = T;
    type Error = E;

    #[inline]
    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<T>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let this = self.project();
        let Progress { stage, outlet, collector } = this.progress.get();
        let exit =
            ready!(stage.poll(
                cx,
                &mut Inside { flow: this.inside, out: *this.out, outlet, collector, sink }
            ));
        let was_cancelled = matches!(exit, Exit::Stopped | Exit::Cancelled);
        let failure = exit.failure().map(Undelivered::unless_panic);
        let stop = match *outlet {
            Outlet::Stopped(stop) => Some(stop),
            Outlet::Panicked if failure.is_none() => {
                panic!("the block of a flow caught a panic of its collector")
            }
            _ if was_cancelled => return stage.frame.unwound(cx),
            _ => None,
        };
        Poll::Ready(Halt { stop, failure }.into_flowed())
    }
}

struct Inside<'a, F, T, S> {
    flow: Pin<&'a mut Option<F>>,
    out: Emitter<T>,
    outlet: &'a mut Outlet,
    collector: &'a mut Option<Box<Collector>>,
    sink: &'a mut S,
}

impl<F, T, S: Sink<T>> Inside<'_, F, T, S> {
    /// Runs `run` with the sink on offer.
    #[inline]
    fn connected<R>(&mut self, run: impl FnOnce(Pin<&mut Option<F>>) -> R) -> R {
        let Self { flow, out, outlet, collector, sink } = self;
        Enclosing::with(|frame| {
            let mut server = Server { frame, outlet, collector, sink: &mut **sink };
            let mut serve = move |request, cx: &mut Context<'_>| server.serve(request, cx);
            out.0.offer(&mut serve, || run(flow.as_mut()))
        })
    }
}

struct Server<'a, S> {
    frame: Enclosing<'a>,
    outlet: &'a mut Outlet,
    collector: &'a mut Option<Box<Collector>>,
    sink: &'a mut S,
}

impl<S> Server<'_, S> {
    #[inline(always)]
    fn serve<T>(&mut self, request: Request<T>, cx: &mut Context<'_>) -> Reply
    where
        S: Sink<T>,
    {
        match request {
            Request::Emit(item)
                if matches!(self.outlet, Outlet::Free)
                    && self.frame.is_current()
                    && !self.frame.is_cancelled() =>
            {
                self.emit(item, None, cx)
            }
            request => self.serve_the_rest(request, cx),
        }
    }

    /// The turn of other coroutines comes after the value, so that it need not be kept.
    #[inline(always)]
    fn emit<T>(&mut self, item: T, source: Source<'_, T>, cx: &mut Context<'_>) -> Reply
    where
        S: Sink<T>,
    {
        match self.outlet.note(|| self.sink.emit(item, source, cx)) {
            Poll::Ready(Ok(())) if budget::try_spend() => Reply::Done,
            Poll::Ready(Ok(())) => renew_or_yield(cx).into(),
            handled => self.reply(handled, cx),
        }
    }

    #[inline(never)]
    fn serve_the_rest<T>(&mut self, request: Request<T>, cx: &mut Context<'_>) -> Reply
    where
        S: Sink<T>,
    {
        // Another thread may cancel it between two arms, so each reads it afresh.
        let is_live = || !self.frame.is_cancelled();
        let item = match request {
            Request::Emit(item) => Some(Held::new(item, None)),
            Request::Pass(item) => Some(*item),
            Request::Resume => None,
            Request::Abort => {
                self.outlet.note_abort();
                match self.collector.take_if(|it| it.frame.is_under_way()) {
                    Some(mut collector) => collector.frame.abandon(|| self.sink.abort()),
                    None => self.sink.abort(),
                }
                return Reply::Done;
            }
        };
        let handled = match (item, *self.outlet) {
            (Some(item), Outlet::Free) if is_live() && !current::must_stop(cx) => {
                return match self.frame.fold_between(Between::default(), Between::add) {
                    None | Some(Between { changes_context: true, .. }) => Reply::Misplaced,
                    Some(Between { can_cancel: true, shields: false, .. }) => {
                        self.emit_whole(Some(item), cx)
                    }
                    Some(_) => {
                        let (item, origin) = item.into_parts();
                        self.emit(item, origin.as_ref(), cx)
                    }
                };
            }
            (None, _) if self.collector.as_mut().is_some_and(|it| it.frame.is_under_way()) => {
                return self.emit_whole(None, cx);
            }
            (None, Outlet::Busy) => self.outlet.note(|| self.sink.resume(cx)),
            _ if current::must_stop(cx) => park(cx),
            (Some(_), Outlet::Free | Outlet::Busy) if is_live() => {
                return Reply::Misplaced;
            }
            (None, Outlet::Free) if is_live() => HANDLED,
            // It is cancelled already, or must be since the collector has panicked.
            _ => Poll::Ready(Err(Stop(CancelCause::Failure))),
        };
        self.reply(handled, cx)
    }

    /// Emits `item`, or goes on with the latest, out of reach of the block's own timeouts and races.
    fn emit_whole<T>(&mut self, item: Option<Held<T>>, cx: &mut Context<'_>) -> Reply
    where
        S: Sink<T>,
    {
        let handling = &mut Handling { item, outlet: self.outlet, sink: self.sink };
        match self.collector.get_or_insert_default().poll(self.frame, handling, cx) {
            Poll::Ready(Ok(())) => spend(cx).into(),
            handled => self.reply(handled, cx),
        }
    }

    #[inline(always)]
    fn reply(&self, handled: Handled, cx: &Context<'_>) -> Reply {
        match handled {
            Poll::Ready(Err(stop)) => self.stop(stop, cx),
            handled => handled.map(drop).into(),
        }
    }

    #[cold]
    #[inline(never)]
    fn stop(&self, stop: Stop, cx: &Context<'_>) -> Reply {
        if !self.frame.is_cancelled() {
            self.frame.cancel(stop.0);
        }
        give_up(cx).into()
    }
}

impl<F: Flow, T, S: Sink<T>> Body for Inside<'_, F, T, S> {
    type Output = Flowed;

    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Flowed> {
        self.connected(|flow| {
            let flow = flow.as_pin_mut().expect("a flow was polled after it had ended");
            flow.poll_flow(&mut Discard, cx)
        })
    }

    fn discard(&mut self) {
        self.connected(|mut flow| flow.set(None));
        self.sink.abort();
    }
}
