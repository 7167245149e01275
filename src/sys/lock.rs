//! A lock for critical sections that run no user code and never block.
//!
//! Locking is one swap and unlocking a plain store, which is half the atomic operations of the
//! standard mutex. In exchange nobody wakes a waiter: it backs off, and in the end sleeps.
//!
//! Whoever swaps `true` into the flag for `false` has the value, until its guard stores `false`.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};

#[cfg(not(coscope_loom))]
use super::backoff::back_off;
#[cfg(coscope_loom)]
use super::sync::back_off;
use super::sync::{AtomicBool, Ordering};

#[derive(Default)]
pub(crate) struct Mutex<T> {
    is_locked: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: one guard at a time reaches the value, so sharing the lock only moves it between threads.
unsafe impl<T: Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    #[cfg(not(coscope_loom))]
    #[inline]
    pub(crate) const fn new(value: T) -> Self {
        Self { is_locked: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        // Pairs with the store of the previous guard.
        while self.is_locked.swap(true, Ordering::Acquire) {
            back_off(&self.is_locked);
        }
        MutexGuard(self, PhantomData)
    }

    #[inline]
    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }
}

/// The marker makes a guard `Sync` only if the value is.
pub(crate) struct MutexGuard<'a, T>(&'a Mutex<T>, PhantomData<&'a mut T>);

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this guard's swap took the flag, so no other guard exists.
        unsafe { &*self.0.value.get() }
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard's swap took the flag, so no other guard exists.
        unsafe { &mut *self.0.value.get() }
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.0.is_locked.store(false, Ordering::Release);
    }
}
