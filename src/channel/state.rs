//! A channel's state machine. All of it runs under the channel's lock, so it runs no user code.
//!
//! - *One place*: a value is in exactly one place: its sender, the sender's place in line, the buffer, a
//!   receiver's place, or that receiver. A receiver that is cancelled puts its value back first.
//! - *Rendezvous*: with no buffer, a waiting sender's value moves only in a receiver's own poll, so the send
//!   ends only when that receiver owns it. Receivers are *called* for it, one for each such sender,
//!   and a receiver that was not called may take only what is left over.
//! - *Settled*: after [`State::settle`], nobody waits who could be served.

use std::collections::VecDeque;
use std::task::Poll;

use super::buffer::Buffer;
use super::{Closed, Overflow};
use crate::wait::{Key, NeedsWaker, Ticket, WaitList, WakerSource, Wakes};

/// What one poll of an operation may do.
#[derive(Clone, Copy)]
pub(crate) enum Mode<'a> {
    /// Complete, or else wait.
    Plain,
    /// Complete, or else do nothing.
    Attempt,
    /// Wait, as a clause of a `select`. It is ready, with no effect, if an attempt would complete.
    Register(&'a Ticket),
}

impl<'a> Mode<'a> {
    fn ticket(self) -> Option<&'a Ticket> {
        if let Self::Register(ticket) = self { Some(ticket) } else { None }
    }
}

enum Turn<T> {
    Waiting,
    Called,
    /// It was called in vain, and goes back to the front.
    Disappointed,
    /// With its number in the order of handing over.
    Handed(T, u64),
}

pub(super) struct State<T> {
    capacity: usize,
    overflow: Overflow,
    buffer: Buffer<T>,
    /// A place is empty once its value has been taken.
    senders: WaitList<Option<T>>,
    receivers: WaitList<Turn<T>>,
    called: usize,
    pub(super) closed: Option<Closed>,
    discards: bool,
}

/// How an offer of a value ended.
pub(super) enum Offer<T> {
    /// With the value that the policy dropped, if it did.
    Accepted(Option<T>),
    Full(T),
    Refused(T),
}

impl<T> State<T> {
    pub(super) fn new(capacity: usize, overflow: Overflow) -> Self {
        let (buffer, senders, receivers) =
            (Buffer::new(capacity), WaitList::new(), WaitList::new());
        Self {
            capacity,
            overflow,
            buffer,
            senders,
            receivers,
            called: 0,
            closed: None,
            discards: false,
        }
    }

    pub(super) fn len(&self) -> usize {
        self.buffer.len()
    }

    pub(super) fn is_drained(&self) -> bool {
        self.closed.is_some()
            && self.buffer.is_empty()
            && self.senders.waiting() == 0
            && (self.discards || !self.buffer.may_get_values_back())
    }

    pub(super) fn holds_value(&mut self, receiver: Key) -> bool {
        matches!(self.receivers.payload(receiver), Turn::Handed(..))
    }

    /// Serves everybody who waits and can be served.
    #[inline]
    fn settle(&mut self, wakes: &mut Wakes) {
        if self.senders.waiting() + self.receivers.waiting() > 0 {
            self.serve_waiters(wakes);
        }
    }

    fn serve_waiters(&mut self, wakes: &mut Wakes) {
        loop {
            while !self.buffer.is_empty()
                && let Some(turn) = self.receivers.serve(wakes)
            {
                *turn = self
                    .buffer
                    .hand_out()
                    .map_or(Turn::Waiting, |(value, n)| Turn::Handed(value, n));
            }
            let has_room = self.buffer.len() < self.capacity;
            let Some(place) = has_room.then(|| self.senders.serve(wakes)).flatten() else { break };
            if let Some(value) = place.take() {
                self.buffer.push_back(value);
            }
        }
        while self.capacity == 0
            && self.called < self.senders.waiting()
            && let Some(turn) = self.receivers.notify(wakes)
        {
            *turn = Turn::Called;
            self.called += 1;
        }
        while self.is_drained() && self.receivers.notify(wakes).is_some() {}
    }

    /// Gives up a sender's `place` if its value has been taken, and returns whether it has.
    #[inline]
    pub(super) fn leave_if_taken(&mut self, place: &mut Option<Key>) -> bool {
        let taken = place.take_if(|key| self.senders.payload(*key).is_none());
        taken.map(|key| self.senders.vacate(key)).is_some()
    }

    /// The common send, which wakes nobody: moves `value` into the buffer if that is all it takes.
    #[inline]
    pub(super) fn put_quietly(&mut self, value: &mut Option<T>) -> bool {
        let is_quiet = self.buffer.len() < self.capacity
            && self.receivers.waiting() == 0
            && self.closed.is_none();
        if is_quiet && let Some(value) = value.take() {
            self.buffer.push_back(value);
        }
        is_quiet
    }

    /// The common receive, which wakes nobody. Once settled, no receiver waits while the buffer has values.
    #[inline]
    pub(super) fn take_quietly(&mut self) -> Option<T> {
        (self.senders.waiting() == 0).then(|| self.buffer.pop_front())?
    }

    /// Whether it is open, and has no value for a receiver.
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.buffer.is_empty() && self.senders.waiting() == 0 && self.closed.is_none()
    }

    /// A send that does not wait.
    #[inline]
    pub(super) fn offer(&mut self, value: T, wakes: &mut Wakes) -> Offer<T> {
        if self.closed.is_some() {
            return Offer::Refused(value);
        }
        if self.receivers.waiting() > 0
            && let Some(turn) = self.receivers.serve(wakes)
        {
            *turn = Turn::Handed(value, self.buffer.next_number());
            return Offer::Accepted(None);
        }
        let evicted = match self.overflow {
            _ if self.buffer.len() < self.capacity => None,
            Overflow::Wait => return Offer::Full(value),
            Overflow::DropLatest => return Offer::Accepted(Some(value)),
            Overflow::DropOldest => self.buffer.pop_front(),
        };
        self.buffer.push_back(value);
        Offer::Accepted(evicted)
    }

    /// The value is in `value` until the send takes a `place`, and is back there if it is refused.
    /// When it is ready it gives the value that the policy dropped, if it did.
    #[inline]
    pub(super) fn poll_send(
        &mut self,
        value: &mut Option<T>,
        place: &mut Option<Key>,
        mode: Mode<'_>,
        waker: &mut WakerSource<'_>,
        wakes: &mut Wakes,
    ) -> Result<Poll<Option<T>>, NeedsWaker> {
        let was_taken = place.is_some_and(|key| self.senders.payload(key).is_none());
        // Closing does not turn away a sender that is already in line.
        let in_line = place.is_some_and(|key| self.senders.is_waiting(key));
        let has_room = self.buffer.len() < self.capacity || self.overflow != Overflow::Wait;
        if was_taken || (!in_line && (has_room || self.closed.is_some())) {
            if mode.ticket().is_some() {
                return Ok(Poll::Ready(None));
            }
            if let Some(key) = place.take() {
                *value = self.senders.leave(key, wakes);
            }
            return Ok(Poll::Ready(match value.take().map(|value| self.offer(value, wakes)) {
                Some(Offer::Accepted(dropped)) => dropped,
                Some(Offer::Full(back) | Offer::Refused(back)) => value.replace(back),
                None => None,
            }));
        }
        if !matches!(mode, Mode::Attempt) {
            let key = *place.get_or_insert_with(|| self.senders.occupy(value.take()));
            self.senders.wait(key, waker, mode.ticket(), false, wakes)?;
            if self.receivers.waiting() > 0 {
                self.serve_waiters(wakes);
            }
        }
        Ok(Poll::Pending)
    }

    /// Gives the value back, unless it was taken.
    pub(super) fn withdraw_send(&mut self, key: Key, wakes: &mut Wakes) -> Option<T> {
        let value = self.senders.leave(key, wakes);
        self.settle(wakes);
        value
    }

    /// A receive that does not wait, by one who was not called.
    #[inline(always)]
    pub(super) fn take(&mut self, wakes: &mut Wakes) -> Option<T> {
        let mut value = self.buffer.pop_front();
        if value.is_none() {
            if self.senders.waiting() <= self.called {
                return None;
            }
            value = self.senders.serve(wakes).and_then(Option::take);
        }
        self.settle(wakes);
        value
    }

    /// When it is ready it gives `None` if the channel is drained, or if the mode allows no effect.
    #[inline]
    pub(super) fn poll_recv(
        &mut self,
        place: &mut Option<Key>,
        mode: Mode<'_>,
        waker: &mut WakerSource<'_>,
        wakes: &mut Wakes,
    ) -> Result<Poll<Option<T>>, NeedsWaker> {
        let turn = place.map(|key| self.receivers.payload(key));
        if mode.ticket().is_some() {
            let is_served = matches!(turn, Some(Turn::Called | Turn::Handed(..)));
            let has_value = !self.buffer.is_empty() || self.senders.waiting() > self.called;
            if is_served || has_value || self.is_drained() {
                return Ok(Poll::Ready(None));
            }
        } else {
            let value = match turn.map(|turn| (std::mem::replace(turn, Turn::Waiting), turn)) {
                Some((Turn::Handed(value, _), _)) => {
                    self.buffer.write_off();
                    if self.closed.is_some() {
                        self.settle(wakes);
                    }
                    Some(value)
                }
                Some((Turn::Called, turn)) => {
                    *turn = Turn::Disappointed;
                    self.called -= 1;
                    let value = self.buffer.pop_front();
                    let value = value.or_else(|| self.senders.serve(wakes)?.take());
                    self.settle(wakes);
                    value
                }
                Some((earlier, turn)) => {
                    *turn = earlier;
                    self.take_unless_in_line(*place, wakes)
                }
                None => self.take(wakes),
            };
            if value.is_some() || self.is_drained() {
                if let Some(key) = place.take() {
                    self.receivers.leave(key, wakes);
                }
                return Ok(Poll::Ready(value));
            }
        }
        if !matches!(mode, Mode::Attempt) {
            let key = *place.get_or_insert_with(|| self.receivers.occupy(Turn::Waiting));
            let at_front = matches!(self.receivers.payload(key), Turn::Disappointed);
            self.receivers.wait(key, waker, mode.ticket(), at_front, wakes)?;
        }
        Ok(Poll::Pending)
    }

    /// Once settled, there is nothing for a receiver that is still in line.
    fn take_unless_in_line(&mut self, place: Option<Key>, wakes: &mut Wakes) -> Option<T> {
        if place.is_some_and(|key| self.receivers.is_waiting(key)) {
            None
        } else {
            self.take(wakes)
        }
    }

    /// Puts a value back. Gives a value that the policy drops, or that cannot go back to a cancelled channel.
    pub(super) fn withdraw_recv(&mut self, key: Key, wakes: &mut Wakes) -> Option<T> {
        match self.receivers.leave(key, wakes) {
            Turn::Handed(value, _) if self.discards => return Some(value),
            Turn::Handed(value, number) => self.buffer.put_back(value, number),
            Turn::Called => self.called -= 1,
            Turn::Waiting | Turn::Disappointed => {}
        }
        self.settle(wakes);
        self.evict()
    }

    /// Like `withdraw_recv`, for values that had been received.
    pub(super) fn put_back(&mut self, values: Vec<T>, wakes: &mut Wakes) -> Vec<T> {
        if self.discards {
            return values;
        }
        values.into_iter().rev().for_each(|value| self.buffer.push_front(value));
        self.settle(wakes);
        std::iter::from_fn(|| self.evict()).collect()
    }

    fn evict(&mut self) -> Option<T> {
        let evicts = self.overflow == Overflow::DropOldest && self.buffer.len() > self.capacity;
        evicts.then(|| self.buffer.pop_front()).flatten()
    }

    /// Gives `closed` back if the channel was already closed.
    pub(super) fn close(&mut self, closed: Closed, wakes: &mut Wakes) -> Option<Closed> {
        if self.closed.is_some() {
            return Some(closed);
        }
        self.closed = Some(closed);
        self.settle(wakes);
        None
    }

    /// For a closed channel: turns every waiter away, and gives the buffered values.
    pub(super) fn discard(&mut self, wakes: &mut Wakes) -> VecDeque<T> {
        self.discards = true;
        while self.senders.notify(wakes).is_some() {}
        let discarded = self.buffer.take_all();
        self.settle(wakes);
        discarded
    }
}
