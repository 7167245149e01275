//! The upstream sides of concurrent flows.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::lanes::{Lane, Lanes};
use super::queue::{Place, Queue};
use super::{Producers, refuse};
use crate::flow::Flow;
use crate::flow::engine::{Flowed, Fresh, Handled, Held, Holding, Sink, Source, clone_recipe};
use crate::flow::inline::expand::Expand;
use crate::frame::current;
use crate::job::Undelivered;

pin_project! {
    #[derive(Clone)]
    pub struct Single<F> {
        #[pin]
        flow: F,
        place: Option<Place>,
    }
}

impl<F> Single<F> {
    pub(in crate::flow) fn new(flow: F) -> Self {
        Self { flow, place: None }
    }

    pub(super) fn flow(self: Pin<&mut Self>) -> Pin<&mut F> {
        self.project().flow
    }

    pub(super) fn flow_mut(&mut self) -> &mut F {
        &mut self.flow
    }
}

impl<F: Flow> Producers<F::Item> for Single<F> {
    #[inline]
    fn poll_fill(
        self: Pin<&mut Self>,
        queue: &mut Queue<F::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let this = self.project();
        this.flow.poll_flow(&mut queue.port(this.place), cx)
    }
}

impl<F: Flow> Producers<F::Item> for Lane<F> {
    #[inline]
    fn poll_fill(
        self: Pin<&mut Self>,
        queue: &mut Queue<F::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        self.poll_queue(queue, cx).map(Ok)
    }
}

pin_project! {
    /// Each half is a lane or another pair, and so may be polled after it has ended.
    #[derive(Clone)]
    pub struct Pair<A, B> {
        #[pin]
        first: A,
        #[pin]
        second: B,
        is_reversed: bool,
    }
}

impl<A, B> Pair<A, B> {
    pub(in crate::flow) fn new(first: A, second: B) -> Self {
        Self { first, second, is_reversed: false }
    }
}

impl<T, A: Producers<T>, B: Producers<T>> Producers<T> for Pair<A, B> {
    fn poll_fill(self: Pin<&mut Self>, queue: &mut Queue<T>, cx: &mut Context<'_>) -> Poll<Flowed> {
        let mut this = self.project();
        let mut first = Poll::Pending;
        if !*this.is_reversed {
            first = this.first.as_mut().poll_fill(queue, cx);
        }
        let second = this.second.poll_fill(queue, cx);
        if *this.is_reversed {
            first = this.first.poll_fill(queue, cx);
        }
        // Whoever goes first takes all the room, so they take turns while that is short.
        *this.is_reversed = !*this.is_reversed && queue.is_crowded();
        ready!(first)?;
        second
    }
}

/// Takes the place of a cancelled flow's sink, once nobody will take its values.
pub(in crate::flow) struct Refusing;

impl<T> Sink<T> for Refusing {
    fn emit(&mut self, item: T, source: Source<'_, T>, cx: &mut Context<'_>) -> Handled {
        drop(Held::new(item, source));
        refuse(cx)
    }

    fn resume(&mut self, cx: &mut Context<'_>) -> Handled {
        refuse(cx)
    }
}

/// Lets a cancelled outer flow unwind, even if it is emitting in a shield.
#[cold]
fn unwind_outer<F: Flow>(
    outer: Pin<&mut Lane<F>>,
    intake: &mut Holding<F::Item>,
    cx: &mut Context<'_>,
) -> Poll<()> {
    intake.abort();
    intake.emitter.wake_before_polling(cx);
    outer.poll_into(&mut Refusing, cx)
}

/// When an inner flow stops counting against the limit of a [`Spread`].
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::flow) enum Retires {
    AtItsEnd,
    WhenTheDrainSays,
}

pin_project! {
    /// Runs an inner flow for each outer value, at most `limit` at a time.
    pub struct Spread<F, Op, G, T> {
        lanes: Fresh<Lanes<G>>,
        intake: Fresh<Holding<T>>,
        op: Op,
        #[pin]
        outer: Lane<F>,
        limit: usize,
        started: usize,
        retires: Retires,
        // The outer flow's, while the results that come before it are being made.
        failure: Fresh<Option<Undelivered>>,
    }
}

clone_recipe!(Spread<F, Op; G, T> { lanes, intake, op, outer, limit, started, retires, failure });

impl<F, Op, G, T> Spread<F, Op, G, T> {
    pub(in crate::flow) fn new(outer: F, op: Op, limit: usize, retires: Retires) -> Self {
        let ((lanes, intake, failure), outer) = (Default::default(), Lane::new(Some(outer)));
        Self { lanes, intake, op, outer, limit: limit.max(1), started: 0, retires, failure }
    }
}

struct Starter<'a, Op, G, T> {
    intake: &'a mut Holding<T>,
    op: &'a mut Op,
    lanes: &'a mut Lanes<G>,
    started: &'a mut usize,
    /// What `started` may reach.
    allowed: usize,
}

impl<T, Op: Expand<T, Inner = G>, G> Sink<T> for Starter<'_, Op, G, T> {
    #[inline]
    fn emit(&mut self, item: T, source: Source<'_, T>, cx: &mut Context<'_>) -> Handled {
        self.intake.value = Some(Held::new(item, source));
        self.resume(cx)
    }

    #[inline]
    fn resume(&mut self, cx: &mut Context<'_>) -> Handled {
        if let Some(item) = self.intake.value.take_if(|_| *self.started < self.allowed) {
            *self.started += 1;
            let (item, origin) = item.into_parts();
            self.lanes.start(self.op.expand(item, origin.as_ref()));
        }
        self.intake.resume(cx)
    }

    fn abort(&mut self) {
        self.intake.abort();
    }
}

impl<F, Op, G, T> Producers<G::Item> for Spread<F, Op, G, T>
where
    F: Flow<Item = T>,
    Op: Expand<T, Inner = G>,
    G: Flow,
{
    fn poll_fill(
        self: Pin<&mut Self>,
        queue: &mut Queue<G::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let this = self.project();
        let (lanes, intake) = (this.lanes.get(), this.intake.get());
        let allowed = queue.retired.saturating_add(*this.limit);
        if *this.started < allowed {
            intake.emitter.wake_before_polling(cx);
        }
        let outer = if current::is_stopping() {
            unwind_outer(this.outer, intake, cx)
        } else {
            let mut starter =
                Starter { intake, op: this.op, lanes, started: this.started, allowed };
            this.outer.poll_exit(&mut starter, cx).map(|failure| match failure {
                Some(failure) if *this.retires == Retires::AtItsEnd => current::fail(failure),
                Some(failure) => *this.failure.get() = Some(failure),
                None => {}
            })
        };
        let ended = lanes.poll_fill(queue, cx);
        if ended > 0 && *this.retires == Retires::AtItsEnd {
            queue.retired += ended;
            queue.stir(cx);
        }
        if outer.is_pending() || !lanes.is_empty() {
            return Poll::Pending;
        }
        Poll::Ready(this.failure.get().take().map_or(Ok(()), |failure| Err(failure.into())))
    }
}

pin_project! {
    /// Runs an inner flow for the latest outer value, once the one before has unwound.
    pub struct Switch<F, Op, G, T> {
        #[pin]
        inner: Fresh<Option<Lane<G>>>,
        intake: Fresh<Holding<T>>,
        op: Op,
        #[pin]
        outer: Lane<F>,
    }
}

clone_recipe!(Switch<F, Op; G, T> { inner, intake, op, outer });

impl<F, Op, G, T> Switch<F, Op, G, T> {
    pub(in crate::flow) fn new(outer: F, op: Op) -> Self {
        Self {
            inner: Fresh::default(),
            intake: Fresh::default(),
            op,
            outer: Lane::new(Some(outer)),
        }
    }
}

impl<F, Op, G, T> Producers<G::Item> for Switch<F, Op, G, T>
where
    F: Flow<Item = T>,
    Op: Expand<T, Inner = G>,
    G: Flow,
{
    fn poll_fill(
        self: Pin<&mut Self>,
        queue: &mut Queue<G::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let mut this = self.project();
        let (mut slot, intake) = (this.inner.pinned(), this.intake.get());
        if slot.is_none() {
            slot.set(Some(Lane::new(None)));
        }
        let mut inner = slot.as_pin_mut().expect("it was made above");
        // The outer flow's own checkpoints bound this loop.
        loop {
            let outer = if current::is_stopping() {
                unwind_outer(this.outer.as_mut(), intake, cx)
            } else {
                this.outer.as_mut().poll_into(intake, cx)
            };
            if intake.value.is_some() {
                inner.as_mut().supersede();
            }
            let is_free = inner.as_mut().poll_queue(queue, cx).is_ready();
            let Some(item) = intake.value.take_if(|_| is_free && !current::is_stopping()) else {
                return if is_free { outer.map(Ok) } else { Poll::Pending };
            };
            let (item, origin) = item.into_parts();
            inner.set(Lane::new(Some(this.op.expand(item, origin.as_ref()))));
            let _ = inner.as_mut().poll_queue(queue, cx);
            intake.emitter.wake_before_polling(cx);
            if queue.is_crowded() {
                // The collector gets its turn first, or values would be lost only for lack of one.
                queue.stir(cx);
                return Poll::Pending;
            }
        }
    }
}
