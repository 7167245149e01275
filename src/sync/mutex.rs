//! The mutex.
//!
//! - *One guard*: a guard is made only by whoever has just acquired the mutex's one permit, and releases it
//!   when it is dropped. So at most one guard reaches the value. `with_lock` doubles the permit for a
//!   spare guard, which it never reads through.
#![allow(unsafe_code)]

use std::cell::UnsafeCell;
use std::fmt;
use std::marker::PhantomData;
use std::ops::{Deref, DerefMut};
use std::sync::Arc;

use super::permits::{Permits, Share};
use crate::inspect::LockKind;
use crate::sys::with_threads;

/// A lock that can be held across suspensions. Waiters get it first come, first served.
///
/// It is not reentrant, and has no poisoning. A holder that is cancelled unlocks with its update
/// half done, so put an update that suspends inside
/// [`defer_cancellation`](crate::defer_cancellation). If a holder fails, the siblings that wait for the lock
/// are cancelled before they get it.
///
/// ```
/// use coscope::{sync::Mutex, yield_now};
///
/// # coscope::test::run_test(async {
/// let balance = Mutex::new(10);
/// let deposit = || {
///     balance.with_lock(async |mut balance| {
///         let before = *balance;
///         yield_now().await;
///         *balance = before + 1;
///     })
/// };
/// coscope::join((deposit(), deposit())).await;
/// assert_eq!(balance.into_inner(), 12);
/// # });
/// ```
pub struct Mutex<T: ?Sized> {
    permit: Permits,
    value: UnsafeCell<T>,
}

// SAFETY: there is one guard, so one thread at a time reaches the value.
unsafe impl<T: ?Sized + Send> Sync for Mutex<T> {}

impl<T> Mutex<T> {
    const_unless_modelled! {
        /// Makes an unlocked mutex.
        pub fn new(value: T) -> Self {
            Self { permit: Permits::new(1, LockKind::Lock), value: UnsafeCell::new(value) }
        }
    }

    /// Takes the value out.
    pub fn into_inner(self) -> T {
        self.value.into_inner()
    }
}

impl<T: ?Sized> Mutex<T> {
    /// Waits for the lock.
    ///
    /// # Cancellation
    /// The lock is not taken: if it was on its way, it goes to the next waiter.
    #[inline]
    pub async fn lock(&self) -> MutexGuard<'_, T> {
        MutexGuard(self, self.permit.acquire(Share::ONE).await, PhantomData)
    }

    /// Like [`lock`](Self::lock), for a guard that can move to a child.
    ///
    /// # Cancellation
    /// As for `lock`.
    pub async fn lock_owned(self: Arc<Self>) -> OwnedMutexGuard<T> {
        let share = self.permit.acquire_owned(Share::ONE).await;
        OwnedMutexGuard(self, share, PhantomData)
    }

    /// Takes the lock if it is free, which is never while somebody waits.
    pub fn try_lock(&self) -> Option<MutexGuard<'_, T>> {
        self.permit.try_acquire(Share::ONE).map(|share| MutexGuard(self, share, PhantomData))
    }

    with_threads! {
        /// Like [`lock`](Self::lock), but blocks the thread. Call it from a plain thread or on `io`.
        pub fn lock_blocking(&self) -> MutexGuard<'_, T> {
            MutexGuard(self, self.permit.acquire_blocking(Share::ONE), PhantomData)
        }
    }

    /// Locks, and gives `body` the guard. It is unlocked when the body drops that: at the latest,
    /// when the body ends in any way. If the closure has dropped it before its future starts, as
    /// `|_| update()` does, the mutex stays locked until that future ends.
    ///
    /// # Cancellation
    /// As for [`lock`](Self::lock) while it waits, and then the body is cancelled.
    #[doc(alias = "withLock")]
    pub async fn with_lock<'a, R, Fut: Future<Output = R>>(
        &'a self,
        body: impl FnOnce(MutexGuard<'a, T>) -> Fut,
    ) -> R {
        let guard = self.lock().await;
        self.permit.double();
        let spare = MutexGuard(self, Share::ONE, PhantomData);
        let section = body(guard);
        let _for_a_closure_that_ignored_its_guard = (!self.permit.is_doubled()).then_some(spare);
        section.await
    }

    /// Whether it is held, or on its way to a waiter, at this moment.
    pub fn is_locked(&self) -> bool {
        self.permit.available() == 0
    }

    /// The value. No locking is needed, since the borrow is exclusive.
    pub fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }
}

impl<T: Default> Default for Mutex<T> {
    fn default() -> Self {
        Self::new(T::default())
    }
}

impl<T: ?Sized> fmt::Debug for Mutex<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Mutex").field("is_locked", &self.is_locked()).finish_non_exhaustive()
    }
}

/// Access to a locked [`Mutex`]'s value. Dropping it unlocks.
#[must_use = "the mutex is unlocked when this is dropped"]
// The marker makes a guard `Sync` only if the value is.
pub struct MutexGuard<'a, T: ?Sized>(&'a Mutex<T>, Share, PhantomData<&'a mut T>);

/// A [`MutexGuard`] with no lifetime.
#[must_use = "the mutex is unlocked when this is dropped"]
pub struct OwnedMutexGuard<T: ?Sized>(Arc<Mutex<T>>, Share, PhantomData<Box<T>>);

macro_rules! guards {
    ($($guard:ty),*) => {$(
        impl<T: ?Sized> Deref for $guard {
            type Target = T;

            #[inline]
            fn deref(&self) -> &T {
                // SAFETY: this is the one guard, and the result borrows it.
                unsafe { &*self.0.value.get() }
            }
        }

        impl<T: ?Sized> DerefMut for $guard {
            #[inline]
            fn deref_mut(&mut self) -> &mut T {
                // SAFETY: this is the one guard, and the result borrows it.
                unsafe { &mut *self.0.value.get() }
            }
        }

        impl<T: ?Sized> Drop for $guard {
            #[inline]
            fn drop(&mut self) {
                self.0.permit.release(self.1);
            }
        }

        impl<T: ?Sized + fmt::Debug> fmt::Debug for $guard {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(&**self, f)
            }
        }
    )*};
}

guards!(MutexGuard<'_, T>, OwnedMutexGuard<T>);
