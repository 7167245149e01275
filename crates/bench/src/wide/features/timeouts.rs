//! One operation is one timeout.

use std::future::{pending, ready};
use std::time::{Duration, Instant};

use futures_util::FutureExt;

use super::{Feature, each, numbers, step};
use crate::libraries::{Child, Coscope, Library, Suspend, TokioSpawn};

pub(super) const FEATURES: &[Feature] = &[
    Feature::repeated(
        "timeout_ready",
        |run| run.time(|n| each(n, |number| in_time::<Coscope>(ready(number)))),
        "timeout",
        |run| run.time(|n| each(n, |number| in_time::<TokioSpawn>(ready(number)))),
    ),
    Feature::repeated(
        "timeout_unfired",
        |run| run.time(|n| each(n, |number| in_time::<Coscope>(step(number)))),
        "timeout",
        |run| run.time(|n| each(n, |number| in_time::<TokioSpawn>(step(number)))),
    ),
    Feature::repeated(
        "deadline",
        |run| run.time(|n| by_deadline(n, |at, number| coscope::with_timeout(at, step(number)))),
        "timeout_at",
        |run| {
            run.time(|n| {
                by_deadline(n, |at, number| tokio::time::timeout_at(at.into(), step(number)))
            })
        },
    ),
    Feature::sized(
        "timeout_fired",
        |run| run.time(too_late::<Coscope>),
        "timeout",
        |run| run.time(too_late::<TokioSpawn>),
    ),
];

async fn in_time<R: Suspend>(body: impl Child<u64>) -> u64 {
    R::timeout(Duration::from_secs(3600), body).await.expect("an hour is enough")
}

async fn by_deadline<E: std::fmt::Debug, F: Future<Output = Result<u64, E>>>(
    n: u64,
    limited: impl Fn(Instant, u64) -> F,
) -> u64 {
    let deadline = Instant::now() + Duration::from_secs(3600);
    each(n, |number| limited(deadline, number).map(|ended| ended.expect("an hour is enough"))).await
}

/// `n` children wait at once. At small sizes the value is mostly the wait and the timer's lateness.
async fn too_late<L: Library>(n: u64) -> u64 {
    L::sum(numbers(n).map(|number| async move {
        assert_eq!(L::Runtime::timeout(Duration::from_millis(1), pending()).await, None);
        number
    }))
    .await
}
