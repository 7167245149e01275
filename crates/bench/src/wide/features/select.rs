//! One operation is one value, taken from whichever channel has one. A producer feeds them in turn.

use coscope::channel::{self, Receiver};
use coscope::select::{Selected, any, select};
use futures_util::{StreamExt, stream};
use tokio::sync::mpsc;

use super::{Feature, beside_child, beside_task, each, numbers};

pub(super) const FEATURES: &[Feature] = &[
    Feature::repeated("select_2", |run| run.time(of_two), "select!", |run| run.time(by_macro)),
    Feature::repeated("select_100", |run| run.time(of_many), "SelectAll", |run| run.time(merged)),
];

const CAPACITY: usize = 64;
const MANY: usize = 100;

/// A producer, the receivers, and senders that keep them open until the consumer has ended.
macro_rules! fed {
    ($n:expr, $count:expr, $bounded:path) => {{
        let (senders, receivers): (Vec<_>, Vec<_>) =
            (0..$count).map(|_| $bounded(CAPACITY)).unzip();
        let open = senders.clone();
        let producer = async move {
            for number in numbers($n) {
                senders[number as usize % $count].send(number).await.unwrap();
            }
        };
        (producer, receivers, open)
    }};
}

async fn of_two(n: u64) -> u64 {
    let (producer, receivers, _open) = fed!(n, 2, channel::bounded);
    let next = |_| async {
        match select((receivers[0].on_recv(), receivers[1].on_recv())).await {
            Selected::First(number) | Selected::Second(number) => number.unwrap(),
        }
    };
    beside_child(producer, each(n, next)).await
}

async fn of_many(n: u64) -> u64 {
    let (producer, receivers, _open) = fed!(n, MANY, channel::bounded);
    let next = |_| async { select(any(receivers.iter().map(Receiver::on_recv))).await.1.unwrap() };
    beside_child(producer, each(n, next)).await
}

async fn by_macro(n: u64) -> u64 {
    let (producer, receivers, _open) = fed!(n, 2, mpsc::channel);
    let [mut first, mut second] = receivers.try_into().unwrap();
    let consumer = async {
        let mut sum = 0;
        for _ in 0..n {
            sum += tokio::select! {
                biased;
                number = first.recv() => number.unwrap(),
                number = second.recv() => number.unwrap(),
            };
        }
        sum
    };
    beside_task(producer, consumer).await
}

/// The merged stream lasts, so unlike a select it does not visit each channel for each value.
async fn merged(n: u64) -> u64 {
    let (producer, receivers, _open) = fed!(n, MANY, mpsc::channel);
    let streams = receivers.into_iter().map(|mut one| stream::poll_fn(move |cx| one.poll_recv(cx)));
    let taken = stream::select_all(streams).take(n as usize);
    beside_task(producer, taken.fold(0, |sum, number| async move { sum + number })).await
}
