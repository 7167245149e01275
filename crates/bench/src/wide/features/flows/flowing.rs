//! Coscope's side of each row.

use std::future::ready;
use std::hint::black_box;

use coscope::Dispatcher;
use coscope::channel::Overflow;
use coscope::flow::{self, Flow, MutableSharedFlow, MutableStateFlow, Never, SharedBuilder};

use super::{AT_ONCE, CAPACITY, LONG, PERIOD, add, halves, later, opaque, pair_verdict};
use crate::wide::features::{beside_child, step};
use crate::wide::run::sum_to;

fn source(n: u64) -> impl Flow<Item = u64, Error = Never> + Send {
    flow::iter(opaque(n))
}

fn block(n: u64) -> impl Flow<Item = u64, Error = Never> + Send {
    flow::flow(async move |out| {
        for number in opaque(n) {
            out.emit(number).await;
        }
    })
}

pub(super) async fn state_set(n: u64) -> u64 {
    let state = MutableStateFlow::new(0);
    opaque(n).for_each(|number| state.set(number));
    sum_to(state.get())
}

pub(super) async fn state_set_watched(n: u64) -> u64 {
    let state = MutableStateFlow::new(0);
    let watcher = state.subscribe().filter(|&number| number > 0).fold(0, later);
    let writer = async move {
        for number in opaque(n) {
            state.set(step(number).await);
        }
    };
    sum_to(beside_child(writer, watcher).await)
}

pub(super) async fn state_get(n: u64) -> u64 {
    let state = MutableStateFlow::new(1);
    opaque(n).map(|number| number * black_box(&state).get()).sum()
}

async fn emit_all(shared: MutableSharedFlow<u64>, n: u64) {
    for number in opaque(n) {
        shared.emit(number).await;
    }
}

pub(super) async fn shared_flow(n: u64) -> u64 {
    let shared = SharedBuilder::new().buffer(CAPACITY).on_overflow(Overflow::DropOldest).build();
    let subscriber = shared.subscribe().fold(0, later);
    sum_to(beside_child(emit_all(shared, n), subscriber).await)
}

pub(super) async fn shared_flow_waiting(n: u64) -> u64 {
    let shared = MutableSharedFlow::new(CAPACITY);
    let subscriber = shared.subscribe().fold(0, add);
    beside_child(emit_all(shared, n), subscriber).await
}

pub(super) async fn buffer(n: u64) -> u64 {
    source(n).buffer(CAPACITY).fold(0, add).await
}

pub(super) async fn conflate(n: u64) -> u64 {
    sum_to(source(n).conflate().fold(0, later).await)
}

pub(super) async fn flow_on(n: u64) -> u64 {
    source(n).flow_on(Dispatcher::cpu()).fold(0, add).await
}

pub(super) async fn flow_on_io(n: u64) -> u64 {
    source(n).flow_on(Dispatcher::io()).fold(0, add).await
}

pub(super) async fn channel_flow(n: u64) -> u64 {
    let sent = flow::channel_flow(async move |out| {
        for number in opaque(n) {
            out.send(number).await;
        }
    });
    sent.fold(0, add).await
}

pub(super) async fn merge(n: u64) -> u64 {
    let [odd, even] = halves(n).map(flow::iter);
    odd.merge(even).fold(0, add).await
}

pub(super) async fn zip(n: u64) -> u64 {
    source(n).zip(source(n)).map(|(left, right)| (left + right) / 2).fold(0, add).await
}

pub(super) async fn combine(n: u64) -> u64 {
    pair_verdict(source(n).combine(source(n)).fold((0, 0), |_, pair| black_box(pair)).await)
}

pub(super) async fn flat_map(n: u64) -> u64 {
    source(n).flat_map(|number| flow::iter([number])).fold(0, add).await
}

pub(super) async fn flat_map_merge(n: u64) -> u64 {
    let inner = |number| flow::from_async(move || step(number));
    source(n).flat_map_merge(AT_ONCE, inner).fold(0, add).await
}

pub(super) async fn flat_map_latest(n: u64) -> u64 {
    let inner = |number| flow::from_async(move || step(number));
    sum_to(source(n).flat_map_latest(inner).fold(0, later).await)
}

pub(super) async fn try_map_latest(n: u64) -> u64 {
    let results = source(n).try_map_latest(async |number| Ok::<_, ()>(step(number).await));
    sum_to(results.fold(0, later).await.unwrap())
}

pub(super) async fn take_while_async(n: u64) -> u64 {
    source(n).take_while_async(|number| ready(number > 0)).fold(0, add).await
}

pub(super) async fn scan_async(n: u64) -> u64 {
    source(n)
        .scan_async(0, |sum, number| ready(sum + number))
        .fold(0, |_, sum| black_box(sum))
        .await
}

pub(super) async fn fold_async(n: u64) -> u64 {
    source(n).fold_async(0, |sum, number| ready(sum + number)).await
}

/// Only this side would give the values back if it were stopped early.
pub(super) async fn channel_merge(n: u64) -> u64 {
    let [odd, even] = halves(n).map(|half| {
        let (sender, receiver) = coscope::channel::unbounded();
        half.for_each(|number| sender.try_send(number).unwrap());
        flow::from_channel(receiver)
    });
    odd.merge(even).fold(0, add).await.unwrap()
}

pub(super) async fn combine_five(n: u64) -> u64 {
    let all = flow::combine((source(n), source(n), source(n), source(n), source(n)));
    pair_verdict(all.fold((0, 0), |_, all| (black_box(all).0, all.4)).await)
}

pub(super) async fn map_async(n: u64) -> u64 {
    source(n).map_async(ready).fold(0, add).await
}

pub(super) async fn map_concurrent(n: u64) -> u64 {
    source(n).map_concurrent(AT_ONCE, step).fold(0, add).await
}

pub(super) async fn map_unordered(n: u64) -> u64 {
    source(n).map_unordered(AT_ONCE, step).fold(0, add).await
}

pub(super) async fn debounce(n: u64) -> u64 {
    sum_to(source(n).debounce(LONG).fold(0, later).await)
}

/// What comes out depends on the clock, so the sum is of what goes in.
pub(super) async fn sample(n: u64) -> u64 {
    let mut sum = 0;
    source(n).on_each(|number| sum += number).sample(PERIOD).fold(0, later).await;
    sum
}

pub(super) async fn throttle(n: u64) -> u64 {
    let mut sum = 0;
    let passed = source(n).on_each(|number| sum += number).throttle(PERIOD, Overflow::DropLatest);
    assert!(passed.fold(0, later).await > 0);
    sum
}

pub(super) async fn batch(n: u64) -> u64 {
    source(n).batch(CAPACITY, LONG).map(|batch| batch.iter().sum()).fold(0, add).await
}

pub(super) async fn flow_timeout(n: u64) -> u64 {
    source(n).timeout(LONG).fold(0, add).await.expect("no value is late")
}

pub(super) async fn with_cursor(n: u64) -> u64 {
    let read = block(n).with_cursor(async |numbers| {
        let mut sum = 0;
        while let Some(number) = numbers.next().await {
            sum += number;
        }
        sum
    });
    read.await
}

pub(super) async fn into_stream(n: u64) -> u64 {
    super::streaming::read_all(block(n).into_stream()).await
}
