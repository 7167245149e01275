//! Each row with tokio's channels, `futures`, `tokio-stream` and `async-stream`.

use std::future::ready;
use std::hint::black_box;
use std::pin::pin;

use futures_util::future::{Either, Fuse, FusedFuture};
use futures_util::stream::{self, Stream};
use futures_util::{FutureExt, StreamExt as Futures};
use tokio::sync::broadcast::error::RecvError;
use tokio::sync::{broadcast, mpsc, watch};
use tokio::time::{Instant, interval_at, sleep};
use tokio_stream::StreamExt as Tokio;
use tokio_stream::wrappers::ReceiverStream;

use super::{AT_ONCE, CAPACITY, LONG, PERIOD, add, halves, later, opaque, pair_verdict};
use crate::wide::features::{beside_task, step};
use crate::wide::run::sum_to;

fn source(n: u64) -> impl Stream<Item = u64> + Send + Unpin {
    stream::iter(opaque(n))
}

fn total(numbers: impl Stream<Item = u64>) -> impl Future<Output = u64> {
    Tokio::fold(numbers, 0, add)
}

pub(super) async fn read_all(numbers: impl Stream<Item = u64>) -> u64 {
    let (mut numbers, mut sum) = (pin!(numbers), 0);
    while let Some(number) = Futures::next(&mut numbers).await {
        sum += number;
    }
    sum
}

/// Like a state flow, it skips a value that equals the present one.
fn set(state: &watch::Sender<u64>, number: u64) {
    state.send_if_modified(|present| std::mem::replace(present, number) != number);
}

async fn last_watched(mut watcher: watch::Receiver<u64>) -> u64 {
    let mut last = 0;
    while watcher.changed().await.is_ok() {
        last = later(last, *watcher.borrow_and_update());
    }
    last
}

pub(super) async fn state_set(n: u64) -> u64 {
    let state = watch::Sender::new(0);
    opaque(n).for_each(|number| set(&state, number));
    sum_to(*state.borrow())
}

pub(super) async fn state_set_watched(n: u64) -> u64 {
    let (state, watcher) = watch::channel(0);
    let writer = async move {
        for number in opaque(n) {
            set(&state, step(number).await);
        }
    };
    sum_to(beside_task(writer, last_watched(watcher)).await)
}

pub(super) async fn state_get(n: u64) -> u64 {
    let state = watch::Sender::new(1);
    opaque(n).map(|number| number * *black_box(&state).borrow()).sum()
}

pub(super) async fn shared_flow(n: u64) -> u64 {
    let (sender, mut receiver) = broadcast::channel(CAPACITY);
    let emitter = async move { opaque(n).for_each(|number| assert!(sender.send(number).is_ok())) };
    let subscriber = async {
        let mut last = 0;
        loop {
            match receiver.recv().await {
                Ok(number) => last = later(last, number),
                Err(RecvError::Lagged(_)) => {}
                Err(RecvError::Closed) => return last,
            }
        }
    };
    sum_to(beside_task(emitter, subscriber).await)
}

pub(super) async fn shared_flow_waiting(n: u64) -> u64 {
    let (sender, receiver) = async_broadcast::broadcast(CAPACITY);
    let emitter = async move {
        for number in opaque(n) {
            assert!(sender.broadcast_direct(number).await.is_ok());
        }
    };
    beside_task(emitter, total(receiver)).await
}

async fn send_all(sender: mpsc::Sender<u64>, n: u64) {
    for number in opaque(n) {
        assert!(sender.send(number).await.is_ok());
    }
}

pub(super) async fn buffer(n: u64) -> u64 {
    let (sender, receiver) = mpsc::channel(CAPACITY);
    beside_task(send_all(sender, n), total(ReceiverStream::new(receiver))).await
}

pub(super) async fn conflate(n: u64) -> u64 {
    let (sender, receiver) = watch::channel(0);
    let producer = async move { opaque(n).for_each(|number| assert!(sender.send(number).is_ok())) };
    sum_to(beside_task(producer, last_watched(receiver)).await)
}

pub(super) use buffer as flow_on;

pub(super) async fn flow_on_io(n: u64) -> u64 {
    let (sender, receiver) = mpsc::channel(CAPACITY);
    let send = move || opaque(n).for_each(|number| assert!(sender.blocking_send(number).is_ok()));
    let producer = tokio::task::spawn_blocking(send);
    let sum = total(ReceiverStream::new(receiver)).await;
    producer.await.expect("the producer does not panic");
    sum
}

pub(super) async fn channel_flow(n: u64) -> u64 {
    let (sender, receiver) = mpsc::channel(CAPACITY);
    tokio::join!(send_all(sender, n), total(ReceiverStream::new(receiver))).1
}

pub(super) async fn merge(n: u64) -> u64 {
    let [odd, even] = halves(n).map(stream::iter);
    total(odd.merge(even)).await
}

pub(super) async fn zip(n: u64) -> u64 {
    total(Tokio::map(source(n).zip(source(n)), |(left, right)| (left + right) / 2)).await
}

pub(super) async fn combine(n: u64) -> u64 {
    let (mut left, mut right) = (None, None);
    let sides = Tokio::map(source(n), Either::Left).merge(Tokio::map(source(n), Either::Right));
    let pairs = Tokio::filter_map(sides, |side| {
        match side {
            Either::Left(number) => left = Some(number),
            Either::Right(number) => right = Some(number),
        }
        left.zip(right)
    });
    pair_verdict(Tokio::fold(pairs, (0, 0), |_, pair| black_box(pair)).await)
}

pub(super) async fn flat_map(n: u64) -> u64 {
    total(source(n).flat_map(|number| stream::iter([number]))).await
}

pub(super) async fn flat_map_merge(n: u64) -> u64 {
    let inner = |number| Box::pin(stream::once(step(number)));
    total(source(n).flat_map_unordered(AT_ONCE, inner)).await
}

pub(super) async fn flat_map_latest(n: u64) -> u64 {
    let (mut outer, mut inner, mut last) = (source(n), pin!(Fuse::terminated()), 0);
    loop {
        tokio::select! {
            biased;
            number = &mut inner, if !inner.is_terminated() => last = later(last, number),
            Some(number) = Futures::next(&mut outer) => inner.set(step(number).fuse()),
            else => return sum_to(last),
        }
    }
}

/// With a `select!` loop, a call that can fail costs no more.
pub(super) async fn try_map_latest(n: u64) -> u64 {
    flat_map_latest(n).await
}

pub(super) async fn take_while_async(n: u64) -> u64 {
    total(Futures::take_while(source(n), |&number| ready(number > 0))).await
}

pub(super) async fn scan_async(n: u64) -> u64 {
    let sums = source(n).scan(0, |sum, number| {
        *sum += number;
        ready(Some(*sum))
    });
    Tokio::fold(sums, 0, |_, sum| black_box(sum)).await
}

pub(super) async fn fold_async(n: u64) -> u64 {
    Futures::fold(source(n), 0, |sum, number| ready(sum + number)).await
}

pub(super) async fn channel_merge(n: u64) -> u64 {
    let [odd, even] = halves(n).map(|half| {
        let (sender, receiver) = mpsc::unbounded_channel();
        half.for_each(|number| sender.send(number).unwrap());
        tokio_stream::wrappers::UnboundedReceiverStream::new(receiver)
    });
    total(odd.merge(even)).await
}

pub(super) async fn combine_five(n: u64) -> u64 {
    let mut latest = [0; 5];
    let sides = (0..5).map(|side| Tokio::map(source(n), move |number| (side, number)));
    let all = Tokio::filter_map(stream::select_all(sides), |(side, number)| {
        latest[side] = number;
        (!latest.contains(&0)).then_some(latest)
    });
    pair_verdict(Tokio::fold(all, (0, 0), |_, all| (black_box(all)[0], all[4])).await)
}

pub(super) async fn map_async(n: u64) -> u64 {
    total(Futures::then(source(n), ready)).await
}

pub(super) async fn map_concurrent(n: u64) -> u64 {
    total(Futures::map(source(n), step).buffered(AT_ONCE)).await
}

pub(super) async fn map_unordered(n: u64) -> u64 {
    total(Futures::map(source(n), step).buffer_unordered(AT_ONCE)).await
}

pub(super) async fn debounce(n: u64) -> u64 {
    let (mut numbers, mut quiet, mut waiting, mut last) = (source(n), pin!(sleep(LONG)), None, 0);
    loop {
        tokio::select! {
            biased;
            next = Futures::next(&mut numbers) => {
                let Some(number) = next else { break };
                waiting = Some(number);
                quiet.as_mut().reset(Instant::now() + LONG);
            }
            () = &mut quiet, if waiting.is_some() => last = waiting.take().into_iter().fold(last, later),
        }
    }
    sum_to(waiting.into_iter().fold(last, later))
}

pub(super) async fn sample(n: u64) -> u64 {
    let (mut numbers, mut ticks) = (source(n), interval_at(Instant::now() + PERIOD, PERIOD));
    let (mut sum, mut waiting, mut last) = (0, None, 0);
    loop {
        tokio::select! {
            biased;
            _ = ticks.tick() => last = waiting.take().into_iter().fold(last, later),
            next = Futures::next(&mut numbers) => {
                let Some(number) = next else { return sum };
                (sum, waiting) = (sum + number, Some(number));
            }
        }
    }
}

pub(super) async fn throttle(n: u64) -> u64 {
    let (mut sum, mut opens) = (0, Instant::now());
    let passed = Tokio::filter(source(n), |number| {
        sum += number;
        let now = Instant::now();
        (now >= opens).then(|| opens = now + PERIOD).is_some()
    });
    assert!(Tokio::fold(passed, 0, later).await > 0);
    sum
}

pub(super) async fn batch(n: u64) -> u64 {
    total(Tokio::map(source(n).chunks_timeout(CAPACITY, LONG), |batch| batch.iter().sum())).await
}

pub(super) async fn flow_timeout(n: u64) -> u64 {
    total(Tokio::map(source(n).timeout(LONG), |number| number.expect("no value is late"))).await
}

pub(super) async fn with_cursor(n: u64) -> u64 {
    read_all(async_stream::stream! {
        for number in opaque(n) {
            yield number;
        }
    })
    .await
}

pub(super) use with_cursor as into_stream;
