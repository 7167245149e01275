//! One node of a 10-way tree of scopes with a million leaves, summed.

use super::{Impl, Workload};
use crate::hosts::{on_main, on_pool, on_smol, on_smol_static, on_tokio};
use crate::libraries::{Coscope, JoinSet, Library, Smol, SmolStatic, TokioSpawn};
use crate::measure::{Scale, timed};

pub(super) const TREE: Workload = Workload::timed(
    "tree",
    4.0,
    &[
        Impl("coscope", |scale| on_pool(run::<Coscope>(scale))),
        Impl("smol", |scale| on_smol(run::<Smol>(scale))),
        Impl("tokio::spawn", |scale| on_tokio(run::<TokioSpawn>(scale))),
        Impl("JoinSet", |scale| on_tokio(run::<JoinSet>(scale))),
        Impl("ref:smol-static", |scale| on_smol_static(run::<SmolStatic>(scale))),
        Impl("ref:coscope-main", |scale| on_main(run::<Coscope>(scale))),
        Impl("ref:coscope-hosted", |scale| on_tokio(run::<Coscope>(scale))),
    ],
)
.per("A node of a 10-way tree of scopes, a million leaves");

const WAYS: u64 = 10;

async fn run<L: Library>(scale: Scale) -> f64 {
    let leaves = scale.of(1_000_000).max(WAYS);
    let work = async { assert_eq!(sum::<L>(0, leaves).await, leaves * (leaves - 1) / 2) };
    timed(descendants(leaves), work).await
}

#[expect(clippy::manual_async_fn, reason = "a recursive `async fn` is not inferred to be `Send`")]
fn sum<L: Library>(first: u64, leaves: u64) -> impl Future<Output = u64> + Send + 'static {
    async move {
        if leaves == 1 {
            return first;
        }
        L::sum(split(first, leaves).map(|(first, leaves)| sum::<L>(first, leaves))).await
    }
}

/// The first leaf and the size of each subtree. They are uneven unless `leaves` is a power of ten.
fn split(first: u64, leaves: u64) -> impl Iterator<Item = (u64, u64)> {
    let (size, larger) = (leaves / WAYS, leaves % WAYS);
    (0..leaves.min(WAYS))
        .map(move |way| (first + way * size + way.min(larger), size + u64::from(way < larger)))
}

fn descendants(leaves: u64) -> u64 {
    if leaves == 1 { 0 } else { split(0, leaves).map(|(_, leaves)| 1 + descendants(leaves)).sum() }
}
