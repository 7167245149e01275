//! Flows that run side by side, each in a cancel frame of its own.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Context, Poll, Wake, Waker, ready};

use pin_project_lite::pin_project;

use super::courtesy::Courtesy;
use super::queue::{Place, Queue};
use crate::flow::Flow;
use crate::flow::engine::{Enclosure, Fresh, Running, Sink};
use crate::job::{CancelCause, Undelivered, Waiting, current};
use crate::platform::sync::{AtomicWaker, Mutex};
use crate::platform::tokio_bridge::has_budget_remaining;

pin_project! {
    #[derive(Clone)]
    pub(super) struct Lane<F> {
        #[pin]
        flow: Option<F>,
        enclosure: Fresh<Enclosure>,
        courtesy: Courtesy,
        place: Option<Place>,
        is_running: bool,
    }
}

impl<F> Lane<F> {
    pub(super) fn new(flow: Option<F>) -> Self {
        let (enclosure, courtesy) = Default::default();
        Self { is_running: flow.is_some(), flow, enclosure, courtesy, place: None }
    }

    pub(super) fn is_running(&self) -> bool {
        self.is_running
    }

    /// Only while it is not running.
    pub(super) fn start(self: Pin<&mut Self>, flow: F) {
        let mut this = self.project();
        *this.enclosure = Fresh::default();
        this.flow.set(Some(flow));
        (*this.is_running, *this.courtesy) = (true, Courtesy::default());
    }

    pub(super) fn cancel(self: Pin<&mut Self>) {
        self.project().enclosure.get().cancel(CancelCause::Unwanted);
    }

    fn is_frameless(self: Pin<&mut Self>) -> bool {
        self.is_running && self.project().enclosure.get().is_frameless()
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
        let poll = |cx: &mut Context<'_>| this.enclosure.get().poll(cx, running);
        let exit = ready!(this.courtesy.poll(cx, poll));
        *this.is_running = false;
        Poll::Ready(exit.failure())
    }

    /// Like `poll_exit`, but its failure fails the current frame, and so its siblings.
    pub(super) fn poll_into(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<F::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        self.poll_exit(sink, cx).map(|failure| failure.map_or((), Undelivered::fail_current_frame))
    }

    pub(super) fn poll_fill(
        mut self: Pin<&mut Self>,
        queue: &mut Queue<F::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<()> {
        let mut place = self.place;
        let polled = self.as_mut().poll_into(&mut queue.port(&mut place), cx);
        *self.project().place = place;
        polled
    }
}

#[derive(Default)]
struct Woken {
    lanes: Mutex<Vec<usize>>,
    owner: AtomicWaker,
}

struct Signal {
    lane: usize,
    is_listed: AtomicBool,
    woken: Arc<Woken>,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // Pairs with the swap before the lane's poll, which then sees what this waker did.
        if !self.is_listed.swap(true, Ordering::AcqRel) {
            self.woken.lanes.lock().push(self.lane);
            if let Some(owner) = self.woken.owner.take() {
                owner.wake();
            }
        }
    }
}

struct Slot<G> {
    lane: Pin<Box<Lane<G>>>,
    signal: Arc<Signal>,
    waker: Waker,
}

/// Any number of lanes, of which only those that were woken are polled. `FuturesUnordered` cannot
/// lend them the queue, and would allocate for each flow where this reuses a lane.
pub(super) struct Lanes<G> {
    slots: Vec<Slot<G>>,
    free: Vec<usize>,
    /// How many are running without a frame.
    frameless: usize,
    has_seen_cancellation: bool,
    started: Vec<usize>,
    to_poll: VecDeque<usize>,
    woken: Arc<Woken>,
    was_crowded: bool,
}

impl<G> Default for Lanes<G> {
    fn default() -> Self {
        let (slots, free, started, to_poll, woken) = Default::default();
        Self {
            slots,
            free,
            frameless: 0,
            has_seen_cancellation: false,
            started,
            to_poll,
            woken,
            was_crowded: false,
        }
    }
}

impl<G> Lanes<G> {
    pub(super) fn is_empty(&self) -> bool {
        self.free.len() == self.slots.len()
    }

    pub(super) fn start(&mut self, flow: G) {
        let lane = self.free.pop().unwrap_or(self.slots.len());
        self.frameless += 1;
        if lane == self.slots.len() {
            let woken = self.woken.clone();
            let signal = Arc::new(Signal { lane, is_listed: AtomicBool::new(false), woken });
            let waker = signal.clone().into();
            self.slots.push(Slot { lane: Box::pin(Lane::new(None)), signal, waker });
        }
        self.slots[lane].lane.as_mut().start(flow);
        self.started.push(lane);
    }

    /// Gives how many lanes have ended.
    pub(super) fn poll_fill(&mut self, queue: &mut Queue<G::Item>, cx: &Context<'_>) -> usize
    where
        G: Flow,
    {
        let Self {
            slots,
            free,
            frameless,
            has_seen_cancellation,
            started,
            to_poll,
            woken,
            was_crowded,
        } = self;
        woken.owner.register(cx.waker());
        to_poll.extend(woken.lanes.lock().drain(..));
        // Whoever goes first takes all the room, so they take turns while that is short.
        if *was_crowded && !to_poll.is_empty() {
            to_poll.rotate_left(1);
        }
        // Cancellation wakes only the lanes that have frames.
        if current::is_cancelled() && !std::mem::replace(has_seen_cancellation, true) {
            started.extend(0..slots.len());
        }
        // Listing them keeps a lane from being in `to_poll` twice.
        let is_new = |&lane: &usize| !slots[lane].signal.is_listed.swap(true, Ordering::AcqRel);
        to_poll.extend(started.drain(..).filter(is_new));
        let free_before = free.len();
        while let Some(index) = to_poll.pop_front() {
            let Slot { lane, signal, waker } = &mut slots[index];
            signal.is_listed.swap(false, Ordering::AcqRel);
            let cx = &mut Context::from_waker(waker);
            *frameless -= usize::from(lane.as_mut().is_frameless());
            if lane.is_running() && lane.as_mut().poll_fill(queue, cx).is_ready() {
                free.push(index);
            }
            *frameless += usize::from(lane.as_mut().is_frameless());
            // Each of the rest might only ask to be polled again, which would take quadratic time.
            if !has_budget_remaining() {
                break;
            }
        }
        if !to_poll.is_empty() {
            cx.waker().wake_by_ref();
        }
        *was_crowded = queue.is_crowded();
        if *frameless > 0 && !queue.is_crowded() {
            Waiting::Foreign.note(0);
        }
        free.len() - free_before
    }
}
