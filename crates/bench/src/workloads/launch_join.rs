//! One of 100,000 empty children of a scope.

use super::{Impl, Workload};
use crate::hosts::{on_pool, on_smol, on_smol_static, on_tokio};
use crate::libraries::{Coscope, JoinSet, Library, Smol, SmolStatic, TokioSpawn};
use crate::measure::{Scale, timed};

pub(super) const LAUNCH_JOIN: Workload = Workload::timed(
    "launch_join",
    2.0,
    &[
        Impl("coscope", |scale| on_pool(run::<Coscope>(scale))),
        Impl("smol", |scale| on_smol(run::<Smol>(scale))),
        Impl("tokio::spawn", |scale| on_tokio(run::<TokioSpawn>(scale))),
        Impl("JoinSet", |scale| on_tokio(run::<JoinSet>(scale))),
        Impl("ref:smol-static", |scale| on_smol_static(run::<SmolStatic>(scale))),
    ],
)
.per("One of 100,000 empty children");

pub(super) const HOSTED: Workload = Workload::timed(
    "hosted_launch_join",
    3.0,
    &[
        Impl("coscope", |scale| on_tokio(run::<Coscope>(scale))),
        Impl("JoinSet", |scale| on_tokio(run::<JoinSet>(scale))),
    ],
)
.per("`launch_join` inside tokio");

async fn run<L: Library>(scale: Scale) -> f64 {
    let count = scale.of(100_000);
    timed(count, L::join_all((0..count).map(|_| async {}))).await
}
