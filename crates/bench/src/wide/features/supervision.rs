//! One operation is one child, or one run of a worker that fails.

use std::future::pending;
use std::time::Duration;

use coscope::children::{ChildSet, restarting};
use coscope::retry::Backoff;
use coscope::{FailureHandler, scope, with_context};
use tokio::task::JoinSet;

use super::{Feature, each, numbers, step};

pub(super) const FEATURES: &[Feature] = &[
    Feature::repeated(
        "background",
        |run| run.time(|n| each(n, beside_background)),
        "spawn+abort",
        |run| run.time(|n| each(n, beside_aborted)),
    ),
    Feature::sized("child_set", |run| run.time(child_set), "JoinSet", |run| run.time(join_set)),
    Feature::repeated(
        "restart",
        |run| run.time(restarted),
        "spawn loop",
        |run| run.time(respawned),
    ),
];

async fn beside_background(number: u64) -> u64 {
    scope(|s| {
        s.launch_background(pending::<()>());
        step(number)
    })
    .await
}

async fn beside_aborted(number: u64) -> u64 {
    let background = tokio::spawn(pending::<()>());
    let number = step(number).await;
    background.abort();
    assert!(background.await.is_err());
    number
}

async fn child_set(n: u64) -> u64 {
    scope(async |s| {
        let mut children: ChildSet<_> = numbers(n).map(|number| s.spawn(step(number))).collect();
        let mut sum = 0;
        while let Some(number) = children.join_next().await {
            sum += number;
        }
        sum
    })
    .await
}

async fn join_set(n: u64) -> u64 {
    let (mut tasks, mut sum) = (numbers(n).map(step).collect::<JoinSet<_>>(), 0);
    while let Some(number) = tasks.join_next().await {
        sum += number.expect("a step does not panic");
    }
    sum
}

/// Fails unless it is the last of `n` runs.
async fn crash(number: u64, n: u64) -> Result<(), u64> {
    if step(number).await < n { Err(number) } else { Ok(()) }
}

async fn restarted(n: u64) -> u64 {
    let (mut number, mut sum) = (0, 0);
    let runs = restarting(Backoff::fixed(u32::MAX, Duration::ZERO), || {
        number += 1;
        sum += number;
        crash(number, n)
    });
    with_context(FailureHandler::new(|_| {}), runs).await.expect("the last run succeeds");
    sum
}

/// A task for each run is how a panic in one is survived.
async fn respawned(n: u64) -> u64 {
    each(n, |number| async move {
        let ended = tokio::spawn(crash(number, n)).await.expect("a run does not panic");
        ended.err().unwrap_or(n)
    })
    .await
}
