//! One timed run of a feature's side, and how long runs are chosen.

use std::future::ready;
use std::hint::black_box;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::Host;
use crate::hosts::{on_main, on_pool, on_tokio};
use crate::measure::{median, timed};

/// `rounds` calls of a side, each of `size` operations.
#[derive(Clone, Copy)]
pub(super) struct Run {
    pub(super) host: Host,
    pub(super) size: u64,
    pub(super) rounds: u64,
}

impl Run {
    /// At least `count` operations, in as few rounds as keep the sum from overflowing.
    pub(super) fn of_operations(host: Host, count: u64) -> Self {
        let rounds = count.div_ceil(1 << 31);
        Self { host, size: count.div_ceil(rounds), rounds }
    }

    pub(super) fn time<F>(self, side: impl Fn(u64) -> F + Send + 'static) -> f64
    where
        F: Future<Output = u64> + Send + 'static,
    {
        let driver = self.timed(side).boxed();
        match self.host {
            Host::Pool => on_pool(driver),
            Host::Tokio => on_tokio(driver),
            Host::Loop => on_main(driver),
        }
    }

    /// For a side that is called outside any runtime.
    pub(super) fn time_blocking(self, side: fn(u64) -> u64) -> f64 {
        self.timed(|n| ready(side(n))).now_or_never().expect("nothing suspends")
    }

    /// For a side that chooses where it is polled.
    pub(super) async fn timed<F: Future<Output = u64>>(self, side: impl Fn(u64) -> F) -> f64 {
        let expected = sum_to(self.size);
        let rounds = async move {
            for _ in 0..self.rounds {
                let round = side(black_box(self.size));
                assert_eq!(round.await, expected, "the sum is wrong");
            }
        };
        timed(self.size * self.rounds, rounds).await
    }
}

/// What a side gives for size `n`.
pub(super) fn sum_to(n: u64) -> u64 {
    n * (n + 1) / 2
}

/// The median of up to `runs` values of `run(repeats)`: fewer if they overrun `budget`, but at least
/// one. Finding the `repeats` that take a tenth of the budget is also the warm-up.
pub(super) fn within(budget: Duration, runs: NonZeroUsize, mut run: impl FnMut(u64) -> f64) -> f64 {
    let (aim, mut repeats, mut long_runs) = (budget / 10, 1, 0);
    // One long run may only have started threads, or lost its core.
    while long_runs < 2 {
        let start = Instant::now();
        run(repeats);
        let shortfall = aim.div_duration_f64(start.elapsed());
        if start.elapsed() >= budget {
            break;
        } else if shortfall < 1.5 {
            long_runs += 1;
        } else {
            (repeats, long_runs) = ((repeats as f64 * shortfall.min(10.0)).ceil() as u64, 0);
        }
    }
    let (start, mut values) = (Instant::now(), Vec::new());
    while values.is_empty() || (values.len() < runs.get() && start.elapsed() < budget) {
        values.push(run(repeats));
    }
    median(values)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    #[should_panic = "the sum is wrong"]
    fn a_side_that_skips_an_operation_fails() {
        Run { host: Host::Loop, size: 10, rounds: 1 }.time_blocking(|n| (1..n).sum());
    }

    #[test]
    fn a_spent_budget_still_gives_one_run_after_the_warm_up() {
        let mut values = [9.0, 2.0].into_iter();
        assert_eq!(within(Duration::ZERO, NonZeroUsize::MAX, |_| values.next().unwrap()), 2.0);
    }
}
