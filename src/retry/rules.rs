//! The parts of a policy that look at the error. Each wraps those that were added before it.

use std::time::Duration;

/// The closures that have been added to a [`Backoff`](super::Backoff), which take errors of type `E`. It is for
/// signatures, as in `fn policy() -> Backoff<impl Rules<MyError> + Copy>`, and not for implementing.
#[diagnostic::on_unimplemented(
    message = "this `Backoff` has a closure that does not take `&{E}`",
    note = "the closures of `when`, `retry_after` and `on_retry` take the error of the work that is retried"
)]
pub trait Rules<E> {
    /// The wait in place of `planned`, or `None` to give up.
    #[doc(hidden)]
    fn revise(&mut self, error: &E, retries: u32, planned: Duration) -> Option<Duration>;

    #[doc(hidden)]
    fn announce(&mut self, error: &E, wait: Duration);
}

impl<E> Rules<E> for () {
    #[inline]
    fn revise(&mut self, _: &E, _: u32, planned: Duration) -> Option<Duration> {
        Some(planned)
    }

    #[inline]
    fn announce(&mut self, _: &E, _: Duration) {}
}

#[derive(Clone, Copy)]
pub struct When<R, C>(pub(super) R, pub(super) C);

impl<E, R: Rules<E>, C: FnMut(&E) -> bool> Rules<E> for When<R, C> {
    fn revise(&mut self, error: &E, retries: u32, planned: Duration) -> Option<Duration> {
        self.0.revise(error, retries, planned).filter(|_| self.1(error))
    }

    fn announce(&mut self, error: &E, wait: Duration) {
        self.0.announce(error, wait);
    }
}

#[derive(Clone, Copy)]
pub struct RetryAfter<R, C>(pub(super) R, pub(super) C);

impl<E, R: Rules<E>, C: FnMut(&E) -> Option<Duration>> Rules<E> for RetryAfter<R, C> {
    fn revise(&mut self, error: &E, retries: u32, planned: Duration) -> Option<Duration> {
        self.0.revise(error, retries, planned).map(|wait| self.1(error).unwrap_or(wait))
    }

    fn announce(&mut self, error: &E, wait: Duration) {
        self.0.announce(error, wait);
    }
}

#[derive(Clone, Copy)]
pub struct OnRetry<R, C>(pub(super) R, pub(super) C);

impl<E, R: Rules<E>, C: FnMut(&E, Duration)> Rules<E> for OnRetry<R, C> {
    fn revise(&mut self, error: &E, retries: u32, planned: Duration) -> Option<Duration> {
        self.0.revise(error, retries, planned)
    }

    fn announce(&mut self, error: &E, wait: Duration) {
        self.0.announce(error, wait);
        self.1(error, wait);
    }
}

/// Leaves the whole decision to a closure.
#[derive(Clone, Copy)]
pub struct Decides<C>(pub(crate) C);

impl<E, C: FnMut(&E, u32) -> Option<Duration>> Rules<E> for Decides<C> {
    fn revise(&mut self, error: &E, retries: u32, _: Duration) -> Option<Duration> {
        self.0(error, retries)
    }

    fn announce(&mut self, _: &E, _: Duration) {}
}
