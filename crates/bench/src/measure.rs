//! Sizes, clocks and statistics.

use std::fmt;
use std::str::FromStr;
use std::time::Instant;

/// The factor by which a workload's size is multiplied.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Scale(f64);

impl Scale {
    pub(crate) const FULL: Self = Self(1.0);
    const MAX: f64 = 1000.0;

    pub(crate) fn divided_by(self, divisor: f64) -> Self {
        Self(self.0 / divisor)
    }

    /// `size` scaled, and at least one.
    pub(crate) fn of(self, size: u64) -> u64 {
        ((size as f64 * self.0).round() as u64).max(1)
    }
}

impl FromStr for Scale {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        match text.parse() {
            Ok(factor) if factor > 0.0 && factor <= Self::MAX => Ok(Self(factor)),
            _ => Err(format!("expected a number above 0 and at most {}", Self::MAX)),
        }
    }
}

impl fmt::Display for Scale {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Nanoseconds for each of the `operations` that `work` does. It must not start until it is polled.
pub(crate) async fn timed(operations: u64, work: impl Future<Output = ()>) -> f64 {
    let start = Instant::now();
    work.await;
    nanos_since(start) / operations as f64
}

pub(crate) fn nanos_since(start: Instant) -> f64 {
    start.elapsed().as_nanos() as f64
}

pub(crate) fn median(values: Vec<f64>) -> f64 {
    percentile(values, 50)
}

/// By nearest rank, so it is always one of `values`.
pub(crate) fn percentile(mut values: Vec<f64>, percent: usize) -> f64 {
    values.sort_by(f64::total_cmp);
    values[(values.len() * percent).div_ceil(100) - 1]
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_scale_is_positive_and_bounded() {
        for bad in ["0", "-1", "NaN", "inf", "1001", "big", ""] {
            assert!(bad.parse::<Scale>().is_err(), "{bad}");
        }
        let scale: Scale = "0.01".parse().unwrap();
        assert_eq!((scale.of(2000), scale.of(10)), (20, 1));
    }

    #[test]
    fn percentiles_are_by_nearest_rank() {
        assert_eq!(median(vec![7.0, 1.0, 6.0, 2.0, 5.0, 3.0, 4.0]), 4.0);
        assert_eq!(percentile((1..=200).map(f64::from).collect(), 99), 198.0);
        assert_eq!(percentile(vec![3.0], 99), 3.0);
    }
}
