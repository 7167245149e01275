//! A lock for critical sections that run no user code and never block.
//!
//! Locking is one swap and unlocking a plain store, which is half the atomic operations of the
//! standard mutex. In exchange nobody wakes a waiter: it backs off, and in the end sleeps.
//!
//! Whoever swaps `true` into the flag for `false` has the value, until its guard stores `false`.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::ops::{Deref, DerefMut};

#[cfg(not(coscope_loom))]
use super::backoff::back_off;
#[cfg(coscope_loom)]
use super::sync::back_off;
use super::sync::{AtomicBool, Ordering};

#[derive(Default)]
pub(crate) struct Mutex<T, Tag = ()> {
    is_locked: AtomicBool,
    /// A constant that is read without locking. Up to seven bytes take no room, beside the flag.
    pub(crate) tag: Tag,
    value: UnsafeCell<T>,
}

// SAFETY: one guard at a time reaches the value, so sharing the lock only moves it between threads.
unsafe impl<T: Send, Tag: Sync> Sync for Mutex<T, Tag> {}

#[cfg(not(coscope_loom))]
impl<T> Mutex<T> {
    #[inline]
    pub(crate) const fn new(value: T) -> Self {
        Self::tagged(value, ())
    }
}

impl<T, Tag> Mutex<T, Tag> {
    #[cfg(not(coscope_loom))]
    #[inline]
    pub(crate) const fn tagged(value: T, tag: Tag) -> Self {
        Self { is_locked: AtomicBool::new(false), tag, value: UnsafeCell::new(value) }
    }

    #[inline]
    pub(crate) fn lock(&self) -> MutexGuard<'_, T> {
        // Pairs with the store of the previous guard.
        while self.is_locked.swap(true, Ordering::Acquire) {
            back_off(&self.is_locked);
        }
        MutexGuard { is_locked: &self.is_locked, value: &self.value }
    }

    #[inline]
    #[cfg(not(coscope_loom))]
    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }
}

pub(crate) struct MutexGuard<'a, T> {
    is_locked: &'a AtomicBool,
    value: &'a UnsafeCell<T>,
}

impl<T> Deref for MutexGuard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: this guard's swap took the flag, so no other guard exists.
        unsafe { &*self.value.get() }
    }
}

impl<T> DerefMut for MutexGuard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this guard's swap took the flag, so no other guard exists.
        unsafe { &mut *self.value.get() }
    }
}

impl<T> Drop for MutexGuard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.is_locked.store(false, Ordering::Release);
    }
}
