//! Counting permits, handed to waiters in the order that they came.
//!
//! - G1: a released permit goes straight to the first waiter, so none is free while anyone waits.
//!   A waiter that is dropped after that releases it in turn.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use crate::job::budget;
use crate::platform::sync::Mutex;
use crate::wait::{Key, Line, Wakes, with_waker};

pub(super) struct Permits(Mutex<State>);

struct State {
    free: usize,
    /// A waiter that is out of the line has been given a permit.
    waiters: Line<()>,
}

impl State {
    #[inline]
    fn try_acquire(&mut self) -> bool {
        self.free.checked_sub(1).map(|rest| self.free = rest).is_some()
    }

    #[inline]
    fn release(&mut self, wakes: &mut Wakes) {
        if self.waiters.notify(wakes).is_none() {
            self.free += 1;
        }
    }
}

impl Permits {
    pub(super) fn new(free: usize) -> Self {
        Self(Mutex::new(State { free, waiters: Line::new() }))
    }

    #[inline]
    fn with<R>(&self, f: impl FnOnce(&mut State, &mut Wakes) -> R) -> R {
        Wakes::after(|wakes| f(&mut self.0.lock(), wakes))
    }

    pub(super) fn available(&self) -> usize {
        self.0.lock().free
    }

    #[inline]
    pub(super) fn try_acquire(&self) -> bool {
        self.0.lock().try_acquire()
    }

    /// The caller must `release` once this has been ready.
    #[inline]
    pub(super) fn acquire(&self) -> Acquire<'_> {
        Acquire { permits: self, place: None }
    }

    #[inline]
    pub(super) fn release(&self) {
        self.with(State::release);
    }
}

pub(super) struct Acquire<'a> {
    permits: &'a Permits,
    place: Option<Key>,
}

impl Future for Acquire<'_> {
    type Output = ();

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { permits, place } = self.get_mut();
        if place.is_none() {
            ready!(budget::spend(cx));
        }
        with_waker(cx.waker(), |waker| {
            permits.with(|state, wakes| {
                let key = match *place {
                    None if state.try_acquire() => return Ok(Poll::Ready(())),
                    None => waker.reserve().map(|()| state.waiters.occupy(()))?,
                    Some(key) if state.waiters.is_waiting(key) => key,
                    Some(key) => {
                        *place = None;
                        state.waiters.leave(key, wakes);
                        return Ok(Poll::Ready(()));
                    }
                };
                state.waiters.wait(key, waker, None, false, wakes)?;
                *place = Some(key);
                Ok(Poll::Pending)
            })
        })
    }
}

impl Drop for Acquire<'_> {
    #[inline]
    fn drop(&mut self) {
        let Some(key) = self.place else { return };
        self.permits.with(|state, wakes| {
            let was_served = !state.waiters.is_waiting(key);
            state.waiters.leave(key, wakes);
            if was_served {
                state.release(wakes);
            }
        });
    }
}
