//! The policy.

use std::fmt;
use std::panic::Location;
use std::time::Duration;

use super::rules::{OnRetry, RetryAfter, When};
use super::{Rules, Tries, hedge};
use crate::time::delay;

/// How often to try again, after which errors, and how long to wait first. A plain count converts into one
/// that does not wait. `R` stands for its closures, and it is `Copy` if they are.
///
/// ```
/// use coscope::retry::Backoff;
/// use std::time::Duration;
///
/// let ms = Duration::from_millis;
/// let backoff = Backoff::exponential(4, ms(100)).at_most(ms(500));
/// let waits = [0, 1, 2, 3, 4].map(|retries| backoff.wait(retries));
/// assert_eq!(waits, [Some(ms(100)), Some(ms(200)), Some(ms(400)), Some(ms(500)), None]);
/// ```
#[doc(alias = "RetryPolicy")]
#[derive(Clone, Copy, PartialEq, Eq)]
#[must_use]
pub struct Backoff<R = ()> {
    pub(super) limits: Limits,
    pub(super) rules: R,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Limits {
    pub(super) retries: u32,
    first: Duration,
    longest: Duration,
    jitters: bool,
    pub(super) reset_after: Option<Duration>,
    pub(super) within: Option<Duration>,
}

impl Limits {
    /// The wait after `retries` earlier ones, whether or not another is allowed.
    pub(super) fn wait(&self, retries: u32) -> Duration {
        let grows = |wait: &&Duration| !wait.is_zero() && **wait < self.longest;
        let double = |wait: &Duration| Some(wait).filter(grows).map(|wait| wait.saturating_mul(2));
        let waits = (0..=retries).zip(std::iter::successors(Some(self.first), double));
        let wait = waits.last().map_or(self.first, |(_, wait)| wait).min(self.longest);
        if self.jitters { wait - (wait / 2).mul_f64(fastrand::f64()) } else { wait }
    }
}

impl Backoff {
    /// Retries at most `retries` times, after `wait` each time.
    #[inline]
    pub fn fixed(retries: u32, wait: Duration) -> Self {
        Self::exponential(retries, wait).at_most(wait)
    }

    /// Retries at most `retries` times: after `first`, and then after twice as long each time.
    #[inline]
    pub fn exponential(retries: u32, first: Duration) -> Self {
        let (longest, reset_after, within) = (Duration::MAX, None, None);
        let limits = Limits { retries, first, longest, jitters: false, reset_after, within };
        Self { limits, rules: () }
    }
}

impl<R> Backoff<R> {
    /// Never waits for more than `longest`, unless an error [asks for it](Self::retry_after).
    pub fn at_most(mut self, longest: Duration) -> Self {
        self.limits.longest = longest.min(self.limits.longest);
        self
    }

    /// Shortens each wait at random, by up to half, so that clients do not all return together.
    pub fn with_jitter(mut self) -> Self {
        self.limits.jitters = true;
        self
    }

    /// Starts the count and the waits afresh when a try has lasted for `healthy` before it fails.
    /// `Duration::MAX` never does.
    ///
    /// | Work | By default |
    /// |---|---|
    /// | A call | Never, since a slow failure is no sign of health |
    /// | A flow | After a minute if it has emitted a value, and else after ten |
    /// | A [restarted](crate::children::restarting) child | After a minute |
    /// | Any, with [`within`](Self::within) | After that period |
    pub fn reset_after(mut self, healthy: Duration) -> Self {
        self.limits.reset_after = Some(healthy);
        self
    }

    /// Counts only the retries of the latest `period` towards the limit and the wait, so it gives up when they
    /// come too often, and not when there have been too many.
    #[doc(alias = "intensity")]
    pub fn within(mut self, period: Duration) -> Self {
        self.limits.within = Some(period);
        self
    }

    /// Retries only the errors that `is_transient` accepts.
    pub fn when<E, C: FnMut(&E) -> bool>(self, is_transient: C) -> Backoff<When<R, C>> {
        self.with_rules(|rules| When(rules, is_transient))
    }

    /// Lets an error name its own wait, as HTTP's `Retry-After` does. That takes the place of the policy's
    /// wait, and still counts as a retry.
    pub fn retry_after<E, C>(self, wait_of: C) -> Backoff<RetryAfter<R, C>>
    where
        C: FnMut(&E) -> Option<Duration>,
    {
        self.with_rules(|rules| RetryAfter(rules, wait_of))
    }

    /// Calls `hook` with each error that is retried, and the wait that is about to begin.
    #[doc(alias = "notify")]
    pub fn on_retry<E, C: FnMut(&E, Duration)>(self, hook: C) -> Backoff<OnRetry<R, C>> {
        self.with_rules(|rules| OnRetry(rules, hook))
    }

    pub(crate) fn with_rules<S>(self, add: impl FnOnce(R) -> S) -> Backoff<S> {
        Backoff { limits: self.limits, rules: add(self.rules) }
    }

    /// How long to wait after `retries` earlier retries, or `None` to give up. It is what the
    /// closure of [`Flow::retry_when`](crate::flow::Flow::retry_when) returns.
    pub fn wait(&self, retries: u32) -> Option<Duration> {
        (retries < self.limits.retries).then(|| self.limits.wait(retries))
    }

    /// Makes `call` until it succeeds, or this gives up with its last error. For a call that borrows
    /// mutably, use [`tries`](Self::tries).
    ///
    /// # Cancellation
    /// The call or the wait is cancelled, and there is no further try.
    pub async fn retry<T, E, Fut>(self, mut call: impl FnMut() -> Fut) -> Result<T, E>
    where
        Fut: Future<Output = Result<T, E>>,
        R: Rules<E>,
    {
        let mut tries = self.tries();
        loop {
            let wait = match call().await {
                Ok(value) => return Ok(value),
                Err(error) => tries.wait_after(&error).ok_or(error)?,
            };
            delay(wait).await;
            tries.begin();
        }
    }

    /// Begins a first try, for a loop of your own. The loop may borrow whatever it likes, which a closure in
    /// a task that must be `Send` cannot.
    ///
    /// ```
    /// use coscope::retry::Backoff;
    /// use std::{io, time::Duration};
    ///
    /// struct Client {
    ///     sent: u32,
    /// }
    ///
    /// impl Client {
    ///     async fn send(&mut self, line: &str) -> io::Result<usize> {
    ///         self.sent += 1;
    ///         if self.sent < 3 { Err(io::ErrorKind::BrokenPipe.into()) } else { Ok(line.len()) }
    ///     }
    ///
    ///     async fn send_patiently(&mut self, line: &str) -> io::Result<usize> {
    ///         let mut tries = Backoff::exponential(5, Duration::from_millis(1)).tries();
    ///         loop {
    ///             match self.send(line).await {
    ///                 Err(error) => tries.failed(error).await?,
    ///                 sent => return sent,
    ///             }
    ///         }
    ///     }
    /// }
    ///
    /// # #[tokio::main] async fn main() {
    /// let task = tokio::spawn(async { Client { sent: 0 }.send_patiently("PING").await });
    /// assert_eq!(task.await.unwrap().unwrap(), 4);
    /// # }
    /// ```
    pub fn tries(mut self) -> Tries<R> {
        let Limits { reset_after, within, .. } = &mut self.limits;
        reset_after.get_or_insert(within.unwrap_or(Duration::MAX));
        let mut tries = Tries::new(self);
        tries.begin();
        tries
    }

    /// Like [`retry`](Self::retry), but each wait is counted from the start of a call, and that call goes on
    /// when the next is made. The first `Ok` wins, once the other calls have been cancelled and have unwound.
    ///
    /// An error that is not [transient](Self::when) ends it in the same way. After any other, the next call
    /// comes no sooner than the error [asks](Self::retry_after), and if none is left the last error is
    /// returned. The calls run concurrently in the caller's task, and must be safe to repeat.
    ///
    /// ```
    /// use coscope::retry::Backoff;
    /// use std::time::Duration;
    ///
    /// async fn ask(replica: &str, millis: u64) -> Result<&str, String> {
    ///     coscope::delay(Duration::from_millis(millis)).await;
    ///     Ok(replica)
    /// }
    ///
    /// # coscope::test::run_test(async {
    /// let mut replicas = [("stuck", 9000), ("well", 20)].into_iter().cycle();
    /// let answer = Backoff::fixed(1, Duration::from_millis(50)).hedge(|| {
    ///     let (replica, millis) = replicas.next().unwrap();
    ///     ask(replica, millis)
    /// });
    /// assert_eq!(answer.await, Ok("well"));
    /// assert_eq!(coscope::test::current_time(), Duration::from_millis(70));
    /// # });
    /// ```
    ///
    /// # Cancellation
    /// The calls are cancelled, and the caller waits for them to unwind. If one had already won, its output
    /// is returned.
    #[track_caller]
    pub fn hedge<T, E, Fut>(self, call: impl FnMut() -> Fut) -> impl Future<Output = Result<T, E>>
    where
        Fut: Future<Output = Result<T, E>>,
        R: Rules<E>,
    {
        hedge::hedge(self, call, Location::caller())
    }
}

impl From<u32> for Backoff {
    fn from(retries: u32) -> Self {
        Self::fixed(retries, Duration::ZERO)
    }
}

impl<R> fmt::Debug for Backoff<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Backoff").field(&self.limits).finish()
    }
}
