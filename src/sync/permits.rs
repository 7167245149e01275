//! Counting permits, handed to waiters in the order that they came.
//!
//! - *Fairness*: permits go straight to the first waiter as soon as there are enough for it, and nobody
//!   else gets any while it waits.
//! - *All or nothing*: a waiter has none until it has them all. One that is dropped after that releases
//!   them in turn.
//! - *Verdicts*: a waiter that is served by a holder that may be failing waits for the [`Verdict`], and so is
//!   cancelled before it sees what that holder left half done. A release that serves nobody leaves none, or
//!   coroutines that compute between short sections could never overlap.
//! - *No convoy*: while a waiter is held up like that, others line up who would have found the lock free.
//!   They are *late*, and get no verdict from a holder that has not suspended since it took the lock.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use crate::frame::{Skipped, Verdict, current};
use crate::inspect::{Holders, LockKind, LockOwner, Seat, keep_watch};
use crate::job::budget::Subject;
use crate::job::{Noted, Waiting};
use crate::sys::sync::{Mutex, MutexGuard};
use crate::wait::{Key, NeedsWaker, WaitList, WakerSource, Wakes, block_on, with_waker};

pub(super) struct Permits(Mutex<State>, Subject);

/// Permits that somebody wants, or has. It is two whole words, which stay in registers: a processor is slow to
/// read back a value that was written in smaller pieces.
#[derive(Clone, Copy, Debug)]
pub(super) struct Share {
    count: usize,
    /// The two bits below, and in the low half a reader's seat, once it has its permit.
    details: u64,
}

const IS_READER: u64 = 1 << 32;
/// It is held by code that blocks its thread, whose verdict could take any time.
const IS_BLOCKING: u64 = 1 << 33;

impl Share {
    pub(super) const ONE: Self = Self::of(1);
    pub(super) const READER: Self = Self::seated(1);

    /// Of a semaphore, whose holders dumps list as they do readers.
    #[inline]
    pub(super) const fn seated(count: usize) -> Self {
        Self { count, details: IS_READER }
    }

    #[inline]
    pub(super) const fn of(count: usize) -> Self {
        Self { count, details: 0 }
    }

    #[inline]
    fn is_reader(self) -> bool {
        self.details & IS_READER != 0
    }

    #[inline]
    fn seat(self) -> Seat {
        Seat(self.details as u32)
    }
}

struct Waiter {
    share: Share,
    owner: LockOwner,
    is_late: bool,
    /// On whoever served it.
    verdict: Option<Verdict>,
}

/// A verdict keeps a job's memory, so none is dropped while this is locked.
struct State {
    free: usize,
    /// A waiter that is out of the line has been given its share.
    waiters: WaitList<Waiter>,
    /// The latest of those that has a verdict to look at.
    held_up: Option<Key>,
    /// Open until the poll ends in which the latest holder took the lock, if a late waiter was next.
    taking_poll: Option<Verdict>,
    skipped: Skipped,
    /// A mutex's permit needs two releases.
    is_doubled: bool,
    holders: Holders,
}

type Past = (Option<Verdict>, Option<Verdict>);

/// How far one poll of a waiter got.
enum Progress {
    Acquired(Share),
    InLine(Noted),
    HeldUp(Option<Verdict>, Skipped),
}

impl State {
    #[inline]
    fn grant(&mut self, mut share: Share, to: LockOwner) -> Share {
        self.free -= share.count;
        if share.is_reader() {
            share.details |= u64::from(self.holders.add_reader(to).0);
        } else {
            self.holders.set_latest(to);
        }
        share
    }

    #[inline]
    fn try_acquire(&mut self, wanted: Share, by: LockOwner) -> Option<Share> {
        let is_next = self.waiters.waiting() == 0 || wanted.count == 0;
        (is_next && wanted.count <= self.free).then(|| self.grant(wanted, by))
    }

    fn is_held_up(&mut self) -> bool {
        let verdict = self.held_up.and_then(|key| self.waiters.payload(key).verdict.as_ref());
        verdict.is_some_and(Verdict::is_current)
            || (self.held_up.is_some() && self.skipped.may_be_open())
    }

    /// For a waiter that has been served. It leaves verdicts in `past`, to be dropped.
    #[inline]
    fn collect(&mut self, key: Key, by: LockOwner, past: &mut Past) -> Share {
        let Waiter { share, verdict, .. } = self.waiters.vacate(key);
        self.held_up.take_if(|held_up| *held_up == key);
        self.skipped.update(verdict.as_ref(), self.waiters.waiting() > 0);
        if share.is_reader() {
            self.holders.set_reader(share.seat(), by);
        } else {
            self.holders.set_latest(by);
        }
        let earlier = match self.waiters.first() {
            Some(next) if next.is_late => {
                std::mem::replace(&mut self.taking_poll, Verdict::on_release())
            }
            _ => None,
        };
        *past = (verdict, earlier);
        share
    }

    #[inline]
    fn take_back(&mut self, share: Share) {
        self.free += share.count;
        if share.is_reader() {
            self.holders.remove_reader(share.seat());
        }
    }

    /// `verdict` is that of an earlier holder, for one that never took its share. Gives a verdict to drop.
    #[inline]
    fn release(
        &mut self,
        share: Share,
        verdict: &mut Option<Verdict>,
        wakes: &mut Wakes,
    ) -> Option<Verdict> {
        self.take_back(share);
        let taking_poll = self.taking_poll.take();
        if let Some(next) = self.waiters.first().filter(|next| next.share.count <= self.free) {
            let is_convoy = next.is_late
                && taking_poll.as_ref().is_some_and(|it| it.is_current() && !it.is_awaited());
            if verdict.is_none() && !is_convoy && share.details & IS_BLOCKING == 0 {
                *verdict = Verdict::on_release();
            }
        }
        self.serve(verdict.as_ref(), wakes);
        taking_poll
    }

    #[inline]
    fn serve(&mut self, verdict: Option<&Verdict>, wakes: &mut Wakes) {
        while let Some(&mut Waiter { share, owner, .. }) = self.waiters.first() {
            if share.count > self.free {
                return self.holders.set_first_waiter(owner);
            }
            let share = self.grant(share, owner.untaken());
            if verdict.is_some() || self.skipped.may_be_open() {
                self.held_up = self.waiters.first_key();
            }
            if let Some(served) = self.waiters.notify(wakes) {
                (served.share, served.verdict) = (share, verdict.cloned());
            }
        }
        self.holders.set_first_waiter(LockOwner::NOBODY);
    }
}

impl Permits {
    const_unless_modelled! {
        pub(super) fn new(free: usize, kind: LockKind) -> Self {
            Self(Mutex::new(State {
                free,
                waiters: WaitList::new(),
                held_up: None,
                taking_poll: None,
                skipped: Skipped::new(),
                is_doubled: false,
                holders: Holders::new(kind),
            }), Subject::new())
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
        let own = LockOwner::new(current::lock_holder_id(), false);
        self.0.lock().try_acquire(wanted, own)
    }

    /// The caller must `release` what this gives.
    #[inline]
    pub(super) fn acquire(&self, wanted: Share) -> Acquire<'_> {
        Acquire { permits: self, wanted, place: None, is_movable: false, has_paused: false }
    }

    /// Like `acquire`, for a guard that may go to another coroutine.
    pub(super) fn acquire_owned(&self, wanted: Share) -> Acquire<'_> {
        Acquire { permits: self, wanted, place: None, is_movable: true, has_paused: false }
    }

    pub(super) fn acquire_blocking(&self, wanted: Share) -> Share {
        block_on(self.acquire(Share { details: wanted.details | IS_BLOCKING, ..wanted }))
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
        let mut state = self.0.lock();
        if state.waiters.waiting() == 0 && !state.is_doubled && state.taking_poll.is_none() {
            return state.take_back(share);
        }
        Self::release_to_line(state, share);
    }

    #[inline(never)]
    fn release_to_line(state: MutexGuard<'_, State>, share: Share) {
        let mut verdict = None;
        let (_past, has_line) = Wakes::after(|wakes| {
            let mut state = state;
            let is_last = !std::mem::take(&mut state.is_doubled);
            let past = is_last.then(|| state.release(share, &mut verdict, wakes));
            (past, state.waiters.waiting() > 0)
        });
        if has_line {
            // Whoever was served may never be polled.
            keep_watch();
        }
    }

    /// For permits that are new, and so were nobody's.
    pub(super) fn add(&self, count: usize) {
        self.with(|state, wakes| {
            state.free += count;
            state.holders.note_growth();
            state.serve(None, wakes);
        });
        keep_watch();
    }
}

pub(super) struct Acquire<'a> {
    permits: &'a Permits,
    wanted: Share,
    place: Option<Key>,
    is_movable: bool,
    has_paused: bool,
}

impl Acquire<'_> {
    #[inline(always)]
    fn advance(
        &mut self,
        own: LockOwner,
        is_cleared: bool,
        past: &mut Past,
        waker: &mut WakerSource<'_>,
    ) -> Result<Progress, NeedsWaker> {
        let Self { permits, wanted, ref mut place, is_movable, .. } = *self;
        // A future that waits may be kept for longer than the scope in which it began.
        let owner = || LockOwner::new(current::coroutine_id(), is_movable);
        permits.with(|state, wakes| {
            let key = match *place {
                None => {
                    if let Some(share) = state.try_acquire(wanted, own) {
                        return Ok(Progress::Acquired(share));
                    }
                    waker.reserve()?;
                    let is_late = state.is_held_up();
                    state.waiters.occupy(Waiter {
                        share: wanted,
                        owner: owner(),
                        is_late,
                        verdict: None,
                    })
                }
                Some(key) if state.waiters.is_waiting(key) => key,
                Some(key) => {
                    let verdict = &state.waiters.payload(key).verdict;
                    if !is_cleared && (verdict.is_some() || !state.skipped.is_empty()) {
                        return Ok(Progress::HeldUp(verdict.clone(), state.skipped.clone()));
                    }
                    *place = None;
                    return Ok(Progress::Acquired(state.collect(key, own, past)));
                }
            };
            state.waiters.wait(key, waker, None, false, wakes)?;
            *place = Some(key);
            let wait = state.holders.watch(wanted.is_reader());
            if state.waiters.waiting() == 1 {
                state.holders.set_first_waiter(owner());
            }
            Ok(Progress::InLine(wait))
        })
    }

    #[inline(never)]
    fn poll_in_line(&mut self, own: LockOwner, cx: &Context<'_>) -> Poll<Share> {
        let (mut past, mut is_cleared) = (Past::default(), false);
        loop {
            match with_waker(cx.waker(), |waker| self.advance(own, is_cleared, &mut past, waker)) {
                Progress::Acquired(share) => return Poll::Ready(share),
                Progress::HeldUp(verdict, skipped) => {
                    ready!(skipped.poll_may_take_lock(verdict.as_ref(), &mut self.has_paused, cx))
                }
                Progress::InLine(wait) => {
                    current::note(wait.with(cx.waker()));
                    keep_watch();
                    return Poll::Pending;
                }
            }
            is_cleared = true;
        }
    }
}

impl Future for Acquire<'_> {
    type Output = Share;

    #[inline]
    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Share> {
        let own = LockOwner::new(current::lock_holder_id(), self.is_movable);
        if self.place.is_none() {
            ready!(self.permits.1.spend(cx));
            if let Some(share) = self.permits.0.lock().try_acquire(self.wanted, own) {
                return Poll::Ready(share);
            }
        }
        self.poll_in_line(own, cx)
    }
}

impl Drop for Acquire<'_> {
    #[inline]
    fn drop(&mut self) {
        let Some(key) = self.place else { return };
        current::withdraw(Waiting::Lock);
        self.permits.with(|state, wakes| {
            let was_served = !state.waiters.is_waiting(key);
            let Waiter { share, mut verdict, .. } = state.waiters.leave(key, wakes);
            state.held_up.take_if(|held_up| *held_up == key);
            // Those behind one that was not served may want fewer.
            let share = if was_served { share } else { Share::of(0) };
            let past = state.release(share, &mut verdict, wakes);
            (past, verdict)
        });
        keep_watch();
    }
}
