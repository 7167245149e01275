//! Decides whether memory and threads stayed flat.

use anyhow::{Result, ensure};

/// Allowed growth. It does not depend on the run's length, so a longer run finds a slower leak.
const SLACK_KIB: usize = 1024;
const SLACK_THREADS: usize = 4;

pub(super) struct Sample {
    pub(super) resident_kib: usize,
    pub(super) threads: usize,
}

/// Compares the medians of the second quarter, which follows the warm-up, and the last.
pub(super) fn check(samples: &[Sample]) -> Result<()> {
    check_one("resident KiB", SLACK_KIB, samples.iter().map(|s| s.resident_kib).collect())?;
    check_one("threads", SLACK_THREADS, samples.iter().map(|s| s.threads).collect())
}

fn check_one(what: &str, slack: usize, mut values: Vec<usize>) -> Result<()> {
    let quarter = values.len() / 4;
    let [early, late] =
        [1, 3].map(|n| *values[n * quarter..][..quarter].select_nth_unstable(quarter / 2).1);
    ensure!(late <= early + slack, "{what} grew from {early} to {late}, by more than {slack}");
    println!("{what} stayed flat: {early}, then {late}");
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::{Sample, check};

    fn is_flat(at: impl Fn(usize) -> (usize, usize)) -> bool {
        let samples =
            (0..120).map(at).map(|(resident_kib, threads)| Sample { resident_kib, threads });
        check(&samples.collect::<Vec<_>>()).is_ok()
    }

    #[test]
    fn growth_in_the_warm_up_and_a_late_spike_pass() {
        assert!(is_flat(|n| (n.min(30) * 1000, n.min(30))));
        assert!(is_flat(|n| if n == 119 { (90_000, 60) } else { (9000, 10) }));
    }

    #[test]
    fn steady_growth_of_either_fails() {
        assert!(!is_flat(|n| (9000 + n * 20, 10)));
        assert!(!is_flat(|n| (9000, 10 + n / 10)));
    }
}
