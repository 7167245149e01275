//! One of 2000 children that compute for 20 to 2000 µs each.

use std::hint::black_box;

use rayon::prelude::*;

use super::{Impl, Workload};
use crate::hosts::{on_pool, on_rayon, on_tokio};
use crate::libraries::{Coscope, Library, TokioSpawn};
use crate::measure::{Scale, timed};

pub(super) const CPU_FANOUT: Workload = Workload::timed(
    "cpu_fanout",
    0.97,
    &[
        Impl("coscope", |scale| on_pool(run(scale, in_children::<Coscope>))),
        Impl("tokio", |scale| on_tokio(run(scale, in_children::<TokioSpawn>))),
        Impl("rayon", |scale| on_rayon(run(scale, in_rayon))),
    ],
)
.per("One of 2000 children that compute");

const FACTOR: u32 = 0x9E37_79B1;

/// A step is a multiplication that waits for the one before: three cycles, or 1 ns at 3 GHz.
const STEPS_PER_MICRO: u32 = 1000;

async fn run<F: Future<Output = u64>>(scale: Scale, sum: fn(u64) -> F) -> f64 {
    let count = scale.of(2000);
    let power = |child| u64::from(FACTOR.wrapping_pow(micros_for(child) * STEPS_PER_MICRO));
    let expected: u64 = (0..count).map(power).sum();
    timed(count, async { assert_eq!(sum(count).await, expected) }).await
}

async fn in_children<L: Library>(count: u64) -> u64 {
    L::sum((0..count).map(|child| async move { compute(micros_for(child)) })).await
}

async fn in_rayon(count: u64) -> u64 {
    // Items this long and uneven balance best when each can be stolen alone.
    let children = (0..count as usize).into_par_iter().with_max_len(1);
    children.map(|child| compute(micros_for(child as u64))).sum()
}

/// Scatters the children over 20 to 2000.
fn micros_for(child: u64) -> u32 {
    20 + (child * 1223 % 1981) as u32
}

pub(super) fn compute(micros: u32) -> u64 {
    compute_nanos(micros * STEPS_PER_MICRO)
}

/// Does a fixed amount of work: watching the clock would count time spent off the CPU as progress.
#[inline(never)]
pub(super) fn compute_nanos(steps: u32) -> u64 {
    (0..steps).fold(1_u32, |power, _| power.wrapping_mul(black_box(FACTOR))).into()
}
