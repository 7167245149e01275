//! Waiters, first in, first out. Joining, leaving and being served all take constant time.
//!
//! A waiter keeps its place, and what is in it, after it has been served: until it collects that
//! or is cancelled. Its owner's lock guards the line.

use std::num::NonZeroUsize;
use std::task::Waker;

use super::{NeedsWaker, Ticket, WakerSource, Wakes};

/// A line that held a crowd gives the memory back when it is empty.
const KEPT_PLACES: usize = 256;
const NOWHERE: usize = usize::MAX;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Key(NonZeroUsize);

impl Key {
    /// It is stored off by one, so that an `Option<Key>` is one word.
    #[inline]
    fn new(index: usize) -> Self {
        Self(NonZeroUsize::MIN.saturating_add(index))
    }

    #[inline]
    fn index(self) -> usize {
        self.0.get() - 1
    }
}

struct Place<P> {
    payload: Option<P>,
    /// A place is in the line exactly while it has a waker.
    waker: Option<Waker>,
    ticket: Option<Ticket>,
    previous: usize,
    /// Also links the vacant places.
    next: usize,
}

pub(crate) struct WaitList<P> {
    places: Vec<Place<P>>,
    first: usize,
    last: usize,
    vacant: usize,
    waiting: usize,
    occupied: usize,
}

impl<P> WaitList<P> {
    pub(crate) const fn new() -> Self {
        let (first, last, vacant) = (NOWHERE, NOWHERE, NOWHERE);
        Self { places: Vec::new(), first, last, vacant, waiting: 0, occupied: 0 }
    }

    #[inline]
    pub(crate) fn waiting(&self) -> usize {
        self.waiting
    }

    #[inline]
    pub(crate) fn is_waiting(&self, key: Key) -> bool {
        self.places[key.index()].waker.is_some()
    }

    /// Takes a place, without joining the line.
    #[inline]
    pub(crate) fn occupy(&mut self, payload: P) -> Key {
        self.occupied += 1;
        let Some(place) = self.places.get_mut(self.vacant) else {
            let (payload, previous, next) = (Some(payload), NOWHERE, NOWHERE);
            self.places.push(Place { payload, waker: None, ticket: None, previous, next });
            return Key::new(self.places.len() - 1);
        };
        place.payload = Some(payload);
        Key::new(std::mem::replace(&mut self.vacant, place.next))
    }

    #[inline]
    pub(crate) fn payload(&mut self, key: Key) -> &mut P {
        self.places[key.index()].payload.as_mut().expect("a key's place is occupied")
    }

    /// Joins the line, or stays in it with an up-to-date waker. One who was served, and found
    /// nothing there, comes back `at_front`.
    #[inline]
    pub(crate) fn wait(
        &mut self,
        key: Key,
        waker: &mut WakerSource<'_>,
        ticket: Option<&Ticket>,
        at_front: bool,
        wakes: &mut Wakes,
    ) -> Result<(), NeedsWaker> {
        let place = &mut self.places[key.index()];
        if let Some(current) = &place.waker {
            if !waker.matches(current) {
                wakes.discard(place.waker.replace(waker.take()?));
            }
            return Ok(());
        }
        place.waker = Some(waker.take()?);
        if place.ticket.is_none() {
            place.ticket = ticket.cloned();
        }
        let (previous, next) = if at_front { (NOWHERE, self.first) } else { (self.last, NOWHERE) };
        self.join_up(previous, key.index());
        self.join_up(key.index(), next);
        self.waiting += 1;
        Ok(())
    }

    #[inline]
    fn join_up(&mut self, previous: usize, next: usize) {
        *self.places.get_mut(previous).map_or(&mut self.first, |place| &mut place.next) = next;
        *self.places.get_mut(next).map_or(&mut self.last, |place| &mut place.previous) = previous;
    }

    #[inline]
    fn unlink(&mut self, index: usize) -> Option<Waker> {
        let place = &mut self.places[index];
        let (waker, previous, next) = (place.waker.take()?, place.previous, place.next);
        self.join_up(previous, next);
        self.waiting -= 1;
        Some(waker)
    }

    /// Gives up the place.
    #[inline]
    pub(crate) fn leave(&mut self, key: Key, wakes: &mut Wakes) -> P {
        wakes.discard(self.unlink(key.index()));
        self.vacate(key)
    }

    /// Gives up a place that is out of the line.
    #[inline]
    pub(crate) fn vacate(&mut self, key: Key) -> P {
        let place = &mut self.places[key.index()];
        let payload = place.payload.take().expect("a key's place is occupied");
        place.ticket = None;
        place.next = std::mem::replace(&mut self.vacant, key.index());
        self.occupied -= 1;
        if self.occupied == 0 && self.places.len() > KEPT_PLACES {
            self.shrink();
        }
        payload
    }

    #[cold]
    fn shrink(&mut self) {
        *self = Self::new();
    }

    #[inline]
    pub(crate) fn first(&mut self) -> Option<&mut P> {
        self.places.get_mut(self.first)?.payload.as_mut()
    }

    #[inline]
    pub(crate) fn first_key(&self) -> Option<Key> {
        (self.first != NOWHERE).then(|| Key::new(self.first))
    }

    /// Wakes the first waiter, only so that it looks again.
    #[inline]
    pub(crate) fn notify(&mut self, wakes: &mut Wakes) -> Option<&mut P> {
        let first = Some(self.first).filter(|&first| first != NOWHERE)?;
        wakes.wake(self.unlink(first));
        self.places[first].payload.as_mut()
    }

    /// Wakes the first waiter that can still be completed, which the caller must now do.
    #[inline(always)]
    pub(crate) fn serve(&mut self, wakes: &mut Wakes) -> Option<&mut P> {
        if self.places.get(self.first)?.ticket.is_some() {
            self.skip_decided(wakes);
        }
        self.notify(wakes)
    }

    #[inline(never)]
    fn skip_decided(&mut self, wakes: &mut Wakes) {
        let is_open = |place: &Place<P>| place.ticket.as_ref().is_none_or(Ticket::redeem);
        while !self.places.get(self.first).is_none_or(is_open) {
            wakes.discard(self.unlink(self.first));
        }
    }
}
