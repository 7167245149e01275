//! Operators that go by the clock.

use std::time::Duration;

use coscope::channel::Overflow::{DropLatest, DropOldest, Wait};
use coscope::flow::{self, Flow};
use coscope::{TimedOut, with_timeout};

use crate::fixtures::{after, breaking, sensor, timetable, trace};
use crate::support::{Log, ms, panic_message};

#[coscope::test]
async fn debounce_emits_a_value_that_has_stayed_the_latest() {
    let keys = timetable(&[('a', 0), ('b', 50), ('c', 200), ('d', 250)], 400);
    assert_eq!(trace(keys.debounce(ms(100)), 0).await, "b@150 d@350 end@400");
    assert_eq!(trace(timetable(&[('a', 0)], 30).debounce(ms(100)), 0).await, "a@30 end@30");
    assert_eq!(trace(breaking(&[('a', 0)], 30).debounce(ms(100)), 0).await, "failed@30");
    assert_eq!(flow::iter(1..=3).debounce(Duration::ZERO).to_vec().await, [1, 2, 3]);
    assert_eq!(flow::iter(1..=3).debounce(Duration::MAX).to_vec().await, [3]);
}

#[coscope::test]
async fn the_wait_of_a_debounce_can_depend_on_the_value() {
    let keys = timetable(&[('a', 0), ('b', 10), ('c', 60)], 300);
    let settled = keys.debounce_by(|&key| ms(if key == 'a' { 0 } else { 100 }));
    assert_eq!(trace(settled, 0).await, "a@0 c@160 end@300");
}

#[coscope::test]
async fn sample_emits_the_latest_new_value_at_each_tick() {
    let keys = timetable(&[('a', 30), ('b', 80), ('c', 130), ('d', 350), ('e', 420)], 450);
    assert_eq!(trace(keys.sample(ms(100)), 0).await, "b@100 c@200 d@400 end@450");
    let steady = timetable(&Vec::from_iter((0..30).map(|n| (n, 5 + 40 * n))), 0);
    assert_eq!(trace(steady.sample(ms(100)).take(3), 250).await, "2@100 8@350 14@600 end@850");
    let message = panic_message(async { flow::iter([1]).sample(Duration::ZERO) }).await;
    assert_eq!(message, "`sample` needs a period that is not zero");
}

#[coscope::test]
async fn throttle_deals_with_a_value_that_comes_too_soon_by_its_policy() {
    let keys = || timetable(&[('a', 0), ('b', 30), ('c', 60), ('d', 250), ('e', 260)], 270);
    let throttled = |policy| trace(keys().throttle(ms(100), policy), 0);
    assert_eq!(throttled(Wait).await, "a@0 b@100 c@200 d@300 e@400 end@400");
    assert_eq!(throttled(DropOldest).await, "a@0 c@100 d@250 e@350 end@350");
    assert_eq!(throttled(DropLatest).await, "a@0 d@250 end@270");
    for policy in [Wait, DropOldest, DropLatest] {
        let unthrottled = keys().throttle(Duration::ZERO, policy);
        assert_eq!(trace(unthrottled, 0).await, "a@0 b@30 c@60 d@250 e@260 end@270");
    }
}

#[coscope::test]
async fn a_batch_is_emitted_when_it_is_full_old_or_last() {
    let rows = [(1, 0), (2, 10), (3, 20), (4, 30), (5, 60), (6, 200)];
    let batches = "[1,2,3]@20 [4,5]@80 [6]@210";
    assert_eq!(
        trace(timetable(&rows, 210).batch(3, ms(50)), 0).await,
        format!("{batches} end@210")
    );
    let broken = breaking(&rows, 210).batch(3, ms(50));
    assert_eq!(trace(broken, 0).await, format!("{batches} failed@210"));
    let rows = flow::from_stream(futures_util::stream::iter(0..250));
    assert_eq!(rows.batch(100, ms(50)).map(|rows| rows.len()).to_vec().await, [100, 100, 50]);
    assert_eq!(timetable::<u8>(&[], 500).batch(3, ms(50)).count().await, 0);
}

#[coscope::test]
async fn with_no_wait_a_batch_is_what_is_ready() {
    let rows = timetable(&[(1, 10), (2, 10), (3, 20)], 30);
    assert_eq!(trace(rows.batch(9, Duration::ZERO), 0).await, "[1,2]@10 [3]@20 end@30");
    let message = panic_message(async { flow::iter([1]).batch(0, ms(1)) }).await;
    assert_eq!(message, "`batch` needs a size of at least 1");
}

#[coscope::test]
async fn timeout_fails_when_a_free_collector_has_waited_too_long() {
    let keys = timetable(&[('a', 50), ('b', 120), ('c', 300)], 300);
    assert_eq!(trace(keys.timeout(ms(100)), 0).await, "a@50 b@120 failed@220");
    let keys = timetable(&[('a', 0), ('b', 200)], 200);
    assert_eq!(trace(keys.clone().timeout(ms(100)), 150).await, "a@0 b@200 end@350");
    assert_eq!(trace(keys.clone().timeout(Duration::ZERO), 0).await, "failed@0");
    assert_eq!(keys.timeout(Duration::MAX).count().await, Ok(2));
}

#[coscope::test]
async fn timeout_waits_for_cleanup_and_takes_the_flows_error_type() {
    let log = Log::new();
    let error = sensor(&log).try_map(anyhow::Ok).timeout(ms(100)).count().await.unwrap_err();
    assert_eq!(error.downcast::<TimedOut>().unwrap().limit(), ms(100));
    assert_eq!(log.timed(), ["off@150"]);
}

#[coscope::test]
async fn slow_cleanup_after_a_stop_or_a_cancellation_is_no_timeout() {
    let slow = || flow::iter(1..).on_completion(|_| after(500, ())).timeout(ms(100));
    assert_eq!(slow().first().await, Ok(Some(1)));
    assert_eq!(trace(slow().take(1), 10).await, "1@0 end@510");
    assert!(with_timeout(ms(5), slow().for_each_async(|_| after(9, ()))).await.is_err());
}
