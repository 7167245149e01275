//! A lock for critical sections that run no user code and never block.
//!
//! Locking is one swap and unlocking a plain store, so nobody can wake a waiter: it backs off. The
//! scheduler keeps coroutines that talk to each other on one thread, so most busy locks are taken by
//! the same thread again and again. Such a lock becomes *biased* to that thread, which then needs no
//! atomic operation at all, until another thread takes the bias away.
//!
//! - B1: whoever swaps `LOCKED` into the word for something else has the lock, subject to B3. It
//!   unlocks by storing its own seat, with its streak or with `BIASED`.
//! - B2: the thread that a lock is biased to has it once it has written the lock's address in its
//!   seat's `inside`, and after a light fence still finds the bias in the word.
//! - B3: whoever has swapped out another thread's bias waits until that thread is outside. Either it
//!   sees that thread `waiting_for` this lock, or it runs a heavy fence and then watches `inside`.
//! - B4: a seat is never freed, and belongs to one thread at a time.
#![allow(unsafe_code)]

#[cfg(not(coscope_loom))]
mod credit;
#[cfg(not(coscope_loom))]
mod fences;
#[cfg(not(coscope_loom))]
mod patience;
mod seat;

#[cfg(coscope_loom)]
mod modelled;
#[cfg(coscope_loom)]
mod models;
#[cfg(all(test, target_os = "linux", not(coscope_loom)))]
mod tests;

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

#[cfg(coscope_loom)]
use self::modelled::{credit, fences, patience};
use self::seat::Seat;
use super::sync::{AtomicUsize, Ordering};

/// How many times in a row one thread takes a lock before it may get the bias. The word counts them
/// in its lowest bits, and this bit is their carry.
const DUE: usize = if cfg!(coscope_loom) { 1 } else { 1 << 8 };
const BIASED: usize = DUE << 1;
const LOCKED: usize = DUE << 2;
const SEAT: usize = !(align_of::<Seat>() - 1);
const _: () = assert!(LOCKED < align_of::<Seat>());

#[derive(Default)]
pub(crate) struct Mutex<T> {
    word: Word,
    value: UnsafeCell<T>,
}

// SAFETY: B1 to B3; one thread at a time reaches the value.
unsafe impl<T: Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    #[inline]
    pub(crate) fn new(value: T) -> Self {
        Self { word: Word::default(), value: UnsafeCell::new(value) }
    }

    #[inline(always)]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        super::stalls::stall_now_and_then();
        MutexGuard { _held: self.word.lock(), value: &self.value, on_its_thread: PhantomData }
    }
}

pub(crate) struct MutexGuard<'a, T> {
    _held: Held<'a>,
    value: &'a UnsafeCell<T>,
    on_its_thread: PhantomData<*mut T>,
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: B1 to B3.
        unsafe { &*self.value.get() }
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: B1 to B3.
        unsafe { &mut *self.value.get() }
    }
}

/// The store that unlocks: to the lock's word, or to the `inside` of a seat.
struct Held<'a>(&'a AtomicUsize, usize);

impl Drop for Held<'_> {
    #[inline]
    fn drop(&mut self) {
        // Pairs with the swap of the next to lock, or with its loads in `wait_until_outside`.
        #[cfg(not(coscope_loom))]
        self.0.store(self.1, Ordering::Release);
        // Loom does not order a store after the swaps of others that have read the one before it.
        #[cfg(coscope_loom)]
        self.0.swap(self.1, Ordering::Release);
    }
}

#[derive(Default)]
struct Word(AtomicUsize);

impl Word {
    #[inline]
    fn address(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    #[inline(always)]
    fn lock(&self) -> Held<'_> {
        let own = seat::own();
        if self.0.load(Ordering::Relaxed) == own | BIASED {
            // SAFETY: B4; only a seat gets the bias.
            let inside = &unsafe { seat_in(own) }.inside;
            // There is room for one address, so a lock inside another is taken the plain way.
            if inside.load(Ordering::Relaxed) == 0 {
                inside.store(self.address(), Ordering::Release);
                let held = Held(inside, 0);
                // Pairs with the heavy fence of B3: we see its swap, or it sees our address.
                fences::light();
                if self.0.load(Ordering::Acquire) == own | BIASED {
                    return held;
                }
            }
        }
        let seen = self.0.swap(LOCKED, Ordering::Acquire);
        if seen & (DUE | BIASED | LOCKED) != 0 {
            return Held(&self.0, self.finish_locking(seen));
        }
        Held(&self.0, if seen & SEAT == own { seen + 1 } else { own })
    }

    /// Goes on from a swap that gave `seen`, and returns what to unlock with.
    #[inline(never)]
    fn finish_locking(&self, mut seen: usize) -> usize {
        if seen == LOCKED {
            seen = self.wait_and_swap();
        }
        let own = seat::own();
        match (seen & SEAT == own, seen & BIASED != 0) {
            (true, true) => {
                // SAFETY: B4; only a seat gets the bias.
                let inside = unsafe { seat_in(own) }.inside.load(Ordering::Relaxed);
                assert!(inside != self.address(), "a thread took a lock that it already had");
                seen
            }
            (true, false) if seen & DUE == 0 => seen + 1,
            (true, false) => self.seek_bias(own),
            (false, true) => {
                // SAFETY: B4; only a seat gets the bias.
                self.wait_until_outside(unsafe { seat_in(seen) });
                own
            }
            (false, false) => own,
        }
    }

    /// At the end of a streak. It unlocks meanwhile, since the first bias takes setting up.
    #[cold]
    fn seek_bias(&self, own: usize) -> usize {
        drop(Held(&self.0, own));
        let seat = credit::try_pay().then(seat::take).flatten();
        let plain = self.finish_locking(self.0.swap(LOCKED, Ordering::Acquire));
        seat.map_or(plain, |seat| seat | BIASED)
    }

    #[cold]
    fn wait_and_swap(&self) -> usize {
        let own = seat::own();
        // SAFETY: B4.
        let waiting_for = (own != 0).then(|| &unsafe { seat_in(own) }.waiting_for);
        // Pairs with the load in `wait_until_outside`, which then sees all that we did inside.
        waiting_for.inspect(|lock| lock.store(self.address(), Ordering::Release));
        loop {
            patience::back_off(&|| self.0.load(Ordering::Relaxed) != LOCKED);
            if self.0.load(Ordering::Relaxed) & BIASED != 0 {
                patience::sit_out_a_run();
            }
            let seen = self.0.swap(LOCKED, Ordering::Acquire);
            if seen != LOCKED {
                waiting_for.inspect(|lock| lock.store(0, Ordering::Relaxed));
                return seen;
            }
        }
    }

    /// B3. The lock is busy, so its last user is usually back before a heavy fence would be done.
    #[cold]
    fn wait_until_outside(&self, other: &Seat) {
        if patience::briefly(&|| other.waiting_for.load(Ordering::Acquire) == self.address()) {
            return credit::refund();
        }
        fences::heavy();
        let is_outside = || other.inside.load(Ordering::Acquire) != self.address();
        while !is_outside() {
            patience::back_off(&is_outside);
        }
    }
}

impl Drop for Word {
    #[inline]
    fn drop(&mut self) {
        if self.0.load(Ordering::Relaxed) & BIASED != 0 {
            credit::refund();
        }
    }
}

/// # Safety
/// `word` must hold the address of a seat.
#[inline]
unsafe fn seat_in<'a>(word: usize) -> &'a Seat {
    // SAFETY: B4, by the caller's promise.
    unsafe { &*std::ptr::with_exposed_provenance(word & SEAT) }
}
