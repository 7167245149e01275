//! Waiting for time to pass.

use std::fmt;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use pin_project_lite::pin_project;

use super::{wait_nanos, with_clock};
use crate::job::budget;
use crate::timer::{Action, Timer};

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
    /// Without rounding.
    pub(crate) fn from_nanos(nanos: u64) -> Self {
        Self { timer: Timer::new(nanos) }
    }
}

impl Future for Delay {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let timer = self.project().timer;
        match timer.note() {
            None => timer.poll_fired(cx.waker()),
            Some(0) => budget::spend(cx),
            Some(wait) => {
                with_clock(|clock| clock.arm(timer, clock.now(), wait, Action::Wake(cx.waker())));
                Poll::Pending
            }
        }
    }
}

impl fmt::Debug for Delay {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Delay").finish_non_exhaustive()
    }
}
