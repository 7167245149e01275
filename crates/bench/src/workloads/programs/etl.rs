//! A pipeline: each value goes through one of 16 concurrent calls, which has a timeout and yields
//! once, and then into a batch of 100; 4 pipelines of 100,000.

use std::pin::pin;
use std::time::Duration;

use coscope::flow::{self, Flow};
use futures_util::{StreamExt, stream};

use super::load::{loops, work};
use super::{PATIENCE, sides};
use crate::libraries::Library;
use crate::measure::{Scale, timed};
use crate::workloads::Workload;

pub(in crate::workloads) const ETL: Workload =
    Workload::timed("etl", 2.0, sides!(run, Flows, Streams))
        .per("A value through concurrent calls with timeouts, and into a batch")
        .with_calls(1);

const AT_ONCE: usize = 16;
const BATCH: usize = 100;
const LINGER: Duration = Duration::from_millis(50);

trait Pipeline: 'static {
    /// Doubles each of `0..count`, and gives their sum.
    fn load(count: u64) -> impl Future<Output = u64> + Send;
}

async fn run<L: Library, P: Pipeline>(scale: Scale) -> f64 {
    let (pipelines, count) = (loops(4), scale.of(100_000));
    let all = L::sum((0..pipelines).map(move |_| P::load(count)));
    let expected = pipelines * count * (count - 1);
    timed(pipelines * count, async { assert_eq!(all.await, expected) }).await
}

struct Flows;

impl Pipeline for Flows {
    fn load(count: u64) -> impl Future<Output = u64> + Send {
        let enrich = |row| {
            coscope::with_timeout(PATIENCE, async move {
                coscope::yield_now().await;
                work();
                2 * row
            })
        };
        flow::iter(0..count)
            .map_concurrent(AT_ONCE, enrich)
            .map(|row| row.expect("it is in time"))
            .batch(BATCH, LINGER)
            .fold(0, |sum, batch| sum + batch.iter().sum::<u64>())
    }
}

struct Streams;

impl Pipeline for Streams {
    async fn load(count: u64) -> u64 {
        let enrich = |row| {
            tokio::time::timeout(PATIENCE, async move {
                tokio::task::yield_now().await;
                work();
                2 * row
            })
        };
        let rows = stream::iter(0..count).map(enrich).buffered(AT_ONCE);
        let rows = rows.map(|row| row.expect("it is in time"));
        let mut batches = pin!(tokio_stream::StreamExt::chunks_timeout(rows, BATCH, LINGER));
        let mut sum = 0;
        while let Some(batch) = batches.next().await {
            sum += batch.iter().sum::<u64>();
        }
        sum
    }
}
