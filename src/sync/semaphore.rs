//! The semaphore.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::{Context, Poll, ready};

use futures_util::FutureExt;
use pin_project_lite::pin_project;

use super::permits::{Acquire, Permits, Share};
use crate::inspect::LockKind;
use crate::job::Body;
use crate::sys::with_threads;

/// Limits how many coroutines are inside a section at once, whether running or suspended. Waiters
/// get in first come, first served. A permit is returned by dropping it.
///
/// To work through a list a few items at a time, prefer [`fan_out`](crate::fan_out).
///
/// ```
/// use coscope::sync::Semaphore;
///
/// static MEGABYTES: Semaphore = Semaphore::new(100);
///
/// # coscope::test::run_test(async {
/// let upload = MEGABYTES.acquire_many(80).await;
/// assert!(MEGABYTES.try_acquire_many(30).is_none());
/// MEGABYTES.add_permits(10);
/// assert!(MEGABYTES.try_acquire_many(30).is_some());
/// # });
/// ```
pub struct Semaphore {
    permits: Permits,
    /// It only grows, and before the permits are there.
    total: AtomicUsize,
}

impl Semaphore {
    const_unless_modelled! {
        /// Makes a semaphore with `permits` free.
        ///
        /// # Panics
        /// If `permits` is zero.
        #[track_caller]
        pub fn new(permits: usize) -> Self {
            assert!(permits > 0, "a semaphore needs at least one permit");
            let total = AtomicUsize::new(permits);
            Self { permits: Permits::new(permits, LockKind::Semaphore), total }
        }
    }

    /// Waits for a permit.
    ///
    /// # Cancellation
    /// No permit is taken: one that was on its way goes to the next waiter.
    #[inline]
    pub async fn acquire(&self) -> Permit<'_> {
        Permit { semaphore: self, share: self.permits.acquire(Share::seated(1)).await }
    }

    /// Waits until `count` permits are free, and takes them together. Later callers wait behind it,
    /// however few they want.
    ///
    /// # Panics
    /// If that is more than [`total_permits`](Self::total_permits): it would stop the line for good.
    ///
    /// # Cancellation
    /// No permit is taken, and those behind it go on if there are enough for them.
    #[track_caller]
    pub fn acquire_many(&self, count: usize) -> impl Future<Output = Permit<'_>> {
        let acquire = self.permits.acquire(self.share(count));
        acquire.map(|share| Permit { semaphore: self, share })
    }

    /// Like [`acquire`](Self::acquire), for a permit that can move to a child.
    ///
    /// # Cancellation
    /// As for `acquire`.
    pub fn acquire_owned(self: Arc<Self>) -> impl Future<Output = OwnedPermit> {
        self.acquire_many_owned(1)
    }

    /// Like [`acquire_many`](Self::acquire_many), for permits that can move to a child.
    ///
    /// # Panics
    /// As `acquire_many` does.
    ///
    /// # Cancellation
    /// As for `acquire_many`.
    #[track_caller]
    pub fn acquire_many_owned(self: Arc<Self>, count: usize) -> impl Future<Output = OwnedPermit> {
        let share = self.share(count);
        async move {
            let share = self.permits.acquire_owned(share).await;
            OwnedPermit { semaphore: self, share }
        }
    }

    #[track_caller]
    fn share(&self, count: usize) -> Share {
        let total = self.total_permits();
        assert!(count <= total, "{count} permits are more than the semaphore's total of {total}");
        Share::seated(count)
    }

    /// Takes a permit if one is free and nobody waits.
    pub fn try_acquire(&self) -> Option<Permit<'_>> {
        self.try_acquire_many(1)
    }

    /// Takes `count` permits if they are all free and nobody waits.
    pub fn try_acquire_many(&self, count: usize) -> Option<Permit<'_>> {
        self.permits
            .try_acquire(Share::seated(count))
            .map(|share| Permit { semaphore: self, share })
    }

    with_threads! {
        /// Like [`acquire`](Self::acquire), but blocks the thread. Call it from a plain thread or on `io`.
        pub fn acquire_blocking(&self) -> Permit<'_> {
            Permit { semaphore: self, share: self.permits.acquire_blocking(Share::seated(1)) }
        }
    }

    /// Runs `body` with a permit, which is returned however the body ends.
    ///
    /// # Cancellation
    /// The permit is returned once the body has unwound.
    #[doc(alias = "withPermit")]
    pub fn with_permit<T>(&self, body: impl Future<Output = T>) -> impl Future<Output = T> {
        let acquire = self.permits.acquire(Share::seated(1));
        WithPermit { body: Some(body), permit: None, acquire, semaphore: self }
    }

    /// Makes the semaphore larger by `count` permits, which go to the waiters first.
    ///
    /// # Panics
    /// If the total would be more than `usize::MAX`.
    #[track_caller]
    pub fn add_permits(&self, count: usize) {
        let grow = |total: usize| total.checked_add(count);
        let grown = self.total.fetch_update(Ordering::Relaxed, Ordering::Relaxed, grow);
        assert!(grown.is_ok(), "a semaphore has at most `usize::MAX` permits");
        self.permits.add(count);
    }

    /// How many permits it has, free or held.
    pub fn total_permits(&self) -> usize {
        self.total.load(Ordering::Relaxed)
    }

    /// How many permits are free at this moment.
    pub fn available_permits(&self) -> usize {
        self.permits.available()
    }
}

pin_project! {
    /// An `async fn` would keep room for the body twice.
    struct WithPermit<'a, F> {
        // Dropped before the permit.
        #[pin]
        body: Option<F>,
        permit: Option<Permit<'a>>,
        acquire: Acquire<'a>,
        semaphore: &'a Semaphore,
    }
}

impl<F: Future> Future for WithPermit<'_, F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        let mut this = self.project();
        if this.permit.is_none() {
            let share = ready!(Pin::new(this.acquire).poll(cx));
            *this.permit = Some(Permit { semaphore: this.semaphore, share });
        }
        let output = ready!(Body::poll(&mut this.body, cx));
        this.body.set(None);
        *this.permit = None;
        Poll::Ready(output)
    }
}

impl fmt::Debug for Semaphore {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Semaphore").field("available", &self.available_permits()).finish()
    }
}

/// One of a [`Semaphore`]'s permits, or several that were taken together.
#[derive(Debug)]
#[must_use = "the permit is returned when this is dropped"]
pub struct Permit<'a> {
    semaphore: &'a Semaphore,
    share: Share,
}

impl Drop for Permit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.semaphore.permits.release(self.share);
    }
}

/// A [`Permit`] with no lifetime.
#[derive(Debug)]
#[must_use = "the permit is returned when this is dropped"]
pub struct OwnedPermit {
    semaphore: Arc<Semaphore>,
    share: Share,
}

impl Drop for OwnedPermit {
    fn drop(&mut self) {
        self.semaphore.permits.release(self.share);
    }
}
