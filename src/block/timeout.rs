//! Cancelling a block when its time is up.

use std::error::Error;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;
use std::{fmt, io};

use pin_project_lite::pin_project;

use super::{only_borrows, resume};
use crate::frame::{Frame, Role, current};
use crate::job::{Body, CancelCause, Site, Waiting, budget};
use crate::sys::shallow_send::shallow_send;
use crate::time::{Alarm, TimeLimit, wait_nanos};
use crate::timer::NEVER;

/// Runs `body`, and cancels it at `limit`: a [`Duration`], counted from the first poll, or an
/// [`Instant`](std::time::Instant).
///
/// [`TimedOut`] comes once the body's children and cleanup have ended, so it can be later than the
/// limit. A body that returns before it next suspends keeps its value, however late it is. One that
/// suspended before the limit is polled once more if the timeout is polled after it, as in tokio. A limit
/// that is zero or past times out without running the body, and `Duration::MAX` never expires. Code inside reads
/// the limit with [`time::deadline`](crate::time::deadline).
///
/// A body that is only borrowed, such as `&mut future` or `stream.next()`, is not cancelled: it is just no
/// longer polled, and can be resumed. For one that an `async` block borrows, see
/// [`resumable`](crate::resumable).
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
#[doc(alias = "withTimeout", alias = "withTimeoutOrNull", alias = "timeout", alias = "timeout_at")]
#[track_caller]
#[inline]
pub fn with_timeout<T>(
    limit: impl TimeLimit,
    body: impl Future<Output = T>,
) -> impl Future<Output = Result<T, TimedOut>> {
    let (mut frame, alarm) = (Frame::new(Role::Cancellable, Location::caller()), Alarm::default());
    let (limit, deadline) = limit.resolve();
    *frame.deadline() = deadline.unwrap_or(wait_nanos(limit));
    let start = if deadline.is_some() { Start::WithDeadline } else { Start::AtFirstPoll };
    Timeout { body: Some(body), alarm, frame, value: None, limit, start }
}

#[derive(Clone, Copy, PartialEq)]
enum Start {
    /// Until then, the frame's deadline counts from zero.
    AtFirstPoll,
    WithDeadline,
    Done,
}

pin_project! {
    // It is flat, because each level of fields counts against the compiler's recursion limit.
    struct Timeout<F, T> {
        #[pin]
        body: Option<F>,
        #[pin]
        alarm: Alarm,
        frame: Frame,
        value: Option<T>,
        limit: Duration,
        start: Start,
    }

    impl<F, T> PinnedDrop for Timeout<F, T> {
        #[inline]
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if this.frame.is_under_way() {
                this.frame.abandon_with(this.value, || this.body.set(None));
            }
        }
    }
}

shallow_send!(impl[F: Send, T: Send] Timeout[F, T] { body, alarm, frame, value, limit, start });

struct Timed<'a, B> {
    body: B,
    alarm: Pin<&'a mut Alarm>,
    /// Whether it is cancelled unless this poll ends it.
    is_last_poll: bool,
}

impl<B: Body> Body for Timed<'_, B> {
    type Output = B::Output;

    #[inline(always)]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<B::Output> {
        let time_to_wake = || {
            if self.is_last_poll {
                current::cancel(CancelCause::Timeout);
            }
            current::time_to_wake()
        };
        self.alarm.as_mut().around(cx, |cx| self.body.poll(cx), time_to_wake)
    }

    #[inline]
    fn discard(&mut self) {
        self.alarm.as_mut().clear();
        self.body.discard();
    }
}

impl<F: Future<Output = T>, T> Future for Timeout<F, T> {
    type Output = Result<T, TimedOut>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let mut this = self.project();
        let (frame, limit) = (this.frame, *this.limit);
        // What the body waits for may have come in time, if it suspended in time and this poll is late.
        let mut is_late = false;
        let has_expired = if *this.start == Start::Done {
            this.alarm.is_ringing() && {
                let (now, deadline) = (current::now(), *frame.deadline());
                is_late = deadline < now && !this.alarm.was_overdue() && !current::must_stop(cx);
                // An earlier one further out is in its last poll, and comes first.
                let gives_way = is_late && current::times_out_by(deadline, cx);
                is_late &= !gives_way;
                deadline <= now && !gives_way
            }
        } else {
            let now = current::now();
            let from = if *this.start == Start::AtFirstPoll { now } else { 0 };
            let deadline = from.saturating_add(*frame.deadline());
            if deadline <= now {
                ready!(budget::spend(cx));
            }
            (*this.start, *frame.deadline()) = (Start::Done, deadline);
            deadline <= now
        };
        let expiry = TimedOut { limit, site: frame.site() };

        if only_borrows::<F>() {
            // A cancelled caller is polling only for the sake of its holders, which may be in the body.
            let deadline = if current::must_stop(cx) { NEVER } else { *frame.deadline() };
            let is_over = has_expired && deadline != NEVER;
            let wake_by = || if is_over { NEVER } else { deadline };
            let poll = |cx: &mut Context<'_>| Body::poll(&mut this.body, cx);
            let polled = match (is_late || !is_over)
                .then(|| this.alarm.as_mut().around(cx, poll, wake_by))
            {
                Some(Poll::Ready(value)) => Poll::Ready(Ok(value)),
                _ if is_over => Poll::Ready(Err(expiry)),
                _ => Poll::Pending,
            };
            match polled {
                Poll::Ready(_) => this.alarm.clear(),
                Poll::Pending => current::note_also(Waiting::Deadline.until(deadline)),
            }
            return polled;
        }

        let is_last_poll = is_late && this.body.is_some();
        if has_expired && !is_last_poll && !(frame.is_held() && current::must_stop(cx)) {
            frame.cancel(CancelCause::Timeout);
        }
        let timed = &mut Timed { body: this.body, alarm: this.alarm, is_last_poll };
        match ready!(frame.poll(cx, timed, this.value, Ok)) {
            Some(result) => Poll::Ready(Ok(resume(result))),
            None if frame.was_stopped() => Poll::Ready(Err(expiry)),
            None => frame.unwound(cx),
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

    /// The limit that was given, or the time that was left until it.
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
