//! One operation is three branches that suspend once, or a race of two.

use std::convert::Infallible;
use std::future::pending;

use coscope::{join, race, try_join};

use super::{Feature, each, step};

pub(super) const FEATURES: &[Feature] = &[
    Feature::repeated(
        "join",
        |run| {
            run.time(|n| each(n, |i| async move { add(join((step(i), step(0), step(0))).await) }))
        },
        "join!",
        |run| {
            run.time(|n| each(n, |i| async move { add(tokio::join!(step(i), step(0), step(0))) }))
        },
    ),
    Feature::repeated(
        "try_join",
        |run| run.time(|n| each(n, try_joined)),
        "try_join!",
        |run| run.time(|n| each(n, try_joined_by_macro)),
    ),
    Feature::repeated(
        "race",
        |run| run.time(|n| each(n, |number| race((pending(), step(number))))),
        "select!",
        |run| run.time(|n| each(n, selected)),
    ),
];

fn add((first, second, third): (u64, u64, u64)) -> u64 {
    first + second + third
}

async fn try_step(number: u64) -> Result<u64, Infallible> {
    Ok(step(number).await)
}

async fn try_joined(number: u64) -> u64 {
    add(try_join((try_step(number), try_step(0), try_step(0))).await.unwrap())
}

async fn try_joined_by_macro(number: u64) -> u64 {
    add(tokio::try_join!(try_step(number), try_step(0), try_step(0)).unwrap())
}

async fn selected(number: u64) -> u64 {
    tokio::select! {
        biased;
        never = pending() => never,
        number = step(number) => number,
    }
}
