//! The buffer between the two sides of a concurrent flow. It behaves as a channel does.

use std::task::{Context, Poll};

use super::refuse;
use crate::channel::Overflow;
use crate::flow::engine::{HANDLED, Handled, Held, Sink, Source, Stock};
use crate::frame::current;
use crate::job::Waiting;
use crate::sys::WakerId;
use crate::wait::{Key, WaitList, Wakes, with_waker};

/// How far producers may get ahead of the collector.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Buffering {
    /// Not at all: an emit returns when the collector asks for the value after it.
    Lockstep,
    /// By [`Self::DEFAULT_CAPACITY`], until somebody says otherwise.
    Unspecified,
    Given(usize, Overflow),
    /// As `Lockstep`, now that a later stage has taken over these limits.
    Surrendered(usize, Overflow),
}

impl Buffering {
    pub(in crate::flow) const DEFAULT_CAPACITY: usize = 64;
    pub(in crate::flow) const RENDEZVOUS: Self = Self::Given(0, Overflow::Wait);
    pub(in crate::flow) const CONFLATED: Self = Self::Given(0, Overflow::DropOldest);

    /// Makes this one buffer stand for itself and one after it. Sizes add up, unless the later one
    /// drops values, and so never lets the earlier one fill.
    pub(in crate::flow) fn fuse(&mut self, later: Self) {
        *self = match (*self, later) {
            (Self::Given(own, overflow), Self::Given(more, Overflow::Wait)) => {
                Self::Given(own.saturating_add(more), overflow)
            }
            _ => later,
        }
    }

    /// Gives a size that the user chose, for a later stage to take over.
    pub(in crate::flow) fn surrender(own: Option<&mut Self>) -> Option<Self> {
        let own = own?;
        let Self::Given(capacity, overflow) = *own else { return None };
        Some(std::mem::replace(own, Self::Surrendered(capacity, overflow)))
    }

    /// For a channel that callbacks send to. They cannot wait for a later stage to make room.
    pub(super) fn reclaimed(self) -> Self {
        match self {
            Self::Surrendered(capacity, overflow) => Self::Given(capacity, overflow),
            own => own,
        }
    }

    pub(super) fn is_lockstep(self) -> bool {
        matches!(self, Self::Lockstep | Self::Surrendered(..))
    }

    pub(in crate::flow) fn limits(self) -> (usize, Overflow) {
        match self {
            Self::Lockstep | Self::Surrendered(..) => (0, Overflow::Wait),
            Self::Unspecified => (Self::DEFAULT_CAPACITY, Overflow::Wait),
            Self::Given(capacity, Overflow::Wait) => (capacity, Overflow::Wait),
            Self::Given(capacity, overflow) => (capacity.max(1), overflow),
        }
    }
}

/// The head of the line, for a producer that is polled whenever the flow is.
enum First<T> {
    Free,
    Waiting(Option<Held<T>>),
    Served,
}

/// Where a producer waits.
#[derive(Clone, Copy)]
pub(super) enum Place {
    First,
    InLine(Key),
}

pub struct Queue<T> {
    values: Stock<T>,
    capacity: usize,
    overflow: Overflow,
    is_lockstep: bool,
    /// How many values the drain is waiting for. They are as good as taken, and need no room.
    appetite: usize,
    /// Producers that wait. In lockstep their values are already in `values`.
    first: First<T>,
    waiting: WaitList<Option<Held<T>>>,
    /// Tells the flow's own waker from others. Whoever is polled with it needs no wake.
    own_waker: WakerId,
    /// Whether the producers have something to do.
    is_stirred: bool,
    /// Once the producers have ended, whether they failed.
    has_failed: Option<bool>,
    /// Whether the drain has ended.
    is_abandoned: bool,
    takes_turns: bool,
    /// How many inner flows no longer count against their limit.
    pub(super) retired: usize,
}

impl<T> Queue<T> {
    pub(super) fn new(buffering: Buffering, appetite: usize, takes_turns: bool) -> Self {
        let (capacity, overflow) = buffering.limits();
        let is_lockstep = buffering.is_lockstep();
        Self {
            values: Stock::default(),
            capacity,
            overflow,
            is_lockstep,
            appetite: if is_lockstep { 0 } else { appetite },
            first: First::Free,
            waiting: WaitList::new(),
            own_waker: WakerId::NONE,
            is_stirred: false,
            has_failed: None,
            is_abandoned: false,
            takes_turns,
            retired: 0,
        }
    }

    #[inline]
    pub(super) fn begin_round(&mut self, cx: &Context<'_>) {
        (self.own_waker, self.is_stirred) = (WakerId::of(cx.waker()), false);
    }

    #[inline]
    pub(super) fn wants_another_round(&self) -> bool {
        self.is_stirred
    }

    /// Like waking `cx`, but without a trip through the scheduler if that is the flow's own.
    #[inline]
    pub(super) fn stir(&mut self, cx: &Context<'_>) {
        if WakerId::of(cx.waker()) == self.own_waker {
            self.is_stirred = true;
        } else {
            cx.waker().wake_by_ref();
        }
    }

    /// Lets the first waiting producer go on, and gives the value that it still had.
    #[inline(always)]
    fn serve(&mut self) -> Option<Held<T>> {
        if let First::Waiting(value) = &mut self.first {
            let value = value.take();
            (self.first, self.is_stirred) = (First::Served, true);
            return value;
        }
        self.serve_the_line()
    }

    #[inline(never)]
    fn serve_the_line(&mut self) -> Option<Held<T>> {
        Wakes::after(|wakes| self.waiting.notify(wakes)?.take())
    }

    #[inline(always)]
    fn free_first(&mut self) {
        if self.is_lockstep && matches!(self.first, First::Waiting(_)) {
            self.take_back_offer();
        }
        self.first = First::Free;
    }

    /// For a producer in lockstep that gives up. Its value goes with it, or each that followed would leave one.
    #[cold]
    fn take_back_offer(&mut self) {
        if self.values.len() == 1 && self.waiting.waiting() == 0 {
            self.values.pop(Held::new);
        }
    }

    #[inline(never)]
    fn leave_line(&mut self, key: Key) {
        Wakes::after(|wakes| self.waiting.leave(key, wakes));
    }

    #[inline]
    fn serve_all(&mut self) {
        while self.is_crowded() {
            self.serve();
        }
    }

    pub(super) fn close(&mut self, has_failed: bool) {
        self.has_failed = Some(has_failed);
    }

    /// Refuses the producers that wait, and every later value.
    pub(super) fn abandon(&mut self) {
        (self.is_abandoned, self.capacity, self.appetite) = (true, 0, 0);
        self.serve_all();
        self.is_stirred = true;
    }

    /// Applies the overflow policy to values that the drain had asked for, and then did not take.
    pub(super) fn shed(&mut self) {
        while self.values.len() > self.capacity {
            match self.overflow {
                Overflow::Wait => break,
                Overflow::DropOldest => self.values.discard(0),
                Overflow::DropLatest => self.values.discard(self.values.len() - 1),
            }
        }
    }

    pub(super) fn has_failed(&self) -> bool {
        self.has_failed == Some(true)
    }

    #[inline]
    pub(super) fn has_values(&self) -> bool {
        !self.values.is_empty() || (self.is_crowded() && !self.is_lockstep)
    }

    /// Whether no value will ever be taken again.
    #[inline]
    pub(super) fn is_spent(&self) -> bool {
        self.has_failed.is_some() && !self.has_values()
    }

    /// Whether a producer has had to wait.
    #[inline]
    pub(super) fn is_crowded(&self) -> bool {
        matches!(self.first, First::Waiting(_)) || self.waiting.waiting() > 0
    }

    #[inline]
    fn room(&self) -> usize {
        let limit = if self.is_crowded() { 0 } else { self.capacity.saturating_add(self.appetite) };
        limit.saturating_sub(self.values.len())
    }

    /// For a drain that is about to wait.
    #[inline]
    pub(super) fn want(&mut self, count: usize) {
        if count > 0 {
            current::note(Waiting::Sibling);
        }
        self.appetite = if self.is_lockstep { 0 } else { count };
    }

    /// Takes a value that now counts as handled.
    #[inline(always)]
    pub(super) fn take(&mut self) -> Option<T> {
        self.take_with(|value, _| value)
    }

    #[inline(always)]
    pub(super) fn take_with<R>(&mut self, take: impl FnOnce(T, Source<'_, T>) -> R) -> Option<R> {
        self.appetite = 0;
        if self.values.len() <= self.capacity && self.is_crowded() {
            self.admit();
        }
        self.values.pop(take)
    }

    /// Takes the values that are in the buffer, unless they are more than `most`. Gives how many.
    pub(super) fn take_buffered(&mut self, most: usize, into: &mut Stock<T>) -> usize {
        let count = self.values.len();
        if count > most {
            return 0;
        }
        into.append(&mut self.values);
        count
    }

    /// Lets a waiting producer go on, into the room of the value that is about to be taken.
    #[inline]
    fn admit(&mut self) {
        if self.is_lockstep {
            self.serve_all();
        } else if let Some(next) = self.serve() {
            self.values.push_held(next);
        }
    }

    /// One producer's way in. `place` is where that producer waits.
    #[inline]
    pub(super) fn port<'a>(&'a mut self, place: &'a mut Option<Place>) -> Port<'a, T> {
        Port { queue: self, place, refuses: false }
    }
}

pub(super) struct Port<'a, T> {
    queue: &'a mut Queue<T>,
    place: &'a mut Option<Place>,
    refuses: bool,
}

impl<T> Port<'_, T> {
    /// Makes it take no new value from a cancelled producer.
    #[inline]
    pub(super) fn refusing(self, refuses: bool) -> Self {
        Self { refuses, ..self }
    }

    #[inline(never)]
    fn overflow(&mut self, item: T, source: Source<'_, T>, cx: &Context<'_>) -> Handled {
        let queue = &mut *self.queue;
        let held = match queue.overflow {
            _ if queue.is_abandoned || self.refuses => {
                drop(Held::new(item, source));
                return refuse(cx);
            }
            Overflow::DropLatest => {
                Held::new(item, source).discard();
                return HANDLED;
            }
            Overflow::DropOldest => {
                queue.values.discard(queue.appetite);
                queue.values.push(item, source);
                return HANDLED;
            }
            Overflow::Wait if queue.is_lockstep => {
                queue.values.push(item, source);
                None
            }
            Overflow::Wait => Some(Held::new(item, source)),
        };
        let is_direct = WakerId::of(cx.waker()) == queue.own_waker;
        if is_direct && matches!(queue.first, First::Free) && !queue.is_crowded() {
            (queue.first, *self.place) = (First::Waiting(held), Some(Place::First));
            current::note(Waiting::Sibling);
            return Poll::Pending;
        }
        let key = queue.waiting.occupy(held);
        *self.place = Some(Place::InLine(key));
        self.wait(key, cx, false)
    }

    /// For the first producer, once it is polled with another waker.
    #[cold]
    fn join_line(&mut self, cx: &Context<'_>) -> Handled {
        let First::Waiting(held) = std::mem::replace(&mut self.queue.first, First::Free) else {
            unreachable!("it is waiting")
        };
        let key = self.queue.waiting.occupy(held);
        *self.place = Some(Place::InLine(key));
        self.wait(key, cx, true)
    }

    #[inline(never)]
    fn wait(&mut self, key: Key, cx: &Context<'_>, at_front: bool) -> Handled {
        current::note(Waiting::Sibling);
        let line = &mut self.queue.waiting;
        with_waker(cx.waker(), |waker| {
            Wakes::after(|wakes| line.wait(key, waker, None, at_front, wakes))
        });
        Poll::Pending
    }
}

impl<T> Sink<T> for Port<'_, T> {
    #[inline]
    fn emit(&mut self, item: T, source: Source<'_, T>, cx: &mut Context<'_>) -> Handled {
        let queue = &mut *self.queue;
        if queue.room() == 0 || self.refuses {
            return self.overflow(item, source, cx);
        }
        queue.values.push(item, source);
        if queue.takes_turns {
            queue.stir(cx);
            return Poll::Pending;
        }
        HANDLED
    }

    #[inline]
    fn resume(&mut self, cx: &mut Context<'_>) -> Handled {
        match *self.place {
            Some(Place::First) if matches!(self.queue.first, First::Waiting(_)) => {
                if WakerId::of(cx.waker()) != self.queue.own_waker {
                    return self.join_line(cx);
                }
                current::note(Waiting::Sibling);
                Poll::Pending
            }
            Some(Place::InLine(key)) if self.queue.waiting.is_waiting(key) => {
                self.wait(key, cx, false)
            }
            _ => {
                self.abort();
                if self.queue.is_abandoned { refuse(cx) } else { HANDLED }
            }
        }
    }

    #[inline]
    fn room(&mut self) -> Option<(&mut Stock<T>, usize)> {
        let room = self.queue.room();
        (room > 0 && !self.queue.takes_turns && !self.refuses)
            .then_some((&mut self.queue.values, room))
    }

    #[inline(always)]
    fn abort(&mut self) {
        match self.place.take() {
            Some(Place::First) => self.queue.free_first(),
            Some(Place::InLine(key)) => self.queue.leave_line(key),
            None => {}
        }
    }
}
