//! Counting permits, handed to waiters in the order that they came.
//!
//! - *Fairness*: permits go straight to the first waiter as soon as there are enough for it, and nobody
//!   else gets any while it waits.
//! - *All or nothing*: a waiter has none until it has them all. One that is dropped after that releases
//!   them in turn.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use crate::frame::current;
use crate::inspect::{Holders, LockKind, LockOwner, Seat};
use crate::job::{Noted, budget};
use crate::sys::sync::Mutex;
use crate::wait::{Key, WaitList, Wakes, with_waker};

pub(super) struct Permits(Mutex<State>);

/// Permits that somebody wants, or has.
#[derive(Clone, Copy)]
pub(super) enum Share {
    Count(usize),
    /// One, for a reader. Its seat means nothing until it has the permit.
    Reader(Seat),
}

impl Share {
    pub(super) const ONE: Self = Self::Count(1);
    pub(super) const READER: Self = Self::Reader(Seat::NONE);

    #[inline]
    pub(super) fn count(self) -> usize {
        match self {
            Self::Count(count) => count,
            Self::Reader(_) => 1,
        }
    }
}

struct State {
    free: usize,
    /// A waiter that is out of the line has been given its share.
    waiters: WaitList<(Share, LockOwner)>,
    /// A mutex's permit needs two releases.
    is_doubled: bool,
    holders: Holders,
}

impl State {
    #[inline]
    fn grant(&mut self, wanted: Share, to: LockOwner) -> Share {
        self.free -= wanted.count();
        if let Share::Reader(_) = wanted {
            return Share::Reader(self.holders.add_reader(to));
        }
        self.holders.set_latest(to);
        wanted
    }

    #[inline]
    fn try_acquire(&mut self, wanted: Share, by: LockOwner) -> Option<Share> {
        let is_next = self.waiters.waiting() == 0 || wanted.count() == 0;
        (is_next && wanted.count() <= self.free).then(|| self.grant(wanted, by))
    }

    /// For a waiter that has been served.
    #[inline]
    fn collect(&mut self, key: Key, by: LockOwner) -> Share {
        let (share, _) = self.waiters.vacate(key);
        match share {
            Share::Count(_) => self.holders.set_latest(by),
            Share::Reader(seat) => self.holders.set_reader(seat, by),
        }
        share
    }

    #[inline]
    fn release(&mut self, share: Share, wakes: &mut Wakes) {
        if std::mem::take(&mut self.is_doubled) {
            return;
        }
        self.free += share.count();
        if let Share::Reader(seat) = share {
            self.holders.remove_reader(seat);
        }
        self.serve(wakes);
    }

    #[inline]
    fn serve(&mut self, wakes: &mut Wakes) {
        while let Some(&mut (wanted, owner)) = self.waiters.first() {
            if wanted.count() > self.free {
                return self.holders.set_first_waiter(owner);
            }
            let share = self.grant(wanted, owner.untaken());
            if let Some((served, _)) = self.waiters.notify(wakes) {
                *served = share;
            }
        }
    }
}

impl Permits {
    const_unless_modelled! {
        pub(super) fn new(free: usize, kind: LockKind) -> Self {
            let holders = Holders::new(kind);
            Self(Mutex::new(State { free, waiters: WaitList::new(), is_doubled: false, holders }))
        }
    }

    #[inline]
    fn with<R>(&self, f: impl FnOnce(&mut State, &mut Wakes) -> R) -> R {
        Wakes::after(|wakes| f(&mut self.0.lock(), wakes))
    }

    pub(super) fn available(&self) -> usize {
        self.0.lock().free
    }

    /// The caller must `release` what this gives.
    #[inline]
    pub(super) fn try_acquire(&self, wanted: Share) -> Option<Share> {
        let own = LockOwner::new(current::coroutine_id(), false);
        self.0.lock().try_acquire(wanted, own)
    }

    /// The caller must `release` what this gives.
    #[inline]
    pub(super) fn acquire(&self, wanted: Share) -> Acquire<'_> {
        Acquire { permits: self, wanted, place: None, is_movable: false }
    }

    /// Like `acquire`, for a guard that may go to another coroutine.
    pub(super) fn acquire_owned(&self, wanted: Share) -> Acquire<'_> {
        Acquire { permits: self, wanted, place: None, is_movable: true }
    }

    /// What dumps say of those who wait here.
    pub(super) fn wait(&self) -> Noted {
        self.0.lock().holders.watch(false)
    }

    /// For the holder of a mutex: it stays locked until it has been released twice.
    pub(super) fn double(&self) {
        self.0.lock().is_doubled = true;
    }

    pub(super) fn is_doubled(&self) -> bool {
        self.0.lock().is_doubled
    }

    #[inline]
    pub(super) fn release(&self, share: Share) {
        self.with(|state, wakes| state.release(share, wakes));
    }
}

pub(super) struct Acquire<'a> {
    permits: &'a Permits,
    wanted: Share,
    place: Option<Key>,
    is_movable: bool,
}

impl Future for Acquire<'_> {
    type Output = Share;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Share> {
        let &mut Self { permits, wanted, ref mut place, is_movable } = self.get_mut();
        if place.is_none() {
            ready!(budget::spend(cx));
        }
        let own = LockOwner::new(current::coroutine_id(), is_movable);
        let acquired = with_waker(cx.waker(), |waker| {
            permits.with(|state, wakes| {
                let key = match *place {
                    None => match state.try_acquire(wanted, own) {
                        Some(share) => return Ok(Ok(share)),
                        None => waker.reserve().map(|()| state.waiters.occupy((wanted, own)))?,
                    },
                    Some(key) if state.waiters.is_waiting(key) => key,
                    Some(key) => {
                        *place = None;
                        return Ok(Ok(state.collect(key, own)));
                    }
                };
                state.waiters.wait(key, waker, None, false, wakes)?;
                *place = Some(key);
                let wait = state.holders.watch(matches!(wanted, Share::Reader(_)));
                if state.waiters.waiting() == 1 {
                    state.holders.set_first_waiter(own);
                }
                Ok(Err(wait))
            })
        });
        acquired.map(Poll::Ready).unwrap_or_else(|wait| {
            current::note(wait);
            current::with_nearest_node(|waiter| waiter.map(|waiter| waiter.may_get_stuck()));
            Poll::Pending
        })
    }
}

impl Drop for Acquire<'_> {
    #[inline]
    fn drop(&mut self) {
        let Some(key) = self.place else { return };
        self.permits.with(|state, wakes| {
            let was_served = !state.waiters.is_waiting(key);
            let (share, _) = state.waiters.leave(key, wakes);
            if was_served {
                state.release(share, wakes);
            } else {
                // Those behind it may want fewer.
                state.serve(wakes);
            }
        });
    }
}
