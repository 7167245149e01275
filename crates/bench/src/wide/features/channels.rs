//! One operation is one value sent, of `n` through a new channel with one sender and one receiver.

use std::hint::black_box;

use coscope::channel::{self, Builder, Overflow, Receiver, Sender};
use coscope::{blocking, join};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::mpsc::error::TrySendError;
use tokio::sync::{broadcast, mpsc, watch};

use super::{Feature, beside_child, beside_task, numbers};
use crate::wide::run::sum_to;

/// Lists each kind twice: with values of one word, and as `_1k` with values of 1 KiB.
macro_rules! with_both_values {
    ($($name:literal: $coscope:ident, $peer:literal: $tokio:ident;)*) => {
        &[$(
            Feature::sized($name, |run| run.time($coscope::<1>), $peer, |run| run.time($tokio::<1>)),
            Feature::sized(
                concat!($name, "_1k"),
                |run| run.time($coscope::<128>),
                $peer,
                |run| run.time($tokio::<128>),
            ),
        )*]
    };
}

pub(super) const FEATURES: &[Feature] = with_both_values! {
    "rendezvous": rendezvous, "mpsc(1)": mpsc_of_one;
    "bounded": bounded, "mpsc(64)": mpsc_bounded;
    "unbounded": unbounded, "mpsc unbounded": mpsc_unbounded;
    "conflated": conflated, "watch": watched;
    "drop_oldest": drop_oldest, "broadcast(64)": lagging;
    "drop_latest": drop_latest, "mpsc try_send": mpsc_if_room;
    "blocking_sender": blocking_sender, "blocking_send": mpsc_blocking;
    "recv_many": in_batches, "mpsc recv_many": mpsc_in_batches;
};

const CAPACITY: usize = 64;

/// `W` words, each of which is its number.
type Value<const W: usize> = [u64; W];

/// What has arrived, which must be in order. Each way to end gives `sum_to(n)` only if it is right.
#[derive(Default)]
struct Tally {
    sum: u64,
    count: u64,
    last: u64,
}

impl Tally {
    fn add<const W: usize>(&mut self, value: Value<W>) {
        let number = black_box(&value)[W - 1];
        assert!(number > self.last, "{number} came after {}", self.last);
        *self = Self { sum: self.sum + number, count: self.count + 1, last: number };
    }

    fn has_all(self, _: u64) -> u64 {
        self.sum
    }

    fn has_last(self, _: u64) -> u64 {
        sum_to(self.last)
    }

    fn has_a_bufferful(self, n: u64) -> u64 {
        if self.count >= n.min(CAPACITY as u64) { sum_to(n) } else { 0 }
    }
}

/// The tally of a receiver, until it closes. The receivers share a method name, and no trait.
macro_rules! drain {
    ($receiver:ident) => {{
        let mut tally = Tally::default();
        while let Some(value) = $receiver.recv().await.into_iter().next() {
            tally.add(value);
        }
        tally
    }};
}

async fn pipe<const W: usize>(
    n: u64,
    (sender, receiver): (Sender<Value<W>>, Receiver<Value<W>>),
    verdict: fn(Tally, u64) -> u64,
) -> u64 {
    let producer = async move {
        for number in numbers(n) {
            assert!(sender.send([number; W]).await.is_ok());
        }
    };
    beside_child(producer, async { verdict(drain!(receiver), n) }).await
}

async fn rendezvous<const W: usize>(n: u64) -> u64 {
    pipe::<W>(n, channel::rendezvous(), Tally::has_all).await
}

async fn bounded<const W: usize>(n: u64) -> u64 {
    pipe::<W>(n, channel::bounded(CAPACITY), Tally::has_all).await
}

async fn unbounded<const W: usize>(n: u64) -> u64 {
    pipe::<W>(n, channel::unbounded(), Tally::has_all).await
}

async fn conflated<const W: usize>(n: u64) -> u64 {
    pipe::<W>(n, channel::conflated(), Tally::has_last).await
}

async fn drop_oldest<const W: usize>(n: u64) -> u64 {
    let ends = Builder::new(CAPACITY).on_overflow(Overflow::DropOldest).build();
    pipe::<W>(n, ends, Tally::has_last).await
}

async fn drop_latest<const W: usize>(n: u64) -> u64 {
    let ends = Builder::new(CAPACITY).on_overflow(Overflow::DropLatest).build();
    pipe::<W>(n, ends, Tally::has_a_bufferful).await
}

async fn blocking_sender<const W: usize>(n: u64) -> u64 {
    let (sender, receiver) = channel::bounded(CAPACITY);
    let send = move || numbers(n).for_each(|i| assert!(sender.send_blocking([i; W]).is_ok()));
    join((blocking(send), async { drain!(receiver).sum })).await.1
}

/// Receives up to a bufferful at a time. `$has_more` tells that from the end.
macro_rules! batched {
    ($n:ident, $bounded:path, $beside:ident, $has_more:expr) => {{
        #[allow(unused_mut, reason = "only tokio's receiver needs it")]
        let (sender, mut receiver) = $bounded(CAPACITY);
        let producer = async move {
            for number in numbers($n) {
                assert!(sender.send([number; W]).await.is_ok());
            }
        };
        let consumer = async {
            let (mut tally, mut batch) = (Tally::default(), Vec::new());
            while $has_more(&receiver.recv_many(&mut batch, CAPACITY).await) {
                batch.drain(..).for_each(|value| tally.add(value));
            }
            tally.sum
        };
        $beside(producer, consumer).await
    }};
}

async fn in_batches<const W: usize>(n: u64) -> u64 {
    batched!(n, channel::bounded, beside_child, Result::is_ok)
}

async fn mpsc_in_batches<const W: usize>(n: u64) -> u64 {
    batched!(n, mpsc::channel, beside_task, |&count| count > 0)
}

async fn mpsc_pipe<const W: usize>(n: u64, capacity: usize) -> u64 {
    let (sender, mut receiver) = mpsc::channel(capacity);
    let producer = async move {
        for number in numbers(n) {
            assert!(sender.send([number; W]).await.is_ok());
        }
    };
    beside_task(producer, async { drain!(receiver).sum }).await
}

async fn mpsc_of_one<const W: usize>(n: u64) -> u64 {
    mpsc_pipe::<W>(n, 1).await
}

async fn mpsc_bounded<const W: usize>(n: u64) -> u64 {
    mpsc_pipe::<W>(n, CAPACITY).await
}

/// For the senders that never wait. `send` says whether the channel was open.
async fn send_all<const W: usize>(n: u64, send: impl Fn(Value<W>) -> bool) {
    numbers(n).for_each(|number| assert!(send([number; W])));
}

async fn mpsc_unbounded<const W: usize>(n: u64) -> u64 {
    let (sender, mut receiver) = mpsc::unbounded_channel();
    let producer = send_all::<W>(n, move |value| sender.send(value).is_ok());
    beside_task(producer, async { drain!(receiver).sum }).await
}

async fn mpsc_if_room<const W: usize>(n: u64) -> u64 {
    let (sender, mut receiver) = mpsc::channel(CAPACITY);
    let send = move |value| !matches!(sender.try_send(value), Err(TrySendError::Closed(_)));
    beside_task(send_all::<W>(n, send), async { drain!(receiver).has_a_bufferful(n) }).await
}

async fn watched<const W: usize>(n: u64) -> u64 {
    let (sender, mut receiver) = watch::channel([0; W]);
    let consumer = async {
        let mut tally = Tally::default();
        while receiver.changed().await.is_ok() {
            tally.add(*receiver.borrow_and_update());
        }
        tally.has_last(n)
    };
    beside_task(send_all(n, move |value| sender.send(value).is_ok()), consumer).await
}

async fn lagging<const W: usize>(n: u64) -> u64 {
    let (sender, mut receiver) = broadcast::channel(CAPACITY);
    let consumer = async {
        let mut tally = Tally::default();
        loop {
            match receiver.recv().await {
                Ok(value) => tally.add::<W>(value),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return tally.has_last(n),
            }
        }
    };
    beside_task(send_all(n, move |value| sender.send(value).is_ok()), consumer).await
}

async fn mpsc_blocking<const W: usize>(n: u64) -> u64 {
    let (sender, mut receiver) = mpsc::channel(CAPACITY);
    let send = move || numbers(n).for_each(|i| assert!(sender.blocking_send([i; W]).is_ok()));
    let producer = tokio::task::spawn_blocking(send);
    let sum = drain!(receiver).sum;
    producer.await.expect("the producer does not panic");
    sum
}
