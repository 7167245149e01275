//! Waiting for time to pass.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;

use super::{now, wait_nanos};
use crate::frame::current;
use crate::job::{Waiting, budget};
use crate::sys::Instant;
use crate::timer::{NEVER, Timer, to_nanos};

/// Suspends for at least `duration`, counted from the first poll, without blocking the thread.
///
/// A zero duration returns at once, and `Duration::MAX` waits until it is cancelled. It works on
/// any executor.
///
/// # Cancellation
/// It stops waiting, and its timer is removed.
#[doc(alias = "sleep", alias = "awaitCancellation")]
#[inline]
pub fn delay(duration: Duration) -> Delay {
    Delay { timer: Timer::new(wait_nanos(duration)) }
}

/// Suspends until [`now`](super::now) has reached `instant`. One that has passed returns at once.
///
/// # Cancellation
/// It stops waiting, and its timer is removed.
#[doc(alias = "sleep_until")]
pub async fn delay_until(instant: impl Into<Instant>) {
    Delay { timer: Timer::new(to_nanos(instant.into().saturating_duration_since(now()))) }.await;
}

pin_project! {
    /// The future of [`delay`].
    #[must_use = "futures do nothing unless awaited"]
    pub struct Delay {
        // Until it is armed, its note is the wait.
        #[pin]
        timer: Timer,
    }
}

impl Delay {
    /// For a caller that polls it at once.
    pub(super) fn until_nanos(at: u64) -> Self {
        Self { timer: Timer::new(if at == NEVER { at } else { at.saturating_sub(current::now()) }) }
    }
}

impl Future for Delay {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let timer = self.project().timer;
        let at = match timer.note() {
            None => timer.set_waker(cx.waker()),
            Some(0) => return budget::spend(cx),
            Some(wait) => Some(current::with_clock(|clock| {
                let at = clock.now().saturating_add(wait);
                clock.arm(timer, at, cx.waker().clone());
                at
            })),
        };
        let Some(at) = at else { return Poll::Ready(()) };
        current::note(Waiting::Delay.until(at));
        Poll::Pending
    }
}

impl fmt::Debug for Delay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delay").finish_non_exhaustive()
    }
}
