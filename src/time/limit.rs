//! The two ways to give a time limit.

use std::time::Duration;

use crate::frame::current;
use crate::sys::Instant;
use crate::timer::to_nanos;

/// What [`with_timeout`](crate::with_timeout) takes: a [`Duration`] or an [`Instant`], which may be
/// tokio's.
#[diagnostic::on_unimplemented(
    message = "a timeout takes a `Duration` or an `Instant`, and not `{Self}`"
)]
pub trait TimeLimit: Copy + Send + 'static {
    /// The time that it allows, and when it ends if that is known already.
    #[doc(hidden)]
    fn resolve(self) -> (Duration, Option<u64>);
}

impl TimeLimit for Duration {
    #[inline]
    fn resolve(self) -> (Duration, Option<u64>) {
        (self, None)
    }
}

impl TimeLimit for Instant {
    fn resolve(self) -> (Duration, Option<u64>) {
        current::with_clock(|clock| {
            let now = clock.now();
            let left = self.saturating_duration_since(clock.instant(now));
            (left, Some(now.saturating_add(to_nanos(left))))
        })
    }
}

#[cfg(not(target_family = "wasm"))]
impl TimeLimit for crate::sys::tokio::TokioInstant {
    fn resolve(self) -> (Duration, Option<u64>) {
        self.into_std().resolve()
    }
}
