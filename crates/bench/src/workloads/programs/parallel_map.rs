//! An ordered map over 200,000 items, 64 at a time and in parallel. Each computes for 500 ns.

use coscope::{fan_out, in_parallel};
use futures_util::{StreamExt, stream};

use super::load::work;
use super::sides;
use crate::libraries::Library;
use crate::measure::{Scale, timed};
use crate::workloads::Workload;
use crate::workloads::compute::compute_nanos;

pub(in crate::workloads) const PARALLEL_MAP: Workload =
    Workload::timed("parallel_map", 2.0, sides!(run, FanOut, Buffered))
        .per("An item of an ordered parallel map, of 500 ns")
        .with_calls(1);

const AT_ONCE: usize = 64;

trait Mapper: 'static {
    /// Gives `consume` the work of each of `0..count`, in order.
    fn map(count: u64, consume: impl FnMut(u64) + Send) -> impl Future<Output = ()> + Send;
}

async fn map_one(item: u64) -> u64 {
    std::hint::black_box(compute_nanos(500));
    work();
    item
}

async fn run<L: Library, M: Mapper>(scale: Scale) -> f64 {
    let count = scale.of(200_000);
    let mapping = async move {
        let mut next = 0;
        M::map(count, |item| assert_eq!(item, std::mem::replace(&mut next, item + 1))).await;
        next
    };
    timed(count, async { assert_eq!(L::sum_few([mapping]).await, count) }).await
}

struct FanOut;

impl Mapper for FanOut {
    async fn map(count: u64, consume: impl FnMut(u64) + Send) {
        fan_out(0..count, AT_ONCE, |item| in_parallel(map_one(item))).for_each(consume).await;
    }
}

struct Buffered;

impl Mapper for Buffered {
    async fn map(count: u64, mut consume: impl FnMut(u64) + Send) {
        let mut done =
            stream::iter(0..count).map(|item| tokio::spawn(map_one(item))).buffered(AT_ONCE);
        while let Some(item) = done.next().await {
            consume(item.expect("the work does not panic"));
        }
    }
}
