//! A parent starts one call in a child, makes another itself, and adds their values; one loop of 50,000.

use super::load::{loops, work};
use super::sides;
use crate::libraries::Library;
use crate::measure::Scale;
use crate::workloads::{Workload, parallel_loops};

pub(in crate::workloads) const FORK_JOIN: Workload =
    Workload::timed("fork_join", 2.0, sides!(run, Scoped, Spawned))
        .per("A call in a child, beside one that its parent makes")
        .with_calls(2);

trait Fork: 'static {
    /// Gives the sum of `call(1)` and `call(2)`.
    fn both() -> impl Future<Output = u64> + Send;
}

async fn call(part: u64) -> u64 {
    work();
    part
}

async fn run<L: Library, F: Fork>(scale: Scale) -> f64 {
    let both = || async { assert_eq!(F::both().await, 3) };
    parallel_loops::<L, _>(loops(1), scale.of(50_000), both).await
}

struct Scoped;

impl Fork for Scoped {
    fn both() -> impl Future<Output = u64> + Send {
        coscope::scope(async |s| {
            let child = s.spawn(call(1));
            call(2).await + child.await
        })
    }
}

struct Spawned;

impl Fork for Spawned {
    async fn both() -> u64 {
        let child = tokio::spawn(call(1));
        call(2).await + child.await.expect("the call does not panic")
    }
}
