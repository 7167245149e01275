//! Collecting a flow again after it has failed.

use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;

use crate::flow::Flow;
use crate::flow::engine::{Flowed, Fresh, Halt, Sink, checkpoint, sealed::Sealed};
use crate::frame::current;
use crate::time::{Delay, delay};

/// How often [`Flow::retry`] tries again, and how long it waits first. A plain count converts into
/// one that does not wait.
///
/// ```
/// use coscope::flow::Backoff;
/// use std::time::Duration;
///
/// let ms = Duration::from_millis;
/// let backoff = Backoff::exponential(4, ms(100)).at_most(ms(500));
/// let waits = [0, 1, 2, 3, 4].map(|retries| backoff.wait(retries));
/// assert_eq!(waits, [Some(ms(100)), Some(ms(200)), Some(ms(400)), Some(ms(500)), None]);
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Backoff {
    retries: u32,
    first: Duration,
    longest: Duration,
    jitters: bool,
}

impl Backoff {
    /// Retries at most `retries` times, after `wait` each time.
    pub fn fixed(retries: u32, wait: Duration) -> Self {
        Self::exponential(retries, wait).at_most(wait)
    }

    /// Retries at most `retries` times: after `first`, and then after twice as long each time.
    pub fn exponential(retries: u32, first: Duration) -> Self {
        Self { retries, first, longest: Duration::MAX, jitters: false }
    }

    /// Never waits for more than `longest`.
    pub fn at_most(self, longest: Duration) -> Self {
        Self { longest: longest.min(self.longest), ..self }
    }

    /// Shortens each wait at random, by up to half, so that clients do not all return together.
    pub fn with_jitter(self) -> Self {
        Self { jitters: true, ..self }
    }

    /// Makes `call` until it succeeds, or this gives up with its last error. It is [`Flow::retry`] for
    /// a single call.
    ///
    /// # Cancellation
    /// The call or the wait is cancelled, and there is no further try.
    pub async fn retry<T, E, Fut>(self, mut call: impl FnMut() -> Fut) -> Result<T, E>
    where
        Fut: Future<Output = Result<T, E>>,
    {
        let mut retries = 0;
        loop {
            let wait = match (call().await, self.wait(retries)) {
                (Err(_), Some(wait)) if !current::is_cancelled() => wait,
                (last, _) => return last,
            };
            delay(wait).await;
            retries += 1;
        }
    }

    /// How long to wait after `retries` earlier retries, or `None` to give up. It is what the
    /// closure of [`Flow::retry_when`] returns.
    pub fn wait(&self, retries: u32) -> Option<Duration> {
        let doublings = 0..retries.min(u128::BITS);
        let wait = doublings.fold(self.first, |wait, _| wait.saturating_mul(2)).min(self.longest);
        let cut = if self.jitters { (wait / 2).mul_f64(fastrand::f64()) } else { Duration::ZERO };
        (retries < self.retries).then(|| wait - cut)
    }
}

impl From<u32> for Backoff {
    fn from(retries: u32) -> Self {
        Self::fixed(retries, Duration::ZERO)
    }
}

pub trait RetryPolicy<E> {
    fn decide(&mut self, error: &E, retries: u32) -> Option<Duration>;
}

impl<E> RetryPolicy<E> for Backoff {
    fn decide(&mut self, _: &E, retries: u32) -> Option<Duration> {
        self.wait(retries)
    }
}

impl<E, C: FnMut(&E, u32) -> Option<Duration>> RetryPolicy<E> for C {
    fn decide(&mut self, error: &E, retries: u32) -> Option<Duration> {
        self(error, retries)
    }
}

pin_project! {
    #[derive(Clone)]
    #[must_use = "a flow does nothing until it is collected"]
    pub struct Retry<F, P> {
        // First, so that proving a long chain `Send` stays within the compiler's recursion limit.
        upstream: F,
        // Boxed, or each retry in a chain would double its size.
        attempt: Fresh<Option<Pin<Box<F>>>>,
        #[pin]
        pause: Fresh<Option<Delay>>,
        policy: P,
        retries: u32,
    }
}

impl<F, P> Retry<F, P> {
    pub(in crate::flow) fn new(upstream: F, policy: P) -> Self {
        Self { attempt: Fresh::default(), pause: Fresh::default(), upstream, policy, retries: 0 }
    }
}

impl<F: Flow + Clone, P: RetryPolicy<F::Error>> Flow for Retry<F, P> {
    type Item = F::Item;
    type Error = F::Error;

    #[inline]
    fn poll_flow(
        self: Pin<&mut Self>,
        sink: &mut impl Sink<F::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let this = self.project();
        let (attempt, mut pause) = (this.attempt.get(), this.pause.pinned());
        loop {
            if let Some(waiting) = pause.as_mut().as_pin_mut() {
                ready!(waiting.poll(cx));
                ready!(checkpoint(cx));
                pause.set(None);
            }
            let running = attempt.get_or_insert_with(|| Box::pin(this.upstream.clone()));
            let flowed = ready!(running.as_mut().poll_flow(sink, cx));
            *attempt = None;
            let error: F::Error = match flowed {
                Err(Halt { stop: None, failure: Some(failure) }) if !current::must_stop(cx) => {
                    failure.raise()
                }
                flowed => return Poll::Ready(flowed),
            };
            let Some(wait) = this.policy.decide(&error, *this.retries) else {
                return Poll::Ready(Err(error.hold().into()));
            };
            *this.retries = this.retries.saturating_add(1);
            pause.set(Some(delay(wait)));
        }
    }
}
