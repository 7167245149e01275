//! 100 coroutines yield 10,000 times each.

use super::{Impl, Workload, parallel_loops};
use crate::hosts::{on_main, on_pool, on_smol, on_tokio};
use crate::libraries::{Coscope, Library, Smol, Suspend, TokioSpawn};
use crate::measure::Scale;

pub(super) const YIELD: Workload = Workload::timed(
    "yield",
    2.0,
    &[
        Impl("coscope", |scale| on_pool(run::<Coscope>(scale))),
        Impl("tokio", |scale| on_tokio(run::<TokioSpawn>(scale))),
        Impl("smol", |scale| on_smol(run::<Smol>(scale))),
        Impl("ref:coscope-main", |scale| on_main(run::<Coscope>(scale))),
        Impl("ref:coscope-hosted", |scale| on_tokio(run::<Coscope>(scale))),
    ],
)
.per("One yield, among 100 coroutines");

async fn run<L: Library>(scale: Scale) -> f64 {
    parallel_loops::<L, _>(100, scale.of(10_000), L::Runtime::yield_now).await
}
