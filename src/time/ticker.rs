//! Doing something at intervals.

use std::time::{Duration, Instant};

use super::{Delay, now, wait_nanos};
use crate::timer::to_nanos;

/// Ticks at intervals. The first tick is one period after the ticker is made.
///
/// ```
/// use coscope::time::{self, Ticker};
/// use std::time::Duration;
///
/// # coscope::test::run_test(async {
/// let start = time::now();
/// let mut ticker = Ticker::fixed_rate(Duration::from_millis(500));
/// for beat in 1..=3 {
///     ticker.tick().await;
///     assert_eq!(time::now() - start, Duration::from_millis(500) * beat);
///     coscope::delay(Duration::from_millis(100)).await;
/// }
/// # });
/// ```
#[doc(alias = "interval")]
#[derive(Debug)]
pub struct Ticker {
    period: Duration,
    keeps_rate: bool,
    /// When the present interval began. `None` begins one at the next call of `tick`.
    since: Option<Instant>,
}

impl Ticker {
    /// Ticks at whole multiples of `period`. After a stall it ticks once at once, and then returns
    /// to its beat: missed ticks never come in a burst.
    ///
    /// # Panics
    /// If `period` is zero.
    #[track_caller]
    pub fn fixed_rate(period: Duration) -> Self {
        Self::new(period, true)
    }

    /// Waits `period` between the end of one round of work and the next tick.
    ///
    /// # Panics
    /// If `period` is zero.
    #[track_caller]
    pub fn fixed_delay(period: Duration) -> Self {
        Self::new(period, false)
    }

    #[track_caller]
    fn new(period: Duration, keeps_rate: bool) -> Self {
        assert!(!period.is_zero(), "a ticker's period must not be zero");
        Self { period: Duration::from_nanos(wait_nanos(period)), keeps_rate, since: Some(now()) }
    }

    /// Waits for the next tick.
    ///
    /// # Cancellation
    /// No tick is lost: the next call waits for the same one.
    pub async fn tick(&mut self) {
        let since = *self.since.get_or_insert_with(now);
        let never = to_nanos(self.period) == u64::MAX;
        let left = if never { self.period } else { self.period.saturating_sub(now() - since) };
        Delay::from_nanos(to_nanos(left)).await;
        self.since = self.keeps_rate.then(|| {
            let now = now();
            now - Duration::from_nanos(to_nanos(now - since) % to_nanos(self.period))
        });
    }
}
