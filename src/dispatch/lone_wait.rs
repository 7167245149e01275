//! Guesses whether a coroutine that is woken alone would wait long behind the task that has woken it.
//!
//! Its runner goes to the worker's LIFO slot, which no other worker can steal from. That is quickest if the
//! waker is about to suspend, and wastes a core if it goes on computing. A wrong guess costs time only.

use std::time::{Duration, Instant};

/// Waking another worker takes well under this.
const LONG: Duration = Duration::from_micros(40);
/// A long wait earns one call for each such time, which is more than a needless call costs.
const PER_CALL: Duration = Duration::from_micros(8);
const MOST_CALLS: u32 = 64;
/// Timed waits that are short get twice as far apart, up to this. It is a prime, so that no loop has only the
/// same ones timed.
const LONGEST_STRIDE: u32 = 17;

#[derive(Default)]
pub(super) struct LoneWait {
    timed_since: Option<Instant>,
    untimed_left: u32,
    /// Zero if the latest timed wait was long.
    stride: u32,
}

impl LoneWait {
    /// Returns whether to call another worker. `now` gives `None` for a wait that says nothing of the next.
    #[inline]
    pub(super) fn begin(&mut self, now: impl FnOnce() -> Option<Instant>) -> bool {
        let Some(left) = self.untimed_left.checked_sub(1) else {
            self.timed_since = now();
            return false;
        };
        self.untimed_left = left;
        self.stride == 0
    }

    #[inline]
    pub(super) fn end(&mut self, now: impl FnOnce() -> Instant) {
        if let Some(since) = self.timed_since.take() {
            self.learn(now() - since);
        }
    }

    fn learn(&mut self, waited: Duration) {
        (self.stride, self.untimed_left) = if waited >= LONG {
            (0, MOST_CALLS.min(waited.div_duration_f32(PER_CALL) as u32))
        } else {
            let stride = (self.stride * 2).clamp(1, LONGEST_STRIDE);
            (stride, stride - 1)
        };
    }
}

#[cfg(all(test, not(coscope_loom)))]
mod tests {
    use super::*;

    /// Of a thousand waits, of which each `nth` would be this long and the others short.
    fn calls_if_every(nth: u32, long: Duration) -> usize {
        let (mut guess, start) = (LoneWait::default(), Instant::now());
        let calls = |&wait: &u32| {
            let calls = guess.begin(|| Some(start));
            guess.end(|| start + long * u32::from(wait.is_multiple_of(nth)));
            calls
        };
        (1..=1000).filter(calls).count()
    }

    #[test]
    fn short_waits_call_nobody() {
        assert_eq!(calls_if_every(1, LONG / 2), 0);
    }

    #[test]
    fn long_waits_nearly_always_call_even_among_short_ones() {
        assert!([1, 2, 3].iter().all(|&nth| calls_if_every(nth, LONG * 5) > 700));
    }

    #[test]
    fn a_rare_long_wait_causes_few_needless_calls() {
        assert!(calls_if_every(50, LONG) < 20);
    }
}
