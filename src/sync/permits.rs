//! Counting permits, handed to waiters in the order that they came.
//!
//! - *Fairness*: a released permit goes straight to the first waiter, so none is free while anyone waits.
//!   A waiter that is dropped after that releases it in turn.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use crate::frame::current;
use crate::inspect::{LockOwner, LockWatch};
use crate::job::{Waiting, budget};
use crate::sys::sync::Mutex;
use crate::wait::{Key, WaitList, Wakes, with_waker};

pub(super) struct Permits(Mutex<State>);

struct State {
    free: usize,
    /// A waiter that is out of the line has been given a permit.
    waiters: WaitList<LockOwner>,
    is_mutex: bool,
    /// A mutex's permit needs two releases.
    is_doubled: bool,
    holder: LockOwner,
    /// Shows dumps the holder, from the first time that anybody waits.
    watch: Option<LockWatch>,
}

impl State {
    #[inline]
    fn set_holder(&mut self, holder: LockOwner) {
        self.holder = holder;
        if let Some(watch) = &self.watch {
            watch.set_holder(holder);
        }
    }

    #[inline]
    fn try_acquire(&mut self, by: LockOwner) -> bool {
        let Some(rest) = self.free.checked_sub(1) else { return false };
        self.free = rest;
        self.set_holder(by);
        true
    }

    #[inline]
    fn release(&mut self, wakes: &mut Wakes) {
        if std::mem::take(&mut self.is_doubled) {
            return;
        }
        match self.waiters.notify(wakes).copied() {
            Some(next) => self.set_holder(next.untaken()),
            None => self.free += 1,
        }
    }
}

impl Permits {
    pub(super) fn of_semaphore(free: usize) -> Self {
        Self::new(free, false)
    }

    pub(super) fn of_mutex() -> Self {
        Self::new(1, true)
    }

    fn new(free: usize, is_mutex: bool) -> Self {
        let (waiters, holder) = (WaitList::new(), LockOwner::default());
        Self(Mutex::new(State { free, waiters, is_mutex, is_doubled: false, holder, watch: None }))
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
        self.0.lock().try_acquire(LockOwner::new(current::coroutine_id(), false))
    }

    /// The caller must `release` once this has been ready.
    #[inline]
    pub(super) fn acquire(&self) -> Acquire<'_> {
        Acquire { permits: self, place: None, is_movable: false }
    }

    /// Like `acquire`, for a guard that may go to another coroutine.
    pub(super) fn acquire_owned(&self) -> Acquire<'_> {
        Acquire { permits: self, place: None, is_movable: true }
    }

    /// For the holder of a mutex: it stays locked until it has been released twice.
    pub(super) fn double(&self) {
        self.0.lock().is_doubled = true;
    }

    pub(super) fn is_doubled(&self) -> bool {
        self.0.lock().is_doubled
    }

    #[inline]
    pub(super) fn release(&self) {
        self.with(State::release);
    }
}

pub(super) struct Acquire<'a> {
    permits: &'a Permits,
    place: Option<Key>,
    is_movable: bool,
}

impl Future for Acquire<'_> {
    type Output = ();

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { permits, place, is_movable } = self.get_mut();
        if place.is_none() {
            ready!(budget::spend(cx));
        }
        let own = LockOwner::new(current::coroutine_id(), *is_movable);
        let waits_for = with_waker(cx.waker(), |waker| {
            permits.with(|state, wakes| {
                let key = match *place {
                    None if state.try_acquire(own) => return Ok(None),
                    None => waker.reserve().map(|()| state.waiters.occupy(own))?,
                    Some(key) if state.waiters.is_waiting(key) => key,
                    Some(key) => {
                        *place = None;
                        state.waiters.leave(key, wakes);
                        state.set_holder(own);
                        return Ok(None);
                    }
                };
                state.waiters.wait(key, waker, None, false, wakes)?;
                *place = Some(key);
                let watch =
                    state.watch.get_or_insert_with(|| LockWatch::new(state.holder, state.is_mutex));
                Ok(Some(watch.id()))
            })
        });
        let Some(lock) = waits_for else { return Poll::Ready(()) };
        current::note(Waiting::Lock.on(lock));
        current::with_nearest_node(|waiter| waiter.map(|waiter| waiter.may_get_stuck()));
        Poll::Pending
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
