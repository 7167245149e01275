//! Children that sleep for an hour: the memory that they take, and the time to cancel and join them.

use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use coscope::{JobState, scope};

use super::{Impl, Unit, Workload};
use crate::hosts::{SMOL, on_main, on_pool, on_smol, on_tokio};
use crate::libraries::{Coscope, Library, Smol, Suspend, TokioSpawn};
use crate::measure::{Scale, timed};

pub(super) const CANCEL: Workload = Workload::timed(
    "cancel",
    3.0,
    &[
        Impl("coscope", |scale| on_pool(cancel(scale, in_scope))),
        Impl("JoinSet", |scale| on_tokio(cancel(scale, in_join_set))),
        Impl("ref:coscope-main", |scale| on_main(cancel(scale, in_scope))),
        Impl("ref:coscope-hosted", |scale| on_tokio(cancel(scale, in_scope))),
    ],
)
.per("One of 100,000 sleeping children, cancelled and joined");

pub(super) const MEMORY: Workload = Workload::timed(
    "memory",
    1.5,
    &[
        Impl("coscope", |scale| on_pool(memory(scale, in_scope))),
        Impl("smol", |scale| on_smol(memory(scale, in_smol))),
        Impl("JoinSet", |scale| on_tokio(memory(scale, in_join_set))),
        Impl("ref:coscope-hosted", |scale| on_tokio(memory(scale, in_scope))),
    ],
)
.measured_in(Unit::Bytes)
.per("Bytes for one of a million sleeping children");

/// Static, so that counting adds nothing to a child's size.
static STARTED: AtomicU64 = AtomicU64::new(0);

struct Observed {
    /// Of the whole process, while all the children slept.
    resident_bytes: f64,
    nanos_per_cancel: f64,
}

async fn cancel<F: Future<Output = Observed>>(scale: Scale, sleepers: fn(u64) -> F) -> f64 {
    sleepers(scale.of(100_000)).await.nanos_per_cancel
}

async fn memory<F: Future<Output = Observed>>(scale: Scale, sleepers: fn(u64) -> F) -> f64 {
    // Starts the threads and the timers, which are no child's cost.
    sleepers(10).await;
    let (count, before) = (scale.of(1_000_000), resident_bytes());
    (sleepers(count).await.resident_bytes - before) / count as f64
}

async fn in_scope(count: u64) -> Observed {
    scope(async |s| {
        let parent = s.launch(Coscope::join_all((0..count).map(|_| sleeper::<Coscope>())));
        observe::<Coscope>(count, async {
            parent.cancel_and_join().await;
            assert_eq!(parent.state(), JobState::Cancelled);
        })
        .await
    })
    .await
}

async fn in_join_set(count: u64) -> Observed {
    let mut set: tokio::task::JoinSet<_> = (0..count).map(|_| sleeper::<TokioSpawn>()).collect();
    observe::<TokioSpawn>(count, async {
        set.abort_all();
        while let Some(joined) = set.join_next().await {
            assert!(joined.is_err_and(|error| error.is_cancelled()));
        }
    })
    .await
}

async fn in_smol(count: u64) -> Observed {
    let tasks: Vec<_> = (0..count).map(|_| SMOL.spawn(sleeper::<Smol>())).collect();
    observe::<Smol>(count, async {
        for task in tasks {
            assert!(task.cancel().await.is_none());
        }
    })
    .await
}

async fn sleeper<R: Suspend>() {
    STARTED.fetch_add(1, Ordering::Relaxed);
    R::sleep(Duration::from_secs(3600)).await;
}

/// Waits until `count` children are asleep, and then times `cancel_all`.
async fn observe<R: Suspend>(count: u64, cancel_all: impl Future<Output = ()>) -> Observed {
    while STARTED.load(Ordering::Relaxed) < count {
        R::sleep(Duration::from_millis(5)).await;
    }
    // The last ones are counted before they suspend.
    R::sleep(Duration::from_millis(20)).await;
    assert_eq!(STARTED.swap(0, Ordering::Relaxed), count);
    Observed { resident_bytes: resident_bytes(), nanos_per_cancel: timed(count, cancel_all).await }
}

fn resident_bytes() -> f64 {
    memory_stats::memory_stats().expect("this system reports memory use").physical_mem as f64
}
