//! Clocks, deadlines and tickers.
//!
//! Time is real, except under [`run_test`](crate::test::run_test) and under a paused tokio clock.
//! Waits are whole milliseconds, rounded up, and one of 584 years or more never ends. Periods and instants are
//! not rounded, so they do not drift.

mod alarm;
mod delay;
mod limit;
mod ticker;

use std::time::Duration;

pub(crate) use self::alarm::Alarm;
pub use self::delay::{Delay, delay, delay_until};
pub use self::limit::TimeLimit;
pub use self::ticker::Ticker;
use crate::frame::current::{self, with_clock};
use crate::sys::Instant;
use crate::timer::to_nanos;

/// A wait in nanoseconds, rounded up to a whole millisecond.
#[inline]
pub(crate) fn wait_nanos(duration: Duration) -> u64 {
    to_nanos(duration).checked_next_multiple_of(1_000_000).unwrap_or(u64::MAX)
}

/// The time on the clock that [`delay`] follows here.
pub fn now() -> Instant {
    with_clock(|clock| clock.instant(clock.now()))
}

/// When the earliest [`with_timeout`](crate::with_timeout) around this code expires.
///
/// Children inherit it, so it can be passed on to a remote call. Cleanup and `non_cancellable` blocks start
/// with none, since no timeout outside them can stop them.
///
/// ```
/// use coscope::{scope, time, with_timeout};
/// use std::time::Duration;
///
/// # coscope::test::run_test(async {
/// let limit = Duration::from_secs(2);
/// let seen = with_timeout(limit, scope(async |s| s.spawn(async { time::deadline() }).await));
/// assert_eq!(seen.await, Ok(Some(time::now() + limit)));
/// # });
/// ```
pub fn deadline() -> Option<Instant> {
    let nanos = Some(current::deadline()).filter(|&at| at != u64::MAX)?;
    Some(with_clock(|clock| clock.instant(nanos)))
}
