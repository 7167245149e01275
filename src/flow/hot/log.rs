//! A shared flow's state machine. It runs under the flow's lock, so it runs no user code: values are
//! in `Arc`s, and those that it lets go of are dropped afterwards.
//!
//! Values are numbered in the order that they were emitted, and a subscriber is only a number.
//!
//! - V1: a value's `unread` counts the subscribers that have yet to take it. `slowest` is the first
//!   value where that is not zero, or else the end.
//! - V2: the log holds the values from the lesser of `slowest` and `replay_from`.
//! - V3: an emitter waits only while `capacity` values are unread. With no capacity, the first
//!   waiting emitter's value is in the log, and that emitter waits until it has been read.

use std::collections::VecDeque;
use std::sync::Arc;

use crate::channel::Overflow;
use crate::wait::{Key, Line, Wakes};

/// A log that held a burst gives the memory back when it is empty.
const KEPT_CAPACITY: usize = 4096;

/// What to do once the lock is released.
pub(super) struct Afterwards<'a, T> {
    pub(super) wakes: &'a mut Wakes,
    first_released: Option<Arc<T>>,
    released: Vec<Arc<T>>,
}

impl<'a, T> Afterwards<'a, T> {
    #[inline]
    pub(super) fn new(wakes: &'a mut Wakes) -> Self {
        Self { wakes, first_released: None, released: Vec::new() }
    }

    #[inline]
    fn release(&mut self, value: Arc<T>) {
        if let Some(earlier) = self.first_released.replace(value) {
            self.released.push(earlier);
        }
    }

    /// The values to drop.
    #[inline]
    pub(super) fn into_released(self) -> impl Sized + use<T> {
        (self.released, self.first_released)
    }
}

struct Entry<T> {
    value: Arc<T>,
    unread: usize,
}

pub(super) struct Log<T> {
    entries: VecDeque<Entry<T>>,
    /// The number of the first entry.
    head: u64,
    slowest: u64,
    replay_from: u64,
    replay: usize,
    capacity: usize,
    overflow: Overflow,
    /// Those that will be given the next value.
    subscribers: usize,
    /// A place is empty once its value is in the log.
    pub(super) emitters: Line<Option<Arc<T>>>,
    /// Subscribers that have read everything.
    pub(super) readers: Line<()>,
}

impl<T> Log<T> {
    pub(super) fn new(replay: usize, extra: usize, overflow: Overflow) -> Self {
        Self {
            entries: VecDeque::new(),
            head: 0,
            slowest: 0,
            replay_from: 0,
            replay,
            capacity: replay.saturating_add(extra).max(usize::from(overflow != Overflow::Wait)),
            overflow,
            subscribers: 0,
            emitters: Line::new(),
            readers: Line::new(),
        }
    }

    #[inline]
    pub(super) fn end(&self) -> u64 {
        self.head + self.entries.len() as u64
    }

    pub(super) fn subscribers(&self) -> usize {
        self.subscribers
    }

    #[inline]
    fn backlog(&self) -> usize {
        (self.end() - self.slowest) as usize
    }

    fn range(&mut self, from: u64, to: u64) -> impl Iterator<Item = &mut Entry<T>> {
        let [from, to] = [from, to].map(|number| number.saturating_sub(self.head) as usize);
        self.entries.range_mut(from.min(to)..to)
    }

    pub(super) fn replay_cache(&mut self) -> impl Iterator<Item = Arc<T>> {
        self.range(self.replay_from, self.end()).map(|entry| entry.value.clone())
    }

    #[inline]
    pub(super) fn latest(&self) -> Option<&Arc<T>> {
        self.entries.back().map(|entry| &entry.value)
    }

    #[inline]
    fn push(&mut self, value: Arc<T>, wakes: &mut Wakes) {
        self.entries.push_back(Entry { value, unread: self.subscribers });
        self.replay_from = self.replay_from.max(self.end().saturating_sub(self.replay as u64));
        self.wake_readers(wakes);
    }

    #[inline]
    fn wake_readers(&mut self, wakes: &mut Wakes) {
        while self.readers.notify(wakes).is_some() {}
    }

    /// Restores V1 to V3.
    fn settle(&mut self, after: &mut Afterwards<'_, T>) {
        loop {
            let at = |number: u64| self.entries.get((number - self.head) as usize);
            while at(self.slowest).is_some_and(|entry| entry.unread == 0) {
                self.slowest += 1;
            }
            let has_room = self.backlog() < self.capacity.max(1);
            let Some(first) = self.emitters.first().filter(|_| has_room) else { break };
            let value = first.take();
            if value.is_none() || self.capacity > 0 {
                self.emitters.notify(after.wakes);
            }
            if let Some(value) = value {
                self.push(value, after.wakes);
            }
        }
        while self.head < self.slowest.min(self.replay_from)
            && let Some(entry) = self.entries.pop_front()
        {
            self.head += 1;
            after.release(entry.value);
        }
        if self.entries.is_empty() && self.entries.capacity() > KEPT_CAPACITY {
            self.entries = VecDeque::new();
        }
    }

    /// An emit that does not wait. Gives the value back if it would have to.
    #[inline]
    pub(super) fn offer(&mut self, value: Arc<T>, after: &mut Afterwards<'_, T>) -> Option<Arc<T>> {
        let is_unheard = self.subscribers == 0 && self.emitters.waiting() == 0;
        if self.backlog() >= self.capacity && !is_unheard {
            match self.overflow {
                Overflow::Wait => return Some(value),
                Overflow::DropLatest => {
                    after.release(value);
                    return None;
                }
                Overflow::DropOldest => self.slowest += 1,
            }
        }
        self.push(value, after.wakes);
        self.settle(after);
        None
    }

    /// For an emitter that has just joined the line.
    pub(super) fn emitter_waits(&mut self, after: &mut Afterwards<'_, T>) {
        self.settle(after);
    }

    pub(super) fn withdraw(&mut self, emitter: Key, after: &mut Afterwards<'_, T>) {
        let is_waiting = self.emitters.is_waiting(emitter);
        match self.emitters.leave(emitter, after.wakes) {
            Some(value) => after.release(value),
            // V3: those who have not read it never will.
            None if is_waiting => self.slowest = self.end(),
            None => return,
        }
        self.settle(after);
    }

    /// Gives the number of the subscriber's first value. One that `is_late` is dismissed already.
    pub(super) fn subscribe(&mut self, is_late: bool) -> u64 {
        let is_on_offer = self.capacity == 0 && self.emitters.waiting() > 0;
        let first = if is_on_offer { self.slowest } else { self.replay_from };
        self.range(first, self.end()).for_each(|entry| entry.unread += 1);
        self.slowest = self.slowest.min(first);
        self.subscribers += usize::from(!is_late);
        first
    }

    /// `until` is where the subscriber's values end, if it was [`dismiss`](Self::dismiss)ed.
    pub(super) fn unsubscribe(
        &mut self,
        next: u64,
        until: Option<u64>,
        after: &mut Afterwards<'_, T>,
    ) {
        self.subscribers -= usize::from(until.is_none());
        self.range(next.max(self.slowest), until.unwrap_or(self.end())).for_each(|e| e.unread -= 1);
        self.settle(after);
    }

    /// Takes the subscriber's next value before `until`, and moves `next` on.
    #[inline]
    pub(super) fn take(
        &mut self,
        next: &mut u64,
        until: u64,
        after: &mut Afterwards<'_, T>,
    ) -> Option<Arc<T>> {
        let number = (*next).max(self.slowest);
        let entry =
            self.entries.get_mut((number - self.head) as usize).filter(|_| number < until)?;
        *next = number + 1;
        entry.unread -= 1;
        let value = entry.value.clone();
        if entry.unread == 0 {
            self.settle(after);
        }
        Some(value)
    }

    pub(super) fn reset_replay(&mut self, after: &mut Afterwards<'_, T>) {
        self.replay_from = self.end();
        self.settle(after);
    }

    /// Gives the present subscribers the waiting emitters' values, and then no more. Returns where
    /// their values end.
    pub(super) fn dismiss(&mut self, after: &mut Afterwards<'_, T>) -> u64 {
        while let Some(place) = self.emitters.notify(after.wakes) {
            if let Some(value) = place.take() {
                self.push(value, after.wakes);
            }
        }
        self.subscribers = 0;
        self.wake_readers(after.wakes);
        self.settle(after);
        self.end()
    }
}
