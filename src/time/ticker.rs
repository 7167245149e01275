//! Doing something at intervals.

use std::time::Duration;

use super::Delay;
use crate::frame::current::now;
use crate::timer::to_nanos;

/// How late a timer may be without a stall. Tokio's, which are the coarsest, round up to a millisecond twice.
const TIMER_SLACK: u64 = 2_000_000;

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
    /// In nanoseconds, as times are.
    period: u64,
    keeps_rate: bool,
    /// When the present interval began. `None` begins one at the next call of `tick`.
    since: Option<u64>,
}

impl Ticker {
    /// Ticks at whole multiples of `period`. After a stall it ticks once at once, and then returns
    /// to its beat: missed ticks never come in a burst.
    ///
    /// Timers are coarser than a very short period, so a tick that is less than 2 ms late has not been
    /// missed. Such ticks come in small groups, and the rate is kept.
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
        Self { period: to_nanos(period), keeps_rate, since: Some(now()) }
    }

    /// Waits for the next tick.
    ///
    /// # Cancellation
    /// No tick is lost: the next call waits for the same one.
    pub async fn tick(&mut self) {
        let since = *self.since.get_or_insert_with(now);
        let due = since.saturating_add(self.period);
        Delay::until_nanos(due).await;
        self.since = self.keeps_rate.then(|| match now().saturating_sub(due) {
            late if late < TIMER_SLACK => due,
            late => due + (late - late % self.period),
        });
    }

    /// Makes the next tick come one period from now, and the beat go on from there.
    pub fn reset(&mut self) {
        self.since = Some(now());
    }
}
