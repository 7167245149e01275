//! Which values are kept, and which are dropped.

use coscope::channel::Overflow;
use coscope::flow::{Flow, Never, callback_flow};
use coscope::test::run_test;
use coscope::{Dispatcher, delay};

use super::after_each;
use crate::support::ms;

/// A listener that is given 1 to 5 as soon as it registers.
fn burst() -> impl Flow<Item = u64, Error = Never> {
    callback_flow(|out| {
        (1..=5).for_each(|value| _ = out.try_send(value));
        || ()
    })
}

#[test]
fn a_listener_keeps_its_buffer_when_a_later_stage_takes_the_size_over() {
    run_test(async {
        let read = burst().buffer(8).with_cursor(async |values| values.next().await);
        assert_eq!(read.await, Some(1));
        assert_eq!(burst().buffer(8).flow_on(Dispatcher::io()).to_vec().await, [1, 2, 3, 4, 5]);
        assert_eq!(burst().conflate().flow_on(Dispatcher::io()).last().await, Some(5));
    });
}

/// The positions of the values that reach a collector which takes 150 ms over all but the first.
async fn throttled(waits: &[u64], too_soon: Overflow) -> Vec<usize> {
    let positions = after_each(waits).enumerate().map(|(position, _)| position);
    let passed = positions.throttle(ms(100), too_soon);
    passed.on_each_async(|position| delay(ms(if position == 0 { 0 } else { 150 }))).to_vec().await
}

#[test]
fn throttle_drops_what_comes_too_soon_also_while_the_collector_is_busy() {
    run_test(async {
        assert_eq!(throttled(&[0, 200, 10, 110], Overflow::DropLatest).await, [0, 1, 3]);
        assert_eq!(throttled(&[0, 200, 0, 0, 0], Overflow::DropLatest).await, [0, 1]);
    });
}

#[test]
fn throttle_keeps_only_the_latest_of_a_burst_for_a_busy_collector() {
    run_test(async {
        assert_eq!(throttled(&[0, 200, 0, 0, 0], Overflow::DropOldest).await, [0, 1, 4]);
    });
}

#[test]
fn an_emitter_that_is_cancelled_along_with_the_slowest_subscriber_emits_nothing() {
    run_test(async {
        let events = coscope::flow::SharedBuilder::new().replay(1).build();
        let (slowest, emitter) = (events.as_flow(), events.clone());
        let both = coscope::scope(async move |s| {
            s.launch(slowest.for_each_async(|_| delay(ms(100))));
            s.launch(after_each(&[1, 2, 3]).for_each_async(move |value| {
                let emitter = emitter.clone();
                async move { emitter.emit(value).await }
            }));
        });
        assert!(coscope::with_timeout(ms(10), both).await.is_err());
        assert_eq!(events.replay_cache(), [2]);
    });
}
