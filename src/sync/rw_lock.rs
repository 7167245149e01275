//! The reader-writer lock.
//!
//! - *Readers or one writer*: a read guard has one of the lock's permits and a write guard has them all, from
//!   just before it is made until it is dropped. So a write guard is the only guard.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::fmt;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::permits::{Permits, Share};
use crate::inspect::LockKind;
use crate::sys::with_threads;

/// More than there can be readers, since each takes memory.
const ALL: Share = Share::of(usize::MAX);

/// A lock for many readers or one writer, which can be held across suspensions.
///
/// Waiters get it first come, first served: a reader waits behind a writer that came before it, so neither
/// kind starves. A coroutine that reads again while it has a read guard can therefore wait for itself, which
/// is [reported as a cycle](crate::debug::Warnings). Like [`Mutex`](super::Mutex), it has no poisoning.
///
/// ```
/// use coscope::sync::RwLock;
///
/// # coscope::test::run_test(async {
/// let routes = RwLock::new(vec!["/"]);
/// let (first, second) = (routes.read().await, routes.read().await);
/// assert_eq!((first.len(), second.len()), (1, 1));
/// assert!(routes.try_write().is_none());
/// drop((first, second));
/// routes.write().await.push("/health");
/// # });
/// ```
pub struct RwLock<T: ?Sized> {
    permits: Permits,
    value: UnsafeCell<T>,
}

// SAFETY: threads share the value as readers, and one at a time has it as a writer.
unsafe impl<T: ?Sized + Send + Sync> Sync for RwLock<T> {}

impl<T> RwLock<T> {
    const_unless_modelled! {
        /// Makes an unlocked lock.
        pub fn new(value: T) -> Self {
            let permits = Permits::new(usize::MAX, LockKind::Lock);
            Self { permits, value: UnsafeCell::new(value) }
        }
    }

    /// Takes the value out.
    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }
}

impl<T: ?Sized> RwLock<T> {
    /// Waits until no writer holds the lock, and none that came earlier waits for it.
    ///
    /// # Cancellation
    /// The lock is not taken.
    #[inline]
    pub async fn read(&self) -> RwLockReadGuard<'_, T> {
        RwLockReadGuard(self, self.permits.acquire(Share::READER).await)
    }

    /// Like [`read`](Self::read), for a guard that can move to a child.
    ///
    /// # Cancellation
    /// As for `read`.
    pub async fn read_owned(self: Arc<Self>) -> OwnedRwLockReadGuard<T> {
        let share = self.permits.acquire_owned(Share::READER).await;
        OwnedRwLockReadGuard(self, share)
    }

    /// Takes the lock for reading, if no writer holds it or waits for it.
    pub fn try_read(&self) -> Option<RwLockReadGuard<'_, T>> {
        self.permits.try_acquire(Share::READER).map(|share| RwLockReadGuard(self, share))
    }

    with_threads! {
        /// Like [`read`](Self::read), but blocks the thread. Call it from a plain thread or on `io`.
        pub fn read_blocking(&self) -> RwLockReadGuard<'_, T> {
            RwLockReadGuard(self, self.permits.acquire_blocking(Share::READER))
        }
    }

    /// Waits until nobody else holds the lock.
    ///
    /// # Cancellation
    /// The lock is not taken, and the readers that waited behind this writer go on.
    #[inline]
    pub async fn write(&self) -> RwLockWriteGuard<'_, T> {
        RwLockWriteGuard(self, self.permits.acquire(ALL).await)
    }

    /// Like [`write`](Self::write), for a guard that can move to a child.
    ///
    /// # Cancellation
    /// As for `write`.
    pub async fn write_owned(self: Arc<Self>) -> OwnedRwLockWriteGuard<T> {
        let share = self.permits.acquire_owned(ALL).await;
        OwnedRwLockWriteGuard(self, share)
    }

    /// Takes the lock for writing if it is free, which is never while somebody waits.
    pub fn try_write(&self) -> Option<RwLockWriteGuard<'_, T>> {
        self.permits.try_acquire(ALL).map(|share| RwLockWriteGuard(self, share))
    }

    with_threads! {
        /// Like [`write`](Self::write), but blocks the thread. Call it from a plain thread or on `io`.
        pub fn write_blocking(&self) -> RwLockWriteGuard<'_, T> {
            RwLockWriteGuard(self, self.permits.acquire_blocking(ALL))
        }
    }

    /// The value. No locking is needed, since the borrow is exclusive.
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }
}

impl<T: Default> Default for RwLock<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: ?Sized> fmt::Debug for RwLock<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let held = usize::MAX - self.permits.available();
        let (readers, has_writer) = if held == usize::MAX { (0, true) } else { (held, false) };
        let mut lock = f.debug_struct("RwLock");
        lock.field("readers", &readers).field("has_writer", &has_writer).finish_non_exhaustive()
    }
}

/// Shared access to an [`RwLock`]'s value, until it is dropped.
#[must_use = "the lock is released when this is dropped"]
pub struct RwLockReadGuard<'a, T: ?Sized>(&'a RwLock<T>, Share);

/// An [`RwLockReadGuard`] with no lifetime.
#[must_use = "the lock is released when this is dropped"]
pub struct OwnedRwLockReadGuard<T: ?Sized>(Arc<RwLock<T>>, Share);

/// Exclusive access to an [`RwLock`]'s value, until it is dropped.
#[must_use = "the lock is released when this is dropped"]
pub struct RwLockWriteGuard<'a, T: ?Sized>(&'a RwLock<T>, Share);

/// An [`RwLockWriteGuard`] with no lifetime.
#[must_use = "the lock is released when this is dropped"]
pub struct OwnedRwLockWriteGuard<T: ?Sized>(Arc<RwLock<T>>, Share);

macro_rules! guards {
    ($($guard:ty $(: $exclusive:ident)?),*) => {$(
        impl<T: ?Sized> Deref for $guard {
            type Target = T;

            #[inline]
            fn deref(&self) -> &T {
                // SAFETY: no other guard writes, and the result borrows this one.
                unsafe { &*self.0.value.get() }
            }
        }

        $(impl<T: ?Sized> $exclusive for $guard {
            #[inline]
            fn deref_mut(&mut self) -> &mut T {
                // SAFETY: this is the only guard, and the result borrows it.
                unsafe { &mut *self.0.value.get() }
            }
        })?

        impl<T: ?Sized> Drop for $guard {
            #[inline]
            fn drop(&mut self) {
                self.0.permits.release(self.1);
            }
        }

        impl<T: ?Sized + fmt::Debug> fmt::Debug for $guard {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&**self, f)
            }
        }
    )*};
}

guards!(RwLockReadGuard<'_, T>, OwnedRwLockReadGuard<T>);
guards!(RwLockWriteGuard<'_, T>: DerefMut, OwnedRwLockWriteGuard<T>: DerefMut);
