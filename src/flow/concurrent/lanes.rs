//! Flows that run side by side, each in a cancel frame of its own.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::queue::{Place, Queue};
use crate::combine::{Part, Set};
use crate::flow::Flow;
use crate::flow::engine::{Fresh, Running, Sink, Stage};
use crate::frame::{Frame, Role, current};
use crate::job::budget::FairShare;
use crate::job::{CancelCause, Undelivered};

pin_project! {
    #[derive(Clone)]
    pub struct Lane<F> {
        #[pin]
        flow: Option<F>,
        stage: Fresh<Stage>,
        fairness: FairShare,
        place: Option<Place>,
        is_running: bool,
        is_superseded: bool,
    }
}

impl<F> Lane<F> {
    #[inline]
    pub(in crate::flow) fn new(flow: Option<F>) -> Self {
        let (stage, fairness) = Default::default();
        Self {
            is_running: flow.is_some(),
            flow,
            stage,
            fairness,
            place: None,
            is_superseded: false,
        }
    }

    /// Cancels it. What a shield in it still gives is not for the collector: a value is refused, and an
    /// error reported.
    pub(super) fn supersede(self: Pin<&mut Self>) {
        let this = self.project();
        if *this.is_running {
            *this.is_superseded = true;
            this.stage.get().frame.cancel(CancelCause::Unwanted);
        }
    }
}

impl<F> Part for Lane<F> {
    fn frame(self: Pin<&mut Self>) -> &mut Frame {
        &mut self.project().stage.get().frame
    }
}

impl<F: Flow> Lane<F> {
    /// Ready when it is not running, with its failure the first time.
    pub(super) fn poll_exit(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<F::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Undelivered>> {
        let this = self.project();
        if !*this.is_running {
            return Poll::Ready(None);
        }
        let running = &mut Running(this.flow, sink);
        let stage = this.stage.get();
        stage.frame.set_role(Role::Lane);
        let exit = ready!(this.fairness.poll(|| stage.poll(cx, running)));
        *this.is_running = false;
        Poll::Ready(exit.failure())
    }

    /// Like `poll_exit`, but its failure fails the current frame, and so its siblings.
    pub(super) fn poll_into(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<F::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        self.poll_exit(sink, cx).map(|failure| failure.map_or((), current::fail))
    }

    pub(super) fn poll_queue(
        mut self: Pin<&mut Self>,
        queue: &mut Queue<F::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        let (mut place, is_superseded) = (self.place, self.is_superseded);
        let polled =
            self.as_mut().poll_exit(&mut queue.port(&mut place).refusing(is_superseded), cx);
        *self.project().place = place;
        let counts =
            |failure: &Undelivered| !is_superseded || failure.as_failure().as_panic().is_some();
        polled.map(|failure| failure.filter(counts).map_or((), current::fail))
    }
}

pub(super) struct Lanes<G> {
    running: Set<Lane<G>>,
    was_crowded: bool,
}

impl<G> Default for Lanes<G> {
    fn default() -> Self {
        Self { running: Set::default(), was_crowded: false }
    }
}

impl<G> Lanes<G> {
    pub(super) fn is_empty(&self) -> bool {
        self.running.len() == 0
    }

    #[inline]
    pub(super) fn start(&mut self, flow: G) {
        self.running.start(Lane::new(Some(flow)));
    }

    /// Gives how many lanes have ended.
    pub(super) fn poll_fill(&mut self, queue: &mut Queue<G::Item>, cx: &Context<'_>) -> usize
    where
        G: Flow,
    {
        // Whoever goes first takes all the room, so they take turns while that is short.
        if self.was_crowded {
            self.running.rotate();
        }
        let mut ended = 0;
        while let Poll::Ready(Some(_)) =
            self.running.poll_next(cx, |lane, cx| lane.poll_queue(queue, cx))
        {
            ended += 1;
        }
        self.was_crowded = queue.is_crowded();
        ended
    }
}
