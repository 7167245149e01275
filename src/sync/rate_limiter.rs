//! The rate limiter: a bucket of tokens, and a line of which only the first has a timer.

use std::error::Error;
use std::fmt;
use std::future::poll_fn;
use std::pin::pin;
use std::time::Duration;

use super::permits::{Permits, Share};
use crate::frame::current;
use crate::inspect::LockKind;
use crate::job::budget;
use crate::sys::sync::Mutex;
use crate::sys::unwind::OnDrop;
use crate::sys::with_threads;
use crate::time::delay;
use crate::wait::block_on;

/// How much of a timer's lateness is made up for, in nanoseconds. More would be a burst after a stall.
const MOST_LATENESS: u64 = 5_000_000;

/// Limits how often something happens. Waiters are served first come, first served.
///
/// Tokens arrive evenly, and unused ones are saved up to the [burst](Self::with_burst). It starts full.
/// It follows the clock that [`delay`] does, and keeps its rate when that is finer than a timer's millisecond.
///
/// ```
/// use coscope::{sync::RateLimiter, test::current_time};
/// use std::time::Duration;
///
/// static API: RateLimiter = RateLimiter::new(10, Duration::from_secs(1)).with_burst(3);
///
/// # coscope::test::run_test(async {
/// let mut times = Vec::new();
/// for _call in 0..5 {
///     API.acquire().await;
///     times.push(current_time().as_millis());
/// }
/// assert_eq!(times, [0, 0, 0, 100, 200]);
/// assert_eq!(API.try_acquire().unwrap_err().retry_after(), Duration::from_millis(100));
/// # });
/// ```
#[doc(alias = "throttle", alias = "TokenBucket")]
pub struct RateLimiter {
    rate: Rate,
    bucket: Mutex<Bucket>,
    line: Permits,
}

/// Its times are in *ticks*, of which there are `tokens` in a nanosecond, so that nothing is rounded.
#[derive(Debug)]
struct Rate {
    tokens: u32,
    period: Duration,
    burst: u32,
}

impl Rate {
    #[inline]
    fn ticks(&self, nanos: u64) -> u128 {
        u128::from(nanos) * u128::from(self.tokens)
    }

    /// How long `tokens` take to arrive.
    #[inline]
    fn time_for(&self, tokens: u64) -> u128 {
        self.period.as_nanos().saturating_mul(tokens.into())
    }

    fn duration(&self, ticks: u128) -> Duration {
        let nanos = ticks.div_ceil(self.tokens.into());
        u64::try_from(nanos).map_or(Duration::MAX, Duration::from_nanos)
    }
}

struct Bucket {
    /// The tick at which it is full again.
    full_at: u128,
    /// How long after it was full the last waiter was served, in ticks. The tokens that did not fit
    /// meanwhile are still given out, until nobody asks for them.
    lateness: u128,
    /// What those in the line want.
    awaited: u64,
}

impl Bucket {
    /// Takes `tokens` if they are there, and otherwise gives the ticks until they are.
    #[inline]
    fn take(&mut self, rate: &Rate, tokens: u32, now: u128) -> Result<(), u128> {
        match self.shortfall(rate, tokens.into(), now) {
            0 => self.full_at += rate.time_for(tokens.into()),
            ticks => return Err(ticks),
        }
        Ok(())
    }

    /// The ticks until `tokens` have arrived.
    #[inline]
    fn shortfall(&mut self, rate: &Rate, tokens: u64, now: u128) -> u128 {
        if self.full_at + self.lateness < now {
            (self.full_at, self.lateness) = (now, 0);
        }
        let empty_now = now + rate.time_for(rate.burst.into());
        // It is later only if the last caller was on another clock, as a `static` in two tests is.
        self.full_at = self.full_at.min(empty_now);
        self.full_at.saturating_add(rate.time_for(tokens)).saturating_sub(empty_now)
    }
}

impl RateLimiter {
    const_unless_modelled! {
        /// Makes a limiter that gives `tokens` in each `period`, one at a time: its burst is one.
        ///
        /// # Panics
        /// If either is zero.
        #[track_caller]
        pub fn new(tokens: u32, period: Duration) -> Self {
            assert!(tokens > 0, "a rate limiter needs at least one token in each period");
            assert!(!period.is_zero(), "a rate limiter needs a period above zero");
            Self {
                rate: Rate { tokens, period, burst: 1 },
                bucket: Mutex::new(Bucket { full_at: 0, lateness: 0, awaited: 0 }),
                line: Permits::new(1, LockKind::RateLimiter),
            }
        }
    }

    /// Saves up to `burst` unused tokens, which can then be taken at once.
    ///
    /// # Panics
    /// If `burst` is zero.
    #[must_use]
    #[track_caller]
    pub const fn with_burst(mut self, burst: u32) -> Self {
        assert!(burst > 0, "a rate limiter needs a burst of at least one");
        self.rate.burst = burst;
        self
    }

    /// Waits for a token, and uses it up.
    ///
    /// # Cancellation
    /// No token is used, and those behind move up.
    #[inline]
    pub fn acquire(&self) -> impl Future<Output = ()> {
        self.acquire_many(1)
    }

    /// Like [`acquire`](Self::acquire), for several tokens at once, such as one for each byte.
    ///
    /// # Panics
    /// If `tokens` is more than the burst, so that they could never be there.
    ///
    /// # Cancellation
    /// As for `acquire`.
    #[track_caller]
    #[inline]
    pub fn acquire_many(&self, tokens: u32) -> impl Future<Output = ()> {
        self.check(tokens);
        async move {
            poll_fn(|cx| budget::spend(cx)).await;
            let is_taken = self.with_bucket(|bucket, now| {
                let is_next = bucket.awaited == 0 || tokens == 0;
                let is_taken = is_next && bucket.take(&self.rate, tokens, now).is_ok();
                bucket.awaited += if is_taken { 0 } else { u64::from(tokens) };
                is_taken
            });
            if !is_taken {
                self.wait_in_line(tokens).await;
            }
        }
    }

    /// For a caller whose tokens count as awaited.
    async fn wait_in_line(&self, tokens: u32) {
        let _in_line = OnDrop(|| self.bucket.lock().awaited -= u64::from(tokens));
        let share = self.line.acquire(Share::ONE).await;
        let _first = OnDrop(|| self.line.release(share));
        let take = |bucket: &mut Bucket, now: u128| {
            bucket.lateness =
                now.saturating_sub(bucket.full_at).min(self.rate.ticks(MOST_LATENESS));
            bucket.take(&self.rate, tokens, now)
        };
        while let Err(ticks) = self.with_bucket(take) {
            let (mut timer, wait) = (pin!(delay(self.rate.duration(ticks))), self.line.wait());
            poll_fn(|cx| {
                let polled = timer.as_mut().poll(cx);
                if polled.is_pending() {
                    current::note(wait);
                }
                polled
            })
            .await;
        }
    }

    /// Uses up a token if one is there, which is never while somebody waits.
    ///
    /// # Errors
    /// Tells when there will be one.
    #[inline]
    pub fn try_acquire(&self) -> Result<(), RateLimited> {
        self.try_acquire_many(1)
    }

    /// Like [`try_acquire`](Self::try_acquire), for all of `tokens` or none.
    ///
    /// # Errors
    /// As `try_acquire` does.
    ///
    /// # Panics
    /// If `tokens` is more than the burst.
    #[track_caller]
    #[inline]
    pub fn try_acquire_many(&self, tokens: u32) -> Result<(), RateLimited> {
        self.check(tokens);
        let taken = self.with_bucket(|bucket, now| match bucket.awaited {
            _ if tokens == 0 => Ok(()),
            0 => bucket.take(&self.rate, tokens, now),
            awaited => Err(bucket.shortfall(&self.rate, awaited + u64::from(tokens), now)),
        });
        taken.map_err(|ticks| RateLimited(self.rate.duration(ticks)))
    }

    with_threads! {
        /// Like [`acquire`](Self::acquire), but blocks the thread. Call it from a plain thread or on `io`.
        pub fn acquire_blocking(&self) {
            block_on(self.acquire());
        }
    }

    #[track_caller]
    #[inline]
    fn check(&self, tokens: u32) {
        let burst = self.rate.burst;
        assert!(
            tokens <= burst,
            "{tokens} tokens are more than the rate limiter's burst of {burst}"
        );
    }

    /// The clock is read under the lock, so that the bucket never sees it go back.
    #[inline]
    fn with_bucket<T>(&self, f: impl FnOnce(&mut Bucket, u128) -> T) -> T {
        let mut bucket = self.bucket.lock();
        f(&mut bucket, self.rate.ticks(current::now()))
    }
}

impl fmt::Debug for RateLimiter {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("RateLimiter").field(&self.rate).finish()
    }
}

/// The error of [`RateLimiter::try_acquire`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimited(Duration);

impl RateLimited {
    /// How long until the tokens are there, if those who wait are served first and nobody else comes.
    pub fn retry_after(&self) -> Duration {
        self.0
    }
}

impl fmt::Display for RateLimited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "the rate limit is reached; retry after {:?}", self.0)
    }
}

impl Error for RateLimited {}
