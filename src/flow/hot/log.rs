//! A shared flow's state machine. It runs under the flow's lock, so it runs no user code: values are
//! in `Arc`s, and those that it lets go of are dropped afterwards.
//!
//! Values are numbered in the order that they were emitted, and a subscriber is only a number.
//!
//! - *Unread*: a value's `unread` counts the subscribers that have yet to take it. `slowest` is the first
//!   value where that is not zero, or else the end.
//! - *Extent*: the log holds the values from the lesser of `slowest` and `replay_from`.
//! - *Waiting*: an emitter waits only while `capacity` values are unread. With no capacity, the first
//!   waiting emitter's value is in the log, and that emitter waits until it has been read.
//! - *Kept alive*: with a capacity, and unless the oldest is dropped, a value stays alive until every subscriber
//!   has taken it or left: in the log, or in the excerpt that a dismissed subscriber holds.
//! - *Loans*: `unread` does not show what is claimed under a [`Loan`]. So all are recalled before the log counts as
//!   full, and none is made while an emitter waits.

use std::collections::VecDeque;
use std::sync::Arc;

use slab::Slab;

use super::loan::Loan;
use crate::channel::Overflow;
use crate::job::Node;
use crate::wait::{Key, WaitList, Wakes};

/// A log that held a burst gives the memory back when little but the replay is left.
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

/// Values that were copied out of the log, with their numbers.
pub(super) struct Excerpt<T> {
    first: u64,
    values: Vec<Arc<T>>,
}

impl<T> Excerpt<T> {
    /// Like [`Log::take`].
    pub(super) fn take(&self, next: &mut u64) -> Option<Arc<T>> {
        let number = (*next).max(self.first);
        let value = self.values.get((number - self.first) as usize)?;
        *next = number + 1;
        Some(value.clone())
    }

    pub(super) fn into_values(self) -> Vec<Arc<T>> {
        self.values
    }
}

struct Entry<T> {
    value: Arc<T>,
    unread: usize,
}

pub(super) struct Emitter<T> {
    /// `None` once it is in the log.
    pub(super) value: Option<Arc<T>>,
    /// Its cancel frame, unless that was cancelled before it began to wait.
    pub(super) frame: Option<Node>,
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
    /// How often the overflow policy has dropped a value.
    pub(super) dropped: u64,
    pub(super) emitters: WaitList<Emitter<T>>,
    /// Subscribers that have read everything.
    pub(super) readers: WaitList<()>,
    /// Each with the number of its first value.
    loans: Slab<(u64, Arc<Loan<T>>)>,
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
            dropped: 0,
            emitters: WaitList::new(),
            readers: WaitList::new(),
            loans: Slab::new(),
        }
    }

    #[inline]
    pub(super) fn end(&self) -> u64 {
        self.head + self.entries.len() as u64
    }

    pub(super) fn subscribers(&self) -> usize {
        self.subscribers
    }

    pub(super) fn drops_oldest(&self) -> bool {
        self.overflow == Overflow::DropOldest
    }

    #[inline]
    fn backlog(&self) -> usize {
        (self.end() - self.slowest) as usize
    }

    fn entries_from(&mut self, number: u64) -> impl Iterator<Item = &mut Entry<T>> {
        self.entries.range_mut((number - self.head) as usize..)
    }

    fn excerpt(&mut self, first: u64) -> Excerpt<T> {
        Excerpt {
            first,
            values: self.entries_from(first).map(|entry| entry.value.clone()).collect(),
        }
    }

    pub(super) fn replay_cache(&mut self) -> Excerpt<T> {
        self.excerpt(self.replay_from)
    }

    #[inline]
    pub(super) fn latest(&self) -> Option<&Arc<T>> {
        self.entries.back().map(|entry| &entry.value)
    }

    #[inline(always)]
    fn push(&mut self, value: Arc<T>, wakes: &mut Wakes) {
        self.entries.push_back(Entry { value, unread: self.subscribers });
        self.replay_from = self.replay_from.max(self.end().saturating_sub(self.replay as u64));
        if self.readers.waiting() > 0 {
            self.wake_readers(wakes);
        }
    }

    fn wake_readers(&mut self, wakes: &mut Wakes) {
        while self.readers.notify(wakes).is_some() {}
    }

    /// Restores the module's rules after any change.
    #[inline(always)]
    fn settle(&mut self, after: &mut Afterwards<'_, T>) {
        self.find_slowest();
        if self.emitters.waiting() > 0 {
            self.admit_emitters(after);
        }
        match (self.slowest.min(self.replay_from) - self.head) as usize {
            0 => {}
            1 if self.entries.capacity() <= KEPT_CAPACITY => {
                self.head += 1;
                self.entries.pop_front().into_iter().for_each(|entry| after.release(entry.value));
            }
            count => self.release_first(count, after),
        }
    }

    #[inline(always)]
    fn find_slowest(&mut self) {
        let at = |number: u64| self.entries.get((number - self.head) as usize);
        while at(self.slowest).is_some_and(|entry| entry.unread == 0) {
            self.slowest += 1;
        }
    }

    #[inline(never)]
    fn admit_emitters(&mut self, after: &mut Afterwards<'_, T>) {
        while self.backlog() < self.capacity.max(1)
            && let Some(first) = self.emitters.first()
        {
            // One that is cancelled, and not yet dropped, leaves the line with its value.
            let is_cancelled = first.frame.as_ref().is_some_and(Node::is_cancelled);
            let value = first.value.take_if(|_| !is_cancelled);
            if value.is_none() || self.capacity > 0 {
                self.emitters.notify(after.wakes);
            }
            if let Some(value) = value {
                self.push(value, after.wakes);
                self.find_slowest();
            }
        }
    }

    #[inline(never)]
    fn release_first(&mut self, count: usize, after: &mut Afterwards<'_, T>) {
        self.head += count as u64;
        after.released.extend(self.entries.drain(..count).map(|entry| entry.value));
        if self.entries.capacity() > KEPT_CAPACITY.max(self.entries.len().saturating_mul(64)) {
            self.entries.shrink_to_fit();
        }
    }

    /// An emit that does not wait. Gives the value back if it would have to.
    #[inline]
    pub(super) fn offer(&mut self, value: Arc<T>, after: &mut Afterwards<'_, T>) -> Option<Arc<T>> {
        if !self.loans.is_empty() && self.backlog() >= self.capacity {
            self.recall_loans(after);
        }
        if self.backlog() >= self.capacity && self.subscribers > 0 {
            match self.overflow {
                Overflow::Wait => return Some(value),
                Overflow::DropLatest => {
                    self.dropped += 1;
                    after.release(value);
                    return None;
                }
                Overflow::DropOldest => {
                    self.dropped += 1;
                    self.slowest += 1;
                }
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
        let Emitter { value, frame } = self.emitters.leave(emitter, after.wakes);
        after.wakes.discard(frame.map(Node::into_waker));
        match value {
            Some(value) => after.release(value),
            // Those who have not read it never will.
            None if is_waiting => self.slowest = self.end(),
            None => return,
        }
        self.settle(after);
    }

    /// Gives the number of the subscriber's first value.
    pub(super) fn subscribe(&mut self) -> u64 {
        let is_on_offer = self.capacity == 0 && self.emitters.waiting() > 0;
        let first = if is_on_offer { self.slowest } else { self.replay_from };
        self.entries_from(first).for_each(|entry| entry.unread += 1);
        self.slowest = self.slowest.min(first);
        self.subscribers += 1;
        first
    }

    pub(super) fn unsubscribe(&mut self, next: u64, after: &mut Afterwards<'_, T>) {
        self.subscribers -= 1;
        self.entries_from(next.max(self.slowest)).for_each(|entry| entry.unread -= 1);
        self.settle(after);
    }

    /// Some of the values from `next`, a subscriber's, on. It leaves most of the buffer to others.
    #[inline]
    pub(super) fn to_lend(&self, next: u64, most: usize) -> impl Iterator<Item = &T> {
        let first = (next - self.head) as usize;
        // The last is taken properly, so a subscriber that has caught up holds nothing back.
        let count = most.min(self.capacity / 4).min((self.entries.len() - first).saturating_sub(1));
        self.entries.range(first..first + count).map(|entry| &*entry.value)
    }

    /// Gives the key for [`end_loan`](Self::end_loan).
    #[inline]
    pub(super) fn add_loan(&mut self, next: u64, loan: &Arc<Loan<T>>) -> usize {
        self.loans.insert((next, loan.clone()))
    }

    /// Whether the subscriber has yet to [`skip`](Self::skip) what it has claimed.
    #[inline]
    pub(super) fn end_loan(
        &mut self,
        key: usize,
        loan: &Loan<T>,
        after: &mut Afterwards<'_, T>,
    ) -> bool {
        match loan.end() {
            Ok(()) => (self.loans.remove(key), true).1,
            Err(kept) => (kept.map(|value| after.release(value)), false).1,
        }
    }

    #[inline(never)]
    fn recall_loans(&mut self, after: &mut Afterwards<'_, T>) {
        for (next, loan) in self.loans.drain() {
            let first = (next - self.head) as usize;
            let claimed = loan.recall(|nth| self.entries[first + nth].value.clone());
            self.entries.range_mut(first..first + claimed).for_each(|entry| entry.unread -= 1);
        }
        self.settle(after);
    }

    /// Like [`take`](Self::take) for `count` values from [`to_lend`](Self::to_lend).
    pub(super) fn skip(&mut self, next: u64, count: usize, after: &mut Afterwards<'_, T>) {
        let first = (next - self.head) as usize;
        self.entries.range_mut(first..first + count).for_each(|entry| entry.unread -= 1);
        self.settle(after);
    }

    /// Takes the subscriber's next value, and moves `next` on.
    #[inline]
    pub(super) fn take(&mut self, next: &mut u64, after: &mut Afterwards<'_, T>) -> Option<Arc<T>> {
        let number = (*next).max(self.slowest);
        let entry = self.entries.get_mut((number - self.head) as usize)?;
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

    /// Forgets the present subscribers, so that they cannot hold up later ones or lose values to them.
    /// Returns what they have yet to read, which includes the values of the waiting emitters.
    pub(super) fn dismiss(&mut self, after: &mut Afterwards<'_, T>) -> Excerpt<T> {
        self.recall_loans(after);
        while let Some(place) = self.emitters.notify(after.wakes) {
            if let Some(value) = place.value.take() {
                self.push(value, after.wakes);
            }
        }
        let unread = self.excerpt(self.slowest);
        self.entries_from(self.slowest).for_each(|entry| entry.unread = 0);
        self.subscribers = 0;
        self.wake_readers(after.wakes);
        self.settle(after);
        unread
    }
}
