//! Operators that affect one another, through a shared buffer or a shared ending.

use std::future::pending;

use coscope::channel::{self, Overflow};
use coscope::flow::{self, Flow, MutableStateFlow, WhileSubscribed};
use coscope::{delay, finally, with_timeout};
use futures_util::StreamExt as Stream;

use crate::support::{Log, ms};

fn queue_of(count: u32) -> channel::Receiver<u32> {
    let (sender, receiver) = channel::unbounded();
    (0..count).for_each(|it| sender.try_send(it).unwrap());
    receiver
}

#[coscope::test]
async fn a_timeout_leaves_a_listener_its_buffer() {
    let events = flow::callback_flow(|out| {
        (0..10).for_each(|it| out.try_send(it).unwrap());
        out.close();
        || {}
    });
    assert_eq!(events.timeout(ms(5000)).count().await, Ok(10));
}

#[coscope::test]
async fn a_retry_gets_the_values_that_went_back_although_a_batch_has_earlier_ones() {
    let jobs = flow::from_channel(queue_of(10)).map_err(|_| "closed").buffer(4);
    let tried = jobs.on_each(|&job| if job == 2 { Err("bad") } else { Ok(()) }).retry(3);
    assert_eq!(tried.batch(100, ms(50)).to_vec().await, Ok(vec![vec![0, 1, 3, 4, 5, 6, 7, 8, 9]]));
}

#[coscope::test]
async fn so_does_the_next_inner_flow() {
    let (queue, settings) = (queue_of(100), flow::iter([0, 5]).on_each_async(|it| delay(ms(it))));
    let jobs = settings.flat_map_latest(|_| flow::from_channel(queue.clone()));
    let done = jobs.on_each_async(|_| delay(ms(1))).to_vec().await.unwrap();
    assert_eq!(done, Vec::from_iter(0..100));
}

#[coscope::test]
async fn stopping_a_stream_refuses_the_rest_of_a_shielded_emit() {
    let lists = flow::flow(|out| finally(async {}, out.emit(vec![1, 2, 3])));
    let mut stream = lists.flat_map(flow::iter).into_stream();
    assert_eq!(Stream::next(&mut stream).await, Some(1));
    stream.stop().await;
}

#[coscope::test]
async fn results_that_are_superseded_do_not_pile_up_before_a_cursor() {
    let latest = flow::iter(0..2000).map_latest(async |it| it).buffer(2);
    let read = latest.with_cursor(async |results| {
        delay(ms(10)).await;
        let mut all = Vec::new();
        while let Some(result) = results.next().await {
            all.push(result);
        }
        all
    });
    let all = read.await;
    assert!(all.len() <= 6 && all.last() == Some(&1999), "{all:?}");
}

#[coscope::test]
async fn a_cursor_reads_the_latest_conflated_value_also_after_a_read_that_gave_up() {
    let state = MutableStateFlow::new(0);
    let count_through = async |numbers: [u32; 3]| {
        for number in numbers {
            delay(ms(3)).await;
            state.set(number);
        }
        delay(ms(3)).await;
    };
    let read = state.subscribe().conflate().with_cursor(async |latest| {
        count_through([1, 2, 3]).await;
        assert_eq!(latest.next().await, Some(3));
        assert!(with_timeout(ms(1), latest.next()).await.is_err());
        count_through([4, 5, 6]).await;
        assert_eq!(latest.next().await, Some(6));
    });
    read.await;
}

#[coscope::test]
async fn take_until_waits_for_the_cleanup_of_a_signal_that_never_came() {
    for taken in [1, 9] {
        let log = Log::new();
        let signal = finally(pending::<()>(), log.after(5, "cleaned"));
        assert_eq!(flow::iter(0..3).take_until(signal).take(taken).count().await, taken.min(3));
        assert_eq!(log.timed(), ["cleaned@5"]);
    }
}

#[coscope::test]
async fn a_throttle_with_no_period_drops_nothing() {
    for too_soon in [Overflow::Wait, Overflow::DropOldest, Overflow::DropLatest] {
        assert_eq!(flow::iter(0..8).throttle(ms(0), too_soon).count().await, 8);
    }
}

#[test]
fn sharing_that_stops_at_once_starts_again_for_each_subscriber() {
    coscope::test::explore_schedules(300, async || {
        let (once, owner) = (flow::from_async(async || 7), coscope::test::background_scope());
        let shared = once.share_in(&owner, WhileSubscribed::new(ms(0)), 0);
        for _ in 0..4 {
            assert_eq!(with_timeout(ms(300), shared.as_flow().first()).await.ok(), Some(Some(7)));
        }
    });
}
