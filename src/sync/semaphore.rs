//! The semaphore.

use std::fmt;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::permits::{Acquire, Permits};
use crate::job::Body;
use crate::wait::block_on;

/// Limits how many coroutines are inside a section at once, whether running or suspended. Waiters
/// get in first come, first served. A permit is returned by dropping it.
///
/// To work through a list a few items at a time, prefer [`fan_out`](crate::fan_out).
pub struct Semaphore(Permits);

impl Semaphore {
    /// Makes a semaphore with `permits` free.
    ///
    /// # Panics
    /// If `permits` is zero.
    #[track_caller]
    pub fn new(permits: usize) -> Self {
        assert!(permits > 0, "a semaphore needs at least one permit");
        Self(Permits::of_semaphore(permits))
    }

    /// Waits for a permit.
    ///
    /// # Cancellation
    /// No permit is taken: one that was on its way goes to the next waiter.
    #[inline]
    pub async fn acquire(&self) -> Permit<'_> {
        self.0.acquire().await;
        Permit(self)
    }

    /// Like [`acquire`](Self::acquire), for a permit that can move to a child.
    ///
    /// # Cancellation
    /// As for `acquire`.
    pub async fn acquire_owned(self: Arc<Self>) -> OwnedPermit {
        self.0.acquire().await;
        OwnedPermit(self)
    }

    /// Takes a permit if one is free, which is never while somebody waits.
    pub fn try_acquire(&self) -> Option<Permit<'_>> {
        self.0.try_acquire().then(|| Permit(self))
    }

    /// Like [`acquire`](Self::acquire), but blocks the thread. Call it from a plain thread or on `io`.
    pub fn acquire_blocking(&self) -> Permit<'_> {
        block_on(self.acquire())
    }

    /// Runs `body` with a permit, which is returned however the body ends.
    ///
    /// # Cancellation
    /// The permit is returned once the body has unwound.
    #[doc(alias = "withPermit")]
    pub fn with_permit<T>(&self, body: impl Future<Output = T>) -> impl Future<Output = T> {
        WithPermit { body: Some(body), permit: None, acquire: self.0.acquire(), semaphore: self }
    }

    /// How many permits are free at this moment.
    pub fn available_permits(&self) -> usize {
        self.0.available()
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
            ready!(Pin::new(this.acquire).poll(cx));
            *this.permit = Some(Permit(this.semaphore));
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

/// One of a [`Semaphore`]'s permits.
#[derive(Debug)]
#[must_use = "the permit is returned when this is dropped"]
pub struct Permit<'a>(&'a Semaphore);

impl Drop for Permit<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.0.release();
    }
}

/// A [`Permit`] with no lifetime.
#[derive(Debug)]
#[must_use = "the permit is returned when this is dropped"]
pub struct OwnedPermit(Arc<Semaphore>);

impl Drop for OwnedPermit {
    fn drop(&mut self) {
        self.0.0.release();
    }
}
