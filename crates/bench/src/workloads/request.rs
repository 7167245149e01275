//! A timeout around three parallel children that yield once; 64 loops of 2000.

use std::time::Duration;

use super::{Impl, Workload, parallel_loops};
use crate::hosts::{on_pool, on_smol, on_smol_static, on_tokio};
use crate::libraries::{Coscope, JoinSet, Library, Smol, SmolStatic, Suspend, TokioSpawn};
use crate::measure::Scale;

pub(super) const REQUEST: Workload = Workload::timed(
    "request",
    2.5,
    &[
        Impl("coscope", |scale| on_pool(run::<Coscope>(scale))),
        Impl("smol", |scale| on_smol(run::<Smol>(scale))),
        Impl("JoinSet", |scale| on_tokio(run::<JoinSet>(scale))),
        // Not a peer, because its children would outlive the timeout.
        Impl("ref:tokio::spawn", |scale| on_tokio(run::<TokioSpawn>(scale))),
        Impl("ref:smol-static", |scale| on_smol_static(run::<SmolStatic>(scale))),
    ],
)
.per("A timeout around three children that yield");

pub(super) const HOSTED: Workload = Workload::timed(
    "hosted_request",
    2.0,
    &[
        Impl("coscope", |scale| on_tokio(run::<Coscope>(scale))),
        Impl("JoinSet", |scale| on_tokio(run::<JoinSet>(scale))),
        Impl("ref:watched", |scale| {
            let _watch = coscope::debug::watch();
            on_tokio(run::<Coscope>(scale))
        }),
    ],
)
.per("`request` inside tokio");

async fn run<L: Library>(scale: Scale) -> f64 {
    let request = || async {
        assert_eq!(L::Runtime::timeout(Duration::from_secs(10), fan_out::<L>()).await, Some(3));
    };
    parallel_loops::<L, _>(64, scale.of(2000), request).await
}

/// Gives 3.
pub(super) fn fan_out<L: Library>() -> impl Future<Output = u64> + Send {
    L::sum_few([0, 1, 2].map(|part| async move {
        L::Runtime::yield_now().await;
        part
    }))
}
