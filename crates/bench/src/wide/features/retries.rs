//! One operation is one call under a retry policy, or one wait for an instant.

use std::future::ready;
use std::time::Duration;

use backon::{ExponentialBuilder, Retryable};
use coscope::retry::Backoff;
use coscope::time::{self, Ticker};

use super::{Feature, each, numbers, step};

pub(super) const FEATURES: &[Feature] = &[
    Feature::repeated(
        "retry_unneeded",
        |run| run.time(|n| each(n, |number| retried(number, 0))),
        "backon",
        |run| run.time(|n| each(n, |number| retried_by_backon(number, 0))),
    ),
    Feature::repeated(
        "retry_twice",
        |run| run.time(|n| each(n, |number| retried(number, 2))),
        "backon",
        |run| run.time(|n| each(n, |number| retried_by_backon(number, 2))),
    ),
    Feature::repeated(
        "hedge_unneeded",
        |run| run.time(|n| each(n, hedged)),
        "select!, sleep",
        |run| run.time(|n| each(n, hedged_by_select)),
    ),
    Feature::repeated(
        "delay_until_unfired",
        |run| run.time(|n| each(n, |number| before(time::delay_until(time::now() + LONG), number))),
        "sleep_until",
        |run| {
            let later = || tokio::time::sleep_until(tokio::time::Instant::now() + LONG);
            run.time(move |n| each(n, move |number| before(later(), number)))
        },
    ),
    Feature::repeated(
        "ticker_reset",
        |run| run.time(reset_ticker),
        "interval",
        |run| run.time(reset_interval),
    ),
];

/// No run waits for this long.
const LONG: Duration = Duration::from_secs(3600);

fn flaky(number: u64, mut failures: u32) -> impl FnMut() -> std::future::Ready<Result<u64, u32>> {
    move || ready(failures.checked_sub(1).inspect(|&left| failures = left).map_or(Ok(number), Err))
}

/// Neither side waits between tries, so the row times the policy and not a timer.
async fn retried(number: u64, failures: u32) -> u64 {
    let policy = Backoff::exponential(3, Duration::ZERO).when(|&left| left < 9);
    policy.retry(flaky(number, failures)).await.unwrap()
}

async fn retried_by_backon(number: u64, failures: u32) -> u64 {
    let retry = flaky(number, failures).retry(ExponentialBuilder::new());
    retry.sleep(|_| ready(())).when(|&left| left < 9).await.unwrap()
}

async fn hedged(number: u64) -> u64 {
    Backoff::fixed(1, LONG).hedge(|| async { Ok::<_, ()>(step(number).await) }).await.unwrap()
}

async fn hedged_by_select(number: u64) -> u64 {
    tokio::select! {
        first = step(number) => first,
        second = async { tokio::time::sleep(LONG).await; step(number).await } => second,
    }
}

/// Arms `timer`, and drops it when one step of work has ended first.
async fn before(timer: impl Future, number: u64) -> u64 {
    tokio::select! {
        biased;
        _ = timer => 0,
        number = step(number) => number,
    }
}

async fn reset_ticker(n: u64) -> u64 {
    let (mut idle, mut sum) = (Ticker::fixed_rate(LONG), 0);
    for number in numbers(n) {
        idle.reset();
        sum += before(idle.tick(), number).await;
    }
    sum
}

async fn reset_interval(n: u64) -> u64 {
    let (mut idle, mut sum) = (tokio::time::interval(LONG), 0);
    for number in numbers(n) {
        idle.reset();
        sum += before(idle.tick(), number).await;
    }
    sum
}
