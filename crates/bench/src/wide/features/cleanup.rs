//! One operation is a body that suspends once, and its cleanup.

use std::convert::Infallible;
use std::future::pending;
use std::sync::atomic::{AtomicU64, Ordering};

use coscope::cleanup::{finally_local, finally_with_outcome, using_pooled};
use coscope::{finally, non_cancellable, race, run_blocking, using};
use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::{Feature, each, step};
use crate::hosts::new_tokio;

pub(super) const FEATURES: &[Feature] = &[
    Feature::repeated(
        "finally",
        |run| run.time(|n| cleaning(n, |number| finally(step(number), clean_up()))),
        "drop guard",
        |run| run.time(|n| cleaning(n, |number| guarded(step(number)))),
    ),
    Feature::repeated(
        "finally_cancelled",
        |run| run.time(|n| cleaning(n, cancelled)),
        "token+select!",
        |run| run.time(|n| cleaning(n, cancelled_by_token)),
    ),
    Feature::repeated(
        "using",
        |run| run.time(|n| cleaning(n, leased)),
        "drop guard",
        |run| run.time(|n| cleaning(n, acquired_and_guarded)),
    ),
    Feature::repeated(
        "using_pooled",
        |run| run.time(|n| cleaning(n, pooled)),
        "drop guard",
        |run| run.time(|n| cleaning(n, acquired_and_guarded)),
    ),
    Feature::repeated(
        "finally_outcome",
        |run| {
            run.time(|n| cleaning(n, |number| finally_with_outcome(step(number), |_| clean_up())))
        },
        "drop guard",
        |run| run.time(|n| cleaning(n, |number| guarded(step(number)))),
    ),
    Feature::repeated(
        "finally_local",
        |run| {
            run_blocking(
                run.timed(|n| cleaning(n, |number| finally_local(step(number), clean_up()))),
            )
        },
        "drop guard",
        |run| {
            thread_local!(static TOKIO: tokio::runtime::Runtime = new_tokio());
            TOKIO.with(|tokio| {
                tokio.block_on(run.timed(|n| cleaning(n, |number| guarded(step(number)))))
            })
        },
    )
    .on_own_loop(),
    Feature::repeated(
        "non_cancellable",
        |run| run.time(|n| each(n, |number| non_cancellable(step(number)))),
        "tokio::spawn",
        |run| run.time(|n| each(n, |number| tokio::spawn(step(number)).map(Result::unwrap))),
    ),
];

/// Cleanups run one after another, so a plain store counts them.
static CLEANED: AtomicU64 = AtomicU64::new(0);

async fn clean_up() {
    CLEANED.store(CLEANED.load(Ordering::Relaxed) + 1, Ordering::Relaxed);
}

/// Like `each`, and checks that every operation cleaned up.
async fn cleaning<F: Future<Output = u64>>(n: u64, operation: impl Fn(u64) -> F) -> u64 {
    let sum = each(n, operation).await;
    assert_eq!(CLEANED.swap(0, Ordering::Relaxed), n);
    sum
}

/// Awaits the cleanup after `body`, or spawns it if `body` is dropped.
async fn guarded(body: impl Future<Output = u64>) -> u64 {
    struct SpawnOnDrop;

    impl Drop for SpawnOnDrop {
        fn drop(&mut self) {
            tokio::spawn(clean_up());
        }
    }

    let guard = SpawnOnDrop;
    let number = body.await;
    std::mem::forget(guard);
    clean_up().await;
    number
}

async fn cancelled(number: u64) -> u64 {
    race((finally(pending::<u64>(), clean_up()), step(number))).await
}

async fn cancelled_by_token(number: u64) -> u64 {
    let token = CancellationToken::new();
    let loser = async {
        token.run_until_cancelled(pending::<u64>()).await;
        clean_up().await;
    };
    tokio::join!(loser, step(number).inspect(|_| token.cancel())).1
}

async fn acquire(number: u64) -> Result<u64, Infallible> {
    Ok(number)
}

async fn leased(number: u64) -> u64 {
    let body = |lease: coscope::Lease<u64>| async move { Ok(step(*lease).await) };
    using(acquire(number), body, |_, _| clean_up().map(Ok)).await.unwrap()
}

async fn pooled(number: u64) -> u64 {
    let body = |lease: coscope::Lease<u64>| async move { Ok(step(*lease).await) };
    using_pooled(acquire(number), body, |_, _| clean_up().map(Ok)).await.unwrap()
}

async fn acquired_and_guarded(number: u64) -> u64 {
    guarded(step(acquire(number).await.unwrap())).await
}
