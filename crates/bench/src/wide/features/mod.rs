//! The features, in the groups by which the command line can name them.

mod branches;
mod channels;
mod children;
mod cleanup;
mod context;
mod entry;
mod flows;
mod locks;
mod replies;
mod retries;
mod select;
mod supervision;
mod timeouts;

use std::hint::black_box;

use coscope::scope;

use super::Feature;
use crate::libraries::Child;

pub(crate) const GROUPS: &[(&str, &[Feature])] = &[
    ("children", children::FEATURES),
    ("supervision", supervision::FEATURES),
    ("cleanup", cleanup::FEATURES),
    ("branches", branches::FEATURES),
    ("timeouts", timeouts::FEATURES),
    ("retries", retries::FEATURES),
    ("context", context::FEATURES),
    ("select", select::FEATURES),
    ("channels", channels::FEATURES),
    ("replies", replies::FEATURES),
    ("locks", locks::FEATURES),
    ("flows", flows::FEATURES),
    ("entry", entry::FEATURES),
];

/// The numbers that a side of size `n` works on. An inclusive range would be slower to step.
fn numbers(n: u64) -> std::ops::Range<u64> {
    1..n + 1
}

/// Awaits `operation` for each number in turn, and adds up what it gives.
async fn each<F: Future<Output = u64>>(n: u64, mut operation: impl FnMut(u64) -> F) -> u64 {
    let mut sum = 0;
    for number in numbers(n) {
        sum += operation(black_box(number)).await;
    }
    sum
}

/// Work that suspends once. It is the same on both sides, so a row does not time their `yield_now`.
async fn step(number: u64) -> u64 {
    futures_lite::future::yield_now().await;
    number
}

/// Runs `consumer` in the caller, while `producer` runs as its child.
async fn beside_child(producer: impl Child<()>, consumer: impl Future<Output = u64>) -> u64 {
    scope(|s| {
        s.launch(producer);
        consumer
    })
    .await
}

/// Runs `consumer` in the caller, while `producer` runs as a tokio task.
async fn beside_task(producer: impl Child<()>, consumer: impl Future<Output = u64>) -> u64 {
    let producer = tokio::spawn(producer);
    let sum = consumer.await;
    producer.await.expect("the producer does not panic");
    sum
}
