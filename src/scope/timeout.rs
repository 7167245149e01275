//! Cancelling a block when its time is up.

use std::error::Error;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io};

use pin_project_lite::pin_project;

use super::block::{Block, deliver};
use crate::job::{Birth, CancelCause, Flags, Site, budget};
use crate::time::{wait_nanos, with_clock};
use crate::timer::{Action, Timer};

/// Runs `body`, and cancels it if it lasts for `limit`, counted from the first poll.
///
/// [`TimedOut`] comes once the body's children and cleanup have ended, so it can be later than the
/// limit. A body that returns before it next suspends keeps its value, however late it is. A zero
/// limit times out without running the body, and `Duration::MAX` never expires. Code inside reads
/// the limit with [`time::deadline`](crate::time::deadline).
///
/// The body's scopes and cleanup blocks are cancelled even if it is only `&mut future`, and cannot
/// be resumed. To give up waiting and let the work go on, spawn it and limit the wait for its handle.
///
/// ```
/// use coscope::{delay, with_timeout};
/// use std::time::Duration;
///
/// # coscope::test::run_test(async {
/// let slow = async {
///     delay(Duration::from_secs(5)).await;
///     "fresh"
/// };
/// let page = with_timeout(Duration::from_secs(1), slow).await.unwrap_or("cached");
/// assert_eq!(page, "cached");
/// # });
/// ```
///
/// # Cancellation
/// The body is cancelled, and the caller waits for it to unwind. An outer timeout is never reported
/// as this one.
#[doc(alias = "withTimeout", alias = "withTimeoutOrNull", alias = "timeout")]
#[track_caller]
#[inline]
pub fn with_timeout<T>(
    limit: Duration,
    body: impl Future<Output = T>,
) -> impl Future<Output = Result<T, TimedOut>> {
    let expiry = TimedOut::new(limit);
    Timeout { timer: Timer::new(0), block: Block::new(body), expiry }
}

pin_project! {
    struct Timeout<F, T> {
        #[pin]
        timer: Timer,
        #[pin]
        block: Block<F, T>,
        expiry: TimedOut,
    }
}

impl<F: Future<Output = T>, T> Future for Timeout<F, T> {
    type Output = Result<T, TimedOut>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        if this.block.node().is_none() {
            let wait = wait_nanos(this.expiry.limit);
            if wait == 0 {
                ready!(budget::spend(cx));
            }
            ready!(with_clock(|clock| {
                let now = clock.now();
                let birth = || Birth {
                    deadline: now.saturating_add(wait),
                    ..Birth::new(Flags::empty(), this.expiry.site)
                };
                this.block.as_mut().poll_enter(cx, birth).map(|()| match this.block.node() {
                    Some(node) if wait == 0 => node.cancel(CancelCause::Timeout),
                    Some(node) => clock.arm(this.timer.as_mut(), now, wait, Action::Cancel(node)),
                    None => {}
                })
            }));
        }
        let (ended, flags) = ready!(this.block.poll_with(cx, Ok, |_, _| {}));
        this.timer.disarm();
        match ended {
            None if flags.contains(Flags::ORIGIN) => Poll::Ready(Err(*this.expiry)),
            ended => deliver(cx, ended).map(Ok),
        }
    }
}

/// The error of [`with_timeout`]. Its limit and its place in the source tell nested ones apart.
#[doc(alias = "TimeoutCancellationException", alias = "Elapsed")]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct TimedOut {
    limit: Duration,
    site: Site,
}

impl TimedOut {
    #[track_caller]
    #[inline]
    pub(crate) fn new(limit: Duration) -> Self {
        Self { limit, site: Location::caller() }
    }

    /// The limit that was given.
    pub fn limit(&self) -> Duration {
        self.limit
    }

    /// Where `with_timeout` was called.
    pub fn site(&self) -> &'static Location<'static> {
        self.site
    }
}

impl fmt::Display for TimedOut {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "timed out after {:?}", self.limit)
    }
}

impl Error for TimedOut {}

impl From<TimedOut> for io::Error {
    fn from(timed_out: TimedOut) -> Self {
        Self::new(io::ErrorKind::TimedOut, timed_out)
    }
}
