//! Values through a cold flow, and from one emitter to many subscribers.

use std::hint::black_box;
use std::iter::once;

use coscope::flow::{Flow, MutableSharedFlow, flow};
use futures_util::future::Either;
use tokio::sync::mpsc;
use tokio_stream::StreamExt;

use super::{Impl, Workload};
use crate::hosts::{on_pool, on_tokio};
use crate::libraries::{Child, Coscope, Library, TokioSpawn};
use crate::measure::{Scale, timed};

const CAPACITY: usize = 64;

/// `black_box` keeps the compiler from replacing a whole chain with a formula.
fn numbers(count: u64) -> impl Flow<Item = u64, Error = coscope::flow::Never> + Send {
    flow(async move |out| {
        for number in 0..count {
            out.emit(black_box(number)).await;
        }
    })
}

fn sum_below(count: u64) -> u64 {
    count * (count - 1) / 2
}

/// The two libraries share their method names, and no trait.
macro_rules! chain {
    ($scale:expr, $numbers:expr) => {{
        let count = $scale.of(5_000_000);
        timed(count, async move {
            let evens = $numbers(count).map(|n| n * 3).filter(|n| n % 2 == 0);
            let sum = evens.fold(0, u64::wrapping_add).await;
            assert_eq!(sum, sum_below(count.div_ceil(2)).wrapping_mul(6));
        })
    }};
}

pub(super) const CHAIN: Workload = Workload::timed(
    "flow_chain",
    1.25,
    &[
        Impl("coscope", |s| on_pool(chain!(s, numbers))),
        Impl("async-stream", |s| on_tokio(chain!(s, streamed_numbers))),
        Impl("ref:coscope-hosted", |s| on_tokio(chain!(s, numbers))),
    ],
)
.per("A value through a `flow` block, `map`, `filter` and `fold`");

fn streamed_numbers(count: u64) -> impl tokio_stream::Stream<Item = u64> {
    async_stream::stream! {
        for number in 0..count {
            yield black_box(number);
        }
    }
}

pub(super) const BUFFER: Workload = Workload::timed(
    "flow_buffer",
    4.0,
    &[
        Impl("coscope", |s| on_pool(summed(s, buffered))),
        Impl("tokio mpsc", |s| on_tokio(summed(s, mpsc_from_task))),
        Impl("tokio mpsc, join!", |s| on_tokio(summed(s, mpsc_joined))),
        Impl("ref:coscope-hosted", |s| on_tokio(summed(s, buffered))),
    ],
)
.per("A value through `buffer(64)`");

async fn summed<F: Future<Output = u64>>(scale: Scale, sum: fn(u64) -> F) -> f64 {
    let count = scale.of(1_000_000);
    timed(count, async { assert_eq!(sum(count).await, sum_below(count)) }).await
}

async fn buffered(count: u64) -> u64 {
    numbers(count).buffer(CAPACITY).fold(0, |sum, number| sum + number).await
}

/// A producer, and the consumer that sums its values.
fn mpsc_sides(count: u64) -> (impl Child<()>, impl Child<u64>) {
    let (sender, mut receiver) = mpsc::channel(CAPACITY);
    let producer = async move {
        for number in 0..count {
            assert!(sender.send(black_box(number)).await.is_ok());
        }
    };
    let consumer = async move {
        let mut sum = 0;
        while let Some(number) = receiver.recv().await {
            sum += number;
        }
        sum
    };
    (producer, consumer)
}

async fn mpsc_from_task(count: u64) -> u64 {
    let (producer, consumer) = mpsc_sides(count);
    tokio::spawn(producer);
    consumer.await
}

async fn mpsc_joined(count: u64) -> u64 {
    let (producer, consumer) = mpsc_sides(count);
    tokio::join!(producer, consumer).1
}

const SUBSCRIBERS: u64 = 16;

/// tokio's own broadcast is no peer: it drops values for a slow subscriber, and cannot wait.
pub(super) const BROADCAST: Workload = Workload::timed(
    "broadcast",
    3.0,
    &[
        Impl("coscope", |s| on_pool(shared_flow(s.of(100_000)))),
        Impl("async-broadcast", |s| on_tokio(async_broadcast(s.of(100_000)))),
        Impl("ref:coscope-hosted", |s| on_tokio(shared_flow(s.of(100_000)))),
    ],
)
.per("A delivery to one of 16 subscribers, through 64 slots, none lost");

/// Every subscriber exists before the emitter starts, and gives the sum of what it got.
async fn deliveries<L: Library>(
    count: u64,
    subscribers: Vec<impl Child<u64>>,
    emitter: impl Child<u64>,
) -> f64 {
    let sides = subscribers.into_iter().map(Either::Left).chain(once(Either::Right(emitter)));
    let work = async { assert_eq!(L::sum(sides).await, SUBSCRIBERS * sum_below(count)) };
    timed(SUBSCRIBERS * count, work).await
}

async fn shared_flow(count: u64) -> f64 {
    let shared = MutableSharedFlow::new(CAPACITY);
    let subscribe = |_| shared.subscribe().fold(0, |sum, number: u64| sum + number);
    let subscribers = (0..SUBSCRIBERS).map(subscribe).collect();
    let emitter = async move {
        for number in 0..count {
            shared.emit(number).await;
        }
        0
    };
    deliveries::<Coscope>(count, subscribers, emitter).await
}

async fn async_broadcast(count: u64) -> f64 {
    let (sender, receiver) = async_broadcast::broadcast(CAPACITY);
    let add_up = |receiver: async_broadcast::Receiver<u64>| receiver.fold(0, |sum, n| sum + n);
    let subscribers = std::iter::repeat_n(receiver, SUBSCRIBERS as usize).map(add_up).collect();
    let emitter = async move {
        for number in 0..count {
            assert!(sender.broadcast_direct(number).await.is_ok());
        }
        0
    };
    deliveries::<TokioSpawn>(count, subscribers, emitter).await
}
