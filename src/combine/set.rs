//! Any number of parts of one frame, of which only those that were woken are polled.
//!
//! Unlike `FuturesUnordered`, it polls them all when the frame is cancelled, lends them what its caller
//! likes, and reuses the place of one that has ended.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Wake, Waker};

use crate::frame::{Frame, current};
use crate::job::Waiting;
use crate::job::budget::Turn;
use crate::sys::coop;
use crate::sys::sync::{AtomicU8, AtomicWaker, Mutex, Ordering};

/// Dumps show what this many of the parts that were not polled wait for.
const SHOWN: usize = 8;

/// The set will come to this place by itself: it is in a list, being polled, or free.
const LISTED: u8 = 1;
/// It has been woken since its latest poll began.
const WOKEN: u8 = 2;

pub(crate) trait Part {
    fn frame(self: Pin<&mut Self>) -> &mut Frame;
}

#[derive(Default)]
struct Woken {
    places: Mutex<Vec<usize>>,
    owner: AtomicWaker,
}

struct Signal {
    place: usize,
    state: AtomicU8,
    woken: Arc<Woken>,
}

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        self.wake_by_ref();
    }

    fn wake_by_ref(self: &Arc<Self>) {
        // Pairs with the swap before the part's poll, which then sees what this waker did.
        if self.state.fetch_or(LISTED | WOKEN, Ordering::AcqRel) & LISTED == 0 {
            self.woken.places.lock().push(self.place);
            self.woken.owner.take().into_iter().for_each(Waker::wake);
        }
    }
}

struct Place<T> {
    part: Pin<Box<Option<T>>>,
    signal: Arc<Signal>,
    waker: Waker,
    /// The round in which it was last polled.
    round: u32,
}

/// A *round* is the calls of `poll_next` up to one that has no output.
pub(crate) struct Set<T> {
    places: Vec<Place<T>>,
    free: Vec<usize>,
    to_poll: VecDeque<usize>,
    /// They woke themselves in this round.
    yielded: Vec<usize>,
    woken: Option<Arc<Woken>>,
    round: u32,
    /// How many have suspended in this round, once it has begun.
    suspended: Option<usize>,
    has_seen_stop: bool,
    /// Some may have parked, for a cancellation that then did not drop them.
    may_have_parked: bool,
}

impl<T> Default for Set<T> {
    fn default() -> Self {
        let (places, free, to_poll, yielded, woken, round, suspended) = Default::default();
        let (has_seen_stop, may_have_parked) = (false, false);
        Self {
            places,
            free,
            to_poll,
            yielded,
            woken,
            round,
            suspended,
            has_seen_stop,
            may_have_parked,
        }
    }
}

impl<T> Set<T> {
    pub(crate) fn len(&self) -> usize {
        self.places.len() - self.free.len()
    }

    /// Gives its place. Until one has ended, those count up from zero.
    #[inline]
    pub(crate) fn start(&mut self, part: T) -> usize {
        let place = self.free.pop().unwrap_or_else(|| self.grow());
        self.places[place].part.set(Some(part));
        self.to_poll.push_back(place);
        place
    }

    fn grow(&mut self) -> usize {
        let (place, woken) = (self.places.len(), self.woken.get_or_insert_default().clone());
        let signal = Arc::new(Signal { place, state: AtomicU8::new(LISTED), woken });
        let waker = signal.clone().into();
        self.places.push(Place { part: Box::pin(None), signal, waker, round: 0 });
        place
    }

    /// Makes the part that would have been polled first go last.
    pub(crate) fn rotate(&mut self) {
        self.take_woken();
        self.to_poll.rotate_left(self.to_poll.len().min(1));
    }

    fn take_woken(&mut self) {
        self.woken.iter().for_each(|woken| self.to_poll.extend(woken.places.lock().drain(..)));
    }

    #[cold]
    fn list_all(&mut self) {
        let is_unlisted = |it: &Place<T>| it.signal.state.fetch_or(LISTED, Ordering::AcqRel) == 0;
        self.to_poll
            .extend((0..self.places.len()).filter(|&place| is_unlisted(&self.places[place])));
    }
}

impl<T: Part> Set<T> {
    /// Calls `poll` on the woken parts until one is ready, and gives that one's place and output. `None` if
    /// the set is empty. The caller calls it again after each output, unless it drops the set.
    #[inline]
    pub(crate) fn poll_next<R>(
        &mut self,
        cx: &Context<'_>,
        mut poll: impl FnMut(Pin<&mut T>, &mut Context<'_>) -> Poll<R>,
    ) -> Poll<Option<(usize, R)>> {
        let mut suspended = self.suspended.unwrap_or_else(|| self.begin_round(cx));
        if !self.has_seen_stop && current::is_stopping() {
            self.has_seen_stop = true;
            self.list_all();
        }
        let turn = Turn::begin();
        while let Some(index) = self.to_poll.pop_front() {
            let Place { part, signal, waker, round } = &mut self.places[index];
            signal.state.swap(LISTED, Ordering::AcqRel);
            let running =
                part.as_mut().as_pin_mut().expect("only a place that is in use is listed");
            if let Poll::Ready(output) = poll(running, &mut Context::from_waker(waker)) {
                self.free.push(index);
                self.suspended = Some(suspended);
                part.set(None);
                return Poll::Ready(Some((index, output)));
            }
            (*round, suspended) = (self.round, suspended + 1);
            if signal
                .state
                .compare_exchange(LISTED, 0, Ordering::AcqRel, Ordering::Acquire)
                .is_err()
            {
                self.yielded.push(index);
            }
            // Each of the rest might only ask to be polled again, which would take quadratic time.
            if turn.is_over() {
                self.end_round(suspended, cx, coop::wake_after_reactor);
                return Poll::Pending;
            }
        }
        self.end_round(suspended, cx, Waker::wake_by_ref);
        if self.len() == 0 { Poll::Ready(None) } else { Poll::Pending }
    }

    fn begin_round(&mut self, cx: &Context<'_>) -> usize {
        self.round = self.round.wrapping_add(1);
        // Before the list is read, so that a later wake is not missed.
        self.woken.get_or_insert_default().owner.register(cx.waker());
        self.take_woken();
        if std::mem::take(&mut self.may_have_parked) {
            self.list_all();
        }
        0
    }

    fn end_round(&mut self, suspended: usize, cx: &Context<'_>, ask_again: fn(&Waker)) {
        self.suspended = None;
        self.to_poll.extend(self.yielded.drain(..));
        if !self.to_poll.is_empty() {
            ask_again(cx.waker());
        }
        self.may_have_parked = !self.has_seen_stop && current::is_cancelled();
        let mut unpolled = self.len().saturating_sub(suspended);
        if unpolled == 0 {
            return;
        }
        current::answer_for_parts();
        for place in self.places.iter_mut().take(SHOWN).filter(|place| place.round != self.round) {
            if let Some(part) = place.part.as_mut().as_pin_mut() {
                part.frame().skip();
                unpolled = unpolled.saturating_sub(1);
            }
        }
        if unpolled > 0 {
            current::note_also(Waiting::Foreign);
        }
    }
}
