//! Working through many items, a few at a time.

use std::cell::Cell;

use coscope::{
    defer_cancellation, fan_out, fan_out_stream, in_parallel, race, run_blocking, scope,
    with_context, with_timeout,
};

use crate::support::work::{after, until_cancelled};
use crate::support::{Log, ms, panic_message, within_time_limit};

const UNEVEN: [u64; 4] = [300, 100, 50, 20];

fn echo(millis: u64) -> impl Future<Output = u64> {
    after(millis, millis)
}

#[coscope::test]
async fn exactly_the_limit_is_in_flight_while_input_remains_and_none_is_taken_early() {
    let (taken, started, ended) = (Cell::new(0), Cell::new(0), Cell::new(0));
    let items = (0..10_000).inspect(|_| {
        taken.set(taken.get() + 1);
        assert!(taken.get() - ended.get() <= 16);
    });
    let last_end = Cell::new(coscope::time::now());
    let work = async |n: u64| {
        started.set(started.get() + 1);
        let n = after(1 + n * 7919 % 97, n).await;
        // Whenever time has passed, every place was in use.
        if last_end.replace(coscope::time::now()) != last_end.get() {
            assert_eq!(started.get() - ended.get(), 16.min(10_000 - ended.get()));
        }
        ended.set(ended.get() + 1);
        n
    };
    assert_eq!(fan_out(items, 16, work).to_vec().await, Vec::from_iter(0..10_000));
}

#[coscope::test]
async fn a_zero_limit_counts_as_one() {
    let (log, none) = (Log::new(), Vec::new());
    assert_eq!(fan_out(none.clone(), none.len(), echo).to_vec().await, none);
    assert_eq!((fan_out(UNEVEN, 0, echo).to_vec().await, log.elapsed_ms()), (UNEVEN.into(), 470));
}

#[coscope::test]
async fn a_slow_first_item_does_not_hold_up_an_ordered_collection() {
    let log = Log::new();
    assert_eq!((fan_out(UNEVEN, 2, echo).to_vec().await, log.elapsed_ms()), (UNEVEN.into(), 300));
}

#[coscope::test]
async fn outputs_that_wait_for_their_turn_count_against_the_limit_of_for_each() {
    let log = Log::new();
    fan_out(UNEVEN, 2, echo).for_each(|n| log.push(n.to_string())).await;
    assert_eq!(log.timed(), ["300@300", "100@300", "50@350", "20@350"]);
}

#[coscope::test]
async fn as_completed_gives_each_output_when_it_is_ready() {
    let log = Log::new();
    fan_out(UNEVEN, 2, echo).as_completed().for_each(|n| log.push(n.to_string())).await;
    assert_eq!(log.timed(), ["100@100", "50@150", "20@170", "300@300"]);
    assert_eq!(fan_out(UNEVEN, 4, echo).as_completed().to_vec().await, [20, 50, 100, 300]);
}

#[coscope::test]
async fn work_goes_on_while_the_stream_is_pending() {
    let log = Log::new();
    scope(async |s| {
        let items = s.produce(0, async |out| {
            out.send(10).await.unwrap();
            out.send(after(500, 20).await).await.unwrap();
        });
        fan_out_stream(items, 4, echo).for_each(|n| log.push(n.to_string())).await;
    })
    .await;
    assert_eq!(log.timed(), ["10@10", "20@520"]);
}

/// Item 1 ends with `ending` at 100 ms. The others run until they are cancelled.
async fn second_ends<T>(log: &Log, n: u64, ending: fn() -> T) -> T {
    log.push(format!("start {n}"));
    match n {
        1 => (after(100, ending).await)(),
        _ => until_cancelled(log, 10 + n, &format!("cleaned {n}")).await,
    }
}

fn assert_unwound_before(log: &Log, ending: &str) {
    assert_eq!((ending, log.elapsed_ms()), ("boom", 112));
    let unwound = ["start 0@0", "start 1@0", "start 2@0", "cleaned 0@110", "cleaned 2@112"];
    assert_eq!(log.timed(), unwound);
}

#[coscope::test]
async fn an_error_takes_no_more_items_and_is_returned_after_cleanup() {
    let log = Log::new();
    let work = |n| second_ends(&log, n, || Err::<(), _>("boom"));
    assert_unwound_before(&log, fan_out(0.., 3, work).try_to_vec().await.unwrap_err());
}

#[coscope::test]
async fn a_panic_takes_no_more_items_and_is_resumed_after_cleanup() {
    let log = Log::new();
    let work = |n| second_ends::<()>(&log, n, || panic!("boom"));
    assert_unwound_before(&log, &panic_message(fan_out(0.., 3, work).to_vec()).await);
}

#[coscope::test]
async fn a_later_error_goes_to_the_handler_and_earlier_outputs_are_consumed() {
    let log = Log::new();
    let items = [(10, Ok("value")), (20, Err("first")), (30, Err("second"))];
    let work = |(millis, result)| defer_cancellation(after(millis, result));
    let consuming = fan_out(items, 3, work).try_for_each(|text| log.push(text));
    assert_eq!(with_context(log.handler(), consuming).await, Err("first"));
    assert_eq!(log.timed(), ["value@10", "handled second@30"]);
}

#[coscope::test]
async fn cancellation_waits_for_parallel_work_and_leaves_the_rest_of_the_stream() {
    let (log, (out, items)) = (Log::new(), coscope::channel::unbounded());
    [10, 20, 30].into_iter().for_each(|n| out.try_send(n).unwrap());
    let work = |n| {
        let log = log.clone();
        in_parallel(async move { until_cancelled::<()>(&log, n, "cleaned").await })
    };
    assert!(with_timeout(ms(100), fan_out_stream(items.clone(), 2, work).to_vec()).await.is_err());
    assert_eq!(log.timed(), ["cleaned@110", "cleaned@120"]);
    assert_eq!((items.try_recv(), log.elapsed_ms()), (Ok(30), 120));
}

#[coscope::test]
async fn always_ready_work_yields_and_can_be_cancelled() {
    let mut consumed = 0;
    race((fan_out(0..100_000, 4, async |n| n).for_each(|_| consumed += 1), async {})).await;
    assert!((1..=128).contains(&consumed), "{consumed}");
}

#[test]
fn a_timeout_stops_endless_ready_work_on_one_thread() {
    let endless = || fan_out(0_u64.., 16, async |n| n).for_each(drop);
    let timed = within_time_limit(move || run_blocking(with_timeout(ms(100), endless())));
    assert!(timed.is_err());
}

#[test]
fn parallel_work_runs_on_two_threads_at_once() {
    let mut leaders = within_time_limit(|| {
        let both = std::sync::Arc::new(std::sync::Barrier::new(2));
        let meet = |both: std::sync::Arc<std::sync::Barrier>| {
            in_parallel(async move { both.wait().is_leader() })
        };
        run_blocking(fan_out([both.clone(), both], 2, meet).to_vec())
    });
    leaders.sort_unstable();
    assert_eq!(leaders, [false, true]);
}
