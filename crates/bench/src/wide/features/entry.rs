//! Entering async code from a plain thread.

use std::time::Duration;

use coscope::test::run_test;
use coscope::{in_parallel, run_blocking};

use super::{Feature, numbers};
use crate::hosts::new_tokio;
use crate::libraries::{Coscope, Library, Suspend, TokioSpawn};

pub(super) const FEATURES: &[Feature] = &[
    // Up to the result of one parallel child.
    Feature::repeated(
        "first_run_blocking",
        |run| run.time_blocking(|n| run_blocking(async { in_parallel(async move { n }).await })),
        "tokio::main",
        |run| run.time_blocking(first_block_on),
    )
    .once_per_process()
    .on_own_loop(),
    // One operation is a whole test, with one sleep.
    Feature::repeated(
        "run_test",
        |run| run.time_blocking(|n| numbers(n).map(|i| run_test(nap::<Coscope>(i))).sum()),
        "start_paused",
        |run| run.time_blocking(|n| numbers(n).map(|i| paused(nap::<TokioSpawn>(i))).sum()),
    )
    .with_paused_clock()
    .on_own_loop(),
    // One operation is one of a test's `n` sleeping children.
    Feature::sized(
        "run_test_children",
        |run| run.time_blocking(|n| run_test(naps::<Coscope>(n))),
        "start_paused",
        |run| run.time_blocking(|n| paused(naps::<TokioSpawn>(n))),
    )
    .with_paused_clock()
    .on_own_loop(),
];

fn first_block_on(n: u64) -> u64 {
    // Coscope's threads outlive the call, so stopping tokio's is not timed either.
    let tokio = Box::leak(Box::new(new_tokio()));
    tokio.block_on(tokio.spawn(async move { n })).expect("the task does not panic")
}

/// What `#[tokio::test(start_paused = true)]` does.
#[cfg(feature = "paused-clock")]
fn paused(test: impl Future<Output = u64>) -> u64 {
    let built =
        tokio::runtime::Builder::new_current_thread().enable_all().start_paused(true).build();
    built.expect("tokio starts").block_on(test)
}

#[cfg(not(feature = "paused-clock"))]
fn paused(_: impl Future<Output = u64>) -> u64 {
    panic!("this peer needs `--features paused-clock`")
}

async fn nap<R: Suspend>(number: u64) -> u64 {
    R::sleep(Duration::from_secs(1 + number % 1000)).await;
    number
}

async fn naps<L: Library>(n: u64) -> u64 {
    L::sum(numbers(n).map(nap::<L::Runtime>)).await
}
