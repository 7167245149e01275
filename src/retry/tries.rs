//! The state machine that calls, flows and restarts all drive: a try begins, it fails, and there is a wait or
//! an end.

use std::collections::VecDeque;
use std::fmt;
use std::time::Duration;

use super::{Backoff, Rules};
use crate::frame::current;
use crate::time::{delay, wait_nanos};
use crate::timer::{NEVER, to_nanos};

/// How long a try must last to count as healthy, with a sign of progress and without. The second outlasts the
/// usual timeouts of connections and requests.
const HEALTHY: Duration = Duration::from_secs(60);
const HEALTHY_IF_SILENT: Duration = Duration::from_secs(600);

/// A [`Backoff`] in use, which counts the failures of a loop. See [`Backoff::tries`].
#[derive(Clone)]
#[must_use]
pub struct Tries<R = ()> {
    backoff: Backoff<R>,
    /// Since the last healthy try.
    retries: u32,
    /// The times of the failures that are still within the period.
    recent: VecDeque<u64>,
    began: u64,
    has_progressed: bool,
}

impl<R> Tries<R> {
    /// For work that is meant to last, and so starts afresh after a healthy try. Call `begin` before each.
    pub(crate) fn new(backoff: Backoff<R>) -> Self {
        Self { backoff, retries: 0, recent: VecDeque::new(), began: NEVER, has_progressed: false }
    }

    #[inline]
    pub(crate) fn begin(&mut self) {
        if self.backoff.limits.reset_after != Some(Duration::MAX) {
            (self.began, self.has_progressed) = (current::now(), false);
        }
    }

    /// To be set when the present try has done something useful.
    #[inline]
    pub(crate) fn has_progressed(&mut self) -> &mut bool {
        &mut self.has_progressed
    }

    pub(crate) fn has_failed(&self) -> bool {
        self.retries > 0
    }

    /// Counts the present try as failed, and gives the number of retries before it.
    pub(crate) fn count_failure(&mut self) -> u32 {
        let limits = &self.backoff.limits;
        let by_default = if self.has_progressed { HEALTHY } else { HEALTHY_IF_SILENT };
        let healthy = limits.reset_after.or(limits.within).unwrap_or(by_default);
        if self.began != NEVER && current::now().saturating_sub(self.began) >= to_nanos(healthy) {
            self.retries = 0;
            self.recent.clear();
        }
        let earlier = self.retries;
        self.retries = earlier.saturating_add(1);
        earlier
    }

    /// Counts a retry, if the limit allows one, and gives the number before it that still count.
    fn grant(&mut self) -> Option<u32> {
        let mut retries = self.count_failure();
        if let Some(period) = self.backoff.limits.within {
            let now = current::now();
            let has_lapsed = |&at: &u64| now.saturating_sub(at) >= to_nanos(period);
            self.recent.drain(..self.recent.partition_point(has_lapsed));
            retries = u32::try_from(self.recent.len()).unwrap_or(u32::MAX);
            self.recent.push_back(now);
        }
        (retries < self.backoff.limits.retries).then_some(retries)
    }

    /// The present try has failed: gives the wait before the next, or `None` to give up.
    pub(crate) fn wait_after<E>(&mut self, error: &E) -> Option<Duration>
    where
        R: Rules<E>,
    {
        self.fitted_wait_after(error, Some)
    }

    /// Like `wait_after`, but `fit` has the last word on the wait that the policy asks for.
    pub(crate) fn fitted_wait_after<E>(
        &mut self,
        error: &E,
        fit: impl FnOnce(Duration) -> Option<Duration>,
    ) -> Option<Duration>
    where
        R: Rules<E>,
    {
        let retries = self.grant().filter(|_| !current::is_cancelled())?;
        let Backoff { limits, rules } = &mut self.backoff;
        let wait = rules
            .revise(error, retries, limits.wait(retries))
            .and_then(fit)
            .filter(ends_in_time)?;
        rules.announce(error, wait);
        Some(wait)
    }

    /// Waits until the next try is due.
    ///
    /// # Errors
    /// Gives `error` back if the policy gives up, or the caller is cancelled.
    ///
    /// # Cancellation
    /// It stops waiting. The failure has been counted.
    pub async fn failed<E>(&mut self, error: E) -> Result<(), E>
    where
        R: Rules<E>,
    {
        let wait = self.wait_after(&error).ok_or(error)?;
        delay(wait).await;
        self.begin();
        Ok(())
    }
}

/// Whether a wait that begins now leaves any time before the deadline.
pub(super) fn ends_in_time(wait: &Duration) -> bool {
    ends_before(*wait, current::deadline())
}

pub(crate) fn ends_before(wait: Duration, deadline: u64) -> bool {
    deadline == NEVER || current::now().saturating_add(wait_nanos(wait)) < deadline
}

impl<R> fmt::Debug for Tries<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Tries")
            .field("backoff", &self.backoff)
            .field("retries", &self.retries)
            .finish_non_exhaustive()
    }
}
