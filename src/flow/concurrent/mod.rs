//! Flows whose upstream goes on while the collector is busy.
//!
//! They are all one mechanism. [`Producers`] put values in a [`Queue`], and a [`Drain`] takes them
//! to the collector. Each side has its own cancel frame, and both run in the collector's task, so
//! they may borrow and the queue needs no lock.

pub(super) mod buffer;
pub(super) mod channel;
pub(super) mod combine;
pub(super) mod cursor;
pub(super) mod drains;
pub(super) mod elsewhere;
pub(super) mod lanes;
pub(super) mod producers;
pub(super) mod queue;
pub(super) mod timed;
pub(super) mod zip;

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use self::queue::{Buffering, Queue};
use super::engine::{Exit, Flowed, Fresh, Halt, Handled, Sink, Stage, Stop, clone_recipe, give_up};
use super::{Flow, FlowError};
use crate::frame::{Role, current, park};
use crate::job::budget::FairShare;
use crate::job::{Body, CancelCause, Undelivered, budget};

pub trait Producers<T> {
    /// Ready when all have ended. One of several that fails gives the failure to the current frame.
    fn poll_fill(self: Pin<&mut Self>, queue: &mut Queue<T>, cx: &mut Context<'_>) -> Poll<Flowed>;
}

pub trait Drain<T> {
    type Item;
    /// Whether `buffer` may change the queue, which it may if values leave just as they came.
    const FUSES: bool = false;
    /// How many values it takes at once, before it has first been polled.
    const APPETITE: usize = 1;
    /// Whether a producer lets the others have a turn after each value.
    const TAKES_TURNS: bool = false;

    /// It is polled after the producers each time, so it needs no wake from the queue. To end at
    /// once, it cancels the current frame.
    fn poll_drain(
        self: Pin<&mut Self>,
        queue: &mut Queue<T>,
        sink: &mut impl Sink<Self::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed>;
}

/// Answers an emit in a cancelled flow, whose value nobody will take. Only one in a shield hears it.
#[cold]
fn refuse(cx: &Context<'_>) -> Handled {
    give_up(cx).map(|()| Err(Stop(CancelCause::Unwanted)))
}

struct Progress<T> {
    queue: Queue<T>,
    draining: Stage,
    filling: Stage,
    fairness: FairShare,
    /// The first failure, and how the drain has ended.
    halt: Halt,
    was_cancelled: bool,
}

pin_project! {
    #[must_use = "a flow does nothing until it is collected"]
    pub struct Concurrent<P, D, T, E> {
        #[pin]
        drain: Option<D>,
        #[pin]
        producers: Option<P>,
        buffering: Buffering,
        progress: Fresh<Option<Progress<T>>>,
        // Around both sides.
        stage: Fresh<Stage>,
        error: PhantomData<fn() -> E>,
    }
}

clone_recipe!(Concurrent<P, D; T, E> { drain, producers, buffering, progress, stage, error });

impl<P, D, T, E> Concurrent<P, D, T, E> {
    pub(super) fn new(producers: P, buffering: Buffering, drain: D) -> Self {
        let (drain, producers) = (Some(drain), Some(producers));
        Self {
            drain,
            producers,
            buffering,
            progress: Fresh::default(),
            stage: Fresh::default(),
            error: PhantomData,
        }
    }
}

impl<T> Progress<T> {
    fn new(queue: Queue<T>) -> Self {
        let (draining, filling) = (Stage::new(Role::Lane), Stage::new(Role::Lane));
        let (fairness, halt) = Default::default();
        Self { queue, draining, filling, fairness, halt, was_cancelled: false }
    }

    fn fail(&mut self, failure: Option<Undelivered>) {
        self.halt.failure = self.halt.failure.take().or(failure);
    }

    #[inline]
    fn poll_round<D: Drain<T>>(
        &mut self,
        producers: Pin<&mut Option<impl Producers<T>>>,
        drain: Pin<&mut Option<D>>,
        sink: &mut impl Sink<D::Item>,
        cx: &mut Context<'_>,
    ) {
        if !self.filling.frame.has_ended()
            && let Poll::Ready(exit) = self
                .fairness
                .poll(|| self.filling.poll(cx, &mut Filling(producers, &mut self.queue)))
        {
            self.producers_ended(exit);
        }
        if !self.draining.frame.has_ended()
            && let Poll::Ready(exit) =
                self.draining.poll(cx, &mut Draining(drain, &mut self.queue, sink))
        {
            self.drain_ended(exit);
        }
        if sink.is_closing() && !self.filling.frame.has_ended() && self.halt.stop.is_none() {
            // With a stop, what is cut short does not pass for complete.
            self.halt.stop = Some(Stop(CancelCause::Unwanted));
            self.filling.frame.cancel(CancelCause::Unwanted);
            self.queue.stir(cx);
        }
    }

    fn producers_ended(&mut self, exit: Exit) {
        let was_cancelled = matches!(exit, Exit::Cancelled);
        let failure = exit.failure();
        // Closed even on cancellation, for whoever waits in a shield.
        self.queue.close(was_cancelled || failure.is_some());
        self.was_cancelled |= was_cancelled;
        self.fail(failure);
    }

    fn drain_ended(&mut self, exit: Exit) {
        match exit {
            // What the producers ran into beyond the values that were taken is only reported.
            Exit::Returned(Err(halt @ Halt { stop: Some(_), .. })) => self.halt = halt,
            Exit::Failed(panic) => self.halt = panic.into(),
            Exit::Cancelled => self.was_cancelled = true,
            exit => self.fail(exit.failure()),
        }
        if !self.was_cancelled {
            self.filling.frame.cancel(self.halt.as_stop().0);
        }
        self.queue.abandon();
    }
}

impl<P: Producers<T>, D: Drain<T>, T, E: FlowError> Flow for Concurrent<P, D, T, E> {
    type Item = D::Item;
    type Error = E;

    fn buffering(&mut self) -> Option<&mut Buffering> {
        D::FUSES.then_some(&mut self.buffering)
    }

    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<D::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let this = self.project();
        let progress = this.progress.get();
        if progress.is_none() && current::must_stop(cx) {
            return park(cx);
        }
        if progress.is_none() && sink.is_closing() {
            return Poll::Ready(Err(Stop(CancelCause::Unwanted).into()));
        }
        let progress = progress.get_or_insert_with(|| {
            Progress::new(Queue::new(*this.buffering, D::APPETITE, D::TAKES_TURNS))
        });
        let (producers, drain, stage) = (this.producers, this.drain, this.stage.get());
        match ready!(stage.poll(cx, &mut Sides { progress, producers, drain, sink })) {
            Exit::Returned(_) => {}
            Exit::Failed(panic) => panic.resume(),
            Exit::Stopped | Exit::Cancelled => progress.was_cancelled = true,
        }
        let Halt { stop, failure } = std::mem::take(&mut progress.halt);
        if progress.was_cancelled && failure.is_none() {
            return stage.frame.unwound(cx);
        }
        Poll::Ready(Halt { stop, failure: failure.map(Undelivered::unless_panic) }.into_flowed())
    }
}

struct Sides<'a, P, D, T, S> {
    progress: &'a mut Progress<T>,
    producers: Pin<&'a mut Option<P>>,
    drain: Pin<&'a mut Option<D>>,
    sink: &'a mut S,
}

impl<P: Producers<T>, D: Drain<T>, T, S: Sink<D::Item>> Body for Sides<'_, P, D, T, S> {
    type Output = Flowed;

    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Flowed> {
        let (progress, mut turn) = (&mut *self.progress, budget::Turn::begin());
        loop {
            current::forget_waits();
            progress.queue.begin_round(cx);
            progress.poll_round(self.producers.as_mut(), self.drain.as_mut(), self.sink, cx);
            if progress.filling.frame.has_ended() && progress.draining.frame.has_ended() {
                return Poll::Ready(Ok(()));
            }
            if !progress.queue.wants_another_round() {
                return Poll::Pending;
            }
            ready!(turn.go_on(cx));
        }
    }

    /// A side is still there only if it sat out the poll in which the other let go.
    fn discard(&mut self) {
        if self.drain.is_some() {
            Draining(self.drain.as_mut(), &mut self.progress.queue, self.sink).discard();
        }
        self.producers.set(None);
        (self.progress.draining, self.progress.filling) = Default::default();
    }
}

struct Filling<'a, P, T>(Pin<&'a mut Option<P>>, &'a mut Queue<T>);

impl<P: Producers<T>, T> Body for Filling<'_, P, T> {
    type Output = Flowed;

    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Flowed> {
        self.0.as_mut().as_pin_mut().expect("they have not ended").poll_fill(self.1, cx)
    }

    fn discard(&mut self) {
        self.0.set(None);
    }
}

struct Draining<'a, D, T, S>(Pin<&'a mut Option<D>>, &'a mut Queue<T>, &'a mut S);

impl<D: Drain<T>, T, S: Sink<D::Item>> Body for Draining<'_, D, T, S> {
    type Output = Flowed;

    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Flowed> {
        self.0.as_mut().as_pin_mut().expect("it has not ended").poll_drain(self.1, self.2, cx)
    }

    fn discard(&mut self) {
        self.2.abort();
        self.0.set(None);
    }
}
