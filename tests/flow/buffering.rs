//! Buffers, their policies, and how they fuse.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use coscope::channel::Overflow::{DropLatest, DropOldest};
use coscope::flow::{self, BoxFlow, Flow, Never, channel_flow};
use coscope::{Dispatcher, delay, scope, with_timeout};

use crate::fixtures::{after, breaking, timetable, trace};
use crate::support::ms;

/// How many values wait in what `build` puts after an endless source, when the collector is stuck.
async fn slots<F: Flow>(build: impl FnOnce(BoxFlow<'static, ()>) -> F) -> usize {
    let (source, made) = counted();
    let stuck = build(source).for_each_async(|_| delay(ms(100)));
    assert!(with_timeout(ms(10), stuck).await.is_err());
    // The collector has one, and the source is holding one out.
    made.load(Ordering::Relaxed) - 2
}

fn counted() -> (BoxFlow<'static, (), Never>, Arc<AtomicUsize>) {
    let made = Arc::new(AtomicUsize::new(0));
    let count = made.clone();
    (flow::iter(0..).map(move |_| _ = count.fetch_add(1, Ordering::Relaxed)).boxed(), made)
}

#[coscope::test]
async fn a_buffer_overlaps_making_with_using() {
    let made = |count, millis| flow::iter(1..=count).map_async(move |n| after(millis, n));
    assert_eq!(trace(made(3, 100), 300).await, "1@100 2@500 3@900 end@1200");
    assert_eq!(trace(made(3, 100).buffer(64), 300).await, "1@100 2@400 3@700 end@1000");
    assert!(trace(made(5, 200), 300).await.ends_with("end@2500"));
    assert!(trace(made(5, 200).buffer(64), 300).await.ends_with("end@1700"));
}

#[coscope::test]
async fn with_no_slots_the_source_is_one_value_ahead() {
    assert_eq!(slots(|source| source.buffer(0)).await, 0);
}

#[coscope::test]
async fn buffered_values_come_before_a_failure() {
    let source = breaking(&[(1, 0), (2, 10)], 20);
    assert_eq!(trace(source.buffer(4), 100).await, "1@0 2@100 failed@200");
}

#[coscope::test]
async fn a_busy_collector_gets_the_latest_value_of_a_conflated_flow() {
    let source = timetable(&[(1, 0), (2, 100), (3, 200), (4, 300), (5, 400)], 400);
    assert_eq!(trace(source.conflate(), 250).await, "1@0 3@250 5@500 end@750");
}

#[coscope::test]
async fn a_burst_overflows_by_the_policy() {
    let burst = || flow::iter(1..=9);
    assert_eq!(burst().conflate().to_vec().await, [1, 9]);
    assert_eq!(burst().buffer_with(2, DropOldest).to_vec().await, [1, 8, 9]);
    assert_eq!(burst().buffer_with(2, DropLatest).to_vec().await, [1, 2, 3]);
    assert_eq!(burst().buffer_with(0, DropLatest).to_vec().await, [1, 2]);
}

#[coscope::test]
async fn adjacent_buffers_add_up() {
    assert_eq!(slots(|source| source.buffer(2).buffer(3)).await, 5);
    assert_eq!(slots(|source| source.buffer(2).boxed().buffer(3).boxed_once().buffer(4)).await, 9);
    assert_eq!(flow::iter(1..4).buffer(usize::MAX).buffer(2).count().await, 3);
}

#[coscope::test]
async fn fusing_with_one_clone_of_a_boxed_flow_leaves_the_others_alone() {
    let unchanged = |source: BoxFlow<'static, ()>| {
        let shared = source.buffer(2).boxed();
        drop(shared.clone().buffer(30));
        shared
    };
    assert_eq!(slots(unchanged).await, 2);
}

#[coscope::test]
async fn a_later_policy_that_drops_replaces_earlier_sizes() {
    assert_eq!(flow::iter(1..=20).buffer(9).conflate().to_vec().await, [1, 20]);
    let kept = flow::iter(1..=20).conflate().buffer(9).to_vec().await;
    assert_eq!(kept, [1, 12, 13, 14, 15, 16, 17, 18, 19, 20]);
}

#[coscope::test]
async fn a_buffer_replaces_the_default_size_of_its_neighbour() {
    let io = Dispatcher::io;
    let sent = |source: BoxFlow<'static, ()>| {
        channel_flow(async move |out| source.for_each_async(|()| out.send(())).await)
    };
    assert_eq!((slots(sent).await, slots(|source| sent(source).buffer(1)).await), (64, 1));
    assert_eq!(slots(|source| source.flow_on(io())).await, 64);
    assert_eq!(slots(|source| source.flow_on(io()).buffer(2)).await, 2);
    assert_eq!(slots(|source| source.buffer(2).flow_on(io())).await, 2);
    assert_eq!(slots(|source| source.merge(flow::empty())).await, 64);
    assert_eq!(slots(|source| source.merge(flow::empty()).buffer(3)).await, 3);
    let once = || flow::iter([()]);
    assert_eq!(slots(|inner| once().flat_map_merge(2, move |()| inner.clone()).buffer(4)).await, 4);
    assert_eq!(slots(|inner| once().flat_map_latest(move |()| inner.clone()).buffer(5)).await, 5);
}

#[coscope::test]
async fn a_buffer_becomes_the_channel_of_a_producer() {
    let (source, made) = counted();
    scope(async |s| {
        let values = source.buffer(3).produce_in(&s);
        delay(ms(10)).await;
        assert_eq!((values.len(), made.load(Ordering::Relaxed)), (3, 4));
    })
    .await;
}
