//! Mapping with several calls under way.

use coscope::flow::{self, Flow};
use coscope::sync::Semaphore;
use coscope::{delay, with_context};

use crate::fixtures::{Fault, after, holder, trace};
use crate::support::{Log, ms};

#[coscope::test]
async fn results_come_in_order_or_as_they_are_ready() {
    let (waits, call) = (|| flow::iter([30, 10, 15]), |wait| after(wait, wait));
    assert_eq!(trace(waits().map_concurrent(2, call), 0).await, "30@30 10@30 15@45 end@45");
    assert_eq!(trace(waits().map_unordered(2, call), 0).await, "10@10 15@25 30@30 end@30");
    let in_turn = "30@30 10@40 15@55 end@55";
    assert_eq!(trace(waits().map_concurrent(0, call), 0).await, in_turn);
    assert_eq!(trace(waits().map_unordered(0, call), 0).await, in_turn);
    let unlimited = waits().map_concurrent(usize::MAX, call);
    assert_eq!(trace(unlimited, 0).await, "30@30 10@30 15@30 end@30");
}

#[coscope::test]
async fn the_first_error_cancels_the_other_calls_at_once() {
    let log = &Log::new();
    let call = async |n| match n {
        2 => holder(log, 5, "left").await,
        4 => after(20, Err("broken")).await,
        _ => after(10, Ok(n)).await,
    };
    assert_eq!(trace(flow::iter(1..=4).try_map_concurrent(4, call), 50).await, "1@10 failed@60");
    let unordered = flow::iter(1..=4).try_map_unordered(4, call);
    assert_eq!(trace(unordered, 50).await, "1@10 3@60 failed@110");
    assert_eq!(log.timed(), ["left@25", "left@85"]);
}

#[coscope::test]
async fn a_second_failure_is_reported() {
    let log = Log::new();
    let call = |error| coscope::defer_cancellation(after(10, Err::<(), Fault>(error)));
    let both = flow::iter(["first", "second"]).try_map_concurrent(2, call);
    assert_eq!(with_context(log.handler(), both.count()).await, Err("first"));
    assert_eq!(log.timed(), ["handled second@10"]);
}

#[coscope::test]
async fn calls_go_on_while_the_collector_is_busy() {
    let log = &Log::new();
    let fetch = async |n: u64| {
        log.after(100, &n.to_string()).await;
        n
    };
    let process = |n| delay(ms(if n == 1 { 20_000 } else { 0 }));
    flow::iter(1..=7).map_concurrent(5, fetch).for_each_async(process).await;
    assert_eq!(log.timed().join(" "), "1@100 2@100 3@100 4@100 5@100 6@200 7@20200");
}

#[coscope::test]
async fn the_calls_and_the_collector_can_share_a_semaphore() {
    let permits = Semaphore::new(5);
    let work = async |n| {
        let _permit = permits.acquire().await;
        after(100, n).await
    };
    let done = flow::iter(0..50).map_concurrent(5, work).map_async(work).to_vec().await;
    assert_eq!(done, Vec::from_iter(0..50));
}

#[coscope::test]
async fn the_error_of_a_shielded_call_that_nobody_is_left_to_receive_is_reported() {
    let log = Log::new();
    let commit = |result: Result<u8, u8>| coscope::defer_cancellation(after(20, result));
    let commits = flow::iter([Ok(1), Err(2)]).map_concurrent(2, commit).count();
    let cut_short = coscope::with_context(log.handler(), coscope::with_timeout(ms(10), commits));
    assert!(cut_short.await.is_err());
    assert!(matches!(&log.timed()[..], [only] if only.ends_with("@20")), "{:?}", log.timed());
}
