//! Pulling values: cursors and streams.

use coscope::flow::{self, Flow};
use coscope::{delay, scope, with_context, with_timeout};
use futures_util::StreamExt;

use crate::fixtures::{after, breaking, holder, sensor, timetable};
use crate::support::{Log, ms, panic_message};

#[coscope::test]
async fn a_cursor_reads_to_the_end_in_lockstep() {
    let log = Log::new();
    let numbers = flow::iter(1..=2).on_each(|n| log.push(n.to_string()));
    let read = numbers.with_cursor(async |numbers| {
        let first = after(10, numbers.next().await).await;
        [first, numbers.next().await, numbers.next().await, numbers.next().await]
    });
    assert_eq!(read.await, [Some(1), Some(2), None, None]);
    assert_eq!(log.timed(), ["1@0", "2@10"]);
}

#[coscope::test]
async fn leaving_a_cursor_in_any_way_awaits_the_flows_cleanup() {
    let log = &Log::new();
    assert_eq!(sensor(log).with_cursor(|readings| readings.next()).await, Some(1));
    let buggy = sensor(log).with_cursor(async |c| assert!(c.next().await.is_none(), "bug"));
    assert_eq!(panic_message(buggy).await, "bug");
    assert!(with_timeout(ms(10), sensor(log).with_cursor(|c| c.next())).await.is_err());
    assert_eq!(log.timed(), ["off@250", "off@500", "off@560"]);
}

#[coscope::test]
async fn a_failure_cancels_the_body_when_it_asks_for_the_next_value() {
    let log = &Log::new();
    let read = breaking(&[(1, 0)], 10).buffer(1).with_cursor(async |numbers| {
        let _local = log.on_drop("left");
        while numbers.next().await.is_some() {
            log.after(100, "handled").await;
        }
        log.push("went on");
    });
    assert_eq!(read.await, Err("broken"));
    assert_eq!(log.timed(), ["handled@100", "left@100"]);
}

#[coscope::test]
async fn a_timeout_around_one_read_loses_nothing() {
    let log = &Log::new();
    let read = sensor(log).with_cursor(async |readings| {
        assert!(with_timeout(ms(150), readings.next()).await.is_err());
        with_timeout(ms(150), readings.next()).await
    });
    assert_eq!(read.await, Ok(Some(1)));
    let mut readings = sensor(log).into_stream();
    assert!(with_timeout(ms(150), readings.next()).await.is_err());
    assert_eq!(with_timeout(ms(150), readings.next()).await, Ok(Some(1)));
    readings.stop().await;
    assert_eq!(log.timed(), ["off@250", "off@500"]);
}

#[coscope::test]
async fn cursors_nest_and_do_not_work_outside_their_body() {
    let read = flow::iter(1..).with_cursor(|outer| {
        flow::iter('a'..).with_cursor(async move |inner| (outer.next().await, inner.next().await))
    });
    assert_eq!(read.await, (Some(1), Some('a')));
    let escaped = flow::iter(1..).with_cursor(async |numbers| numbers).await;
    assert!(panic_message(escaped.next()).await.contains("outside the body"));
}

#[coscope::test]
async fn a_stream_gives_values_then_the_failure_then_nothing() {
    assert_eq!(timetable(&[(1, 0), (2, 5)], 9).into_stream().collect::<Vec<_>>().await, [1, 2]);
    let mut stream = breaking(&[(1, 0)], 9).into_stream();
    for expected in [Some(Ok(1)), Some(Err("broken")), None, None] {
        assert_eq!(stream.next().await, expected);
    }
    assert_eq!(stream.stop().await, Ok(()));
}

#[coscope::test]
async fn stopping_a_stream_gives_the_failure_of_its_cleanup() {
    let unclean = || flow::iter(1..).on_completion(|_| after(10, Err("unclean"))).into_stream();
    assert_eq!(unclean().stop().await, Ok(()));
    let mut stream = unclean();
    assert_eq!(stream.next().await, Some(Ok(1)));
    assert_eq!(stream.stop().await, Err("unclean"));
}

#[coscope::test]
async fn a_cancelled_stop_still_waits_for_the_cleanup() {
    let log = Log::new();
    let mut readings = sensor(&log).into_stream();
    readings.next().await;
    let _ = with_timeout(ms(10), readings.stop()).await;
    assert_eq!(log.timed(), ["off@250"]);
}

#[coscope::test]
async fn the_enclosing_scope_waits_for_the_cleanup_of_a_dropped_stream() {
    let log = &Log::new();
    scope(async |_| {
        assert_eq!(sensor(log).into_stream().next().await, Some(1));
        log.push("dropped");
    })
    .await;
    assert_eq!(log.timed(), ["dropped@200", "off@250"]);
}

#[coscope::test]
async fn a_stream_that_is_not_being_read_does_not_hang_a_cancellation() {
    let log = &Log::new();
    let reader = async {
        let mut readings = sensor(log).into_stream();
        readings.next().await;
        holder::<()>(log, 10, "reader").await;
    };
    assert!(with_timeout(ms(300), reader).await.is_err());
    assert_eq!(log.timed(), ["reader@310", "off@360"]);
}

#[coscope::test]
async fn a_dropped_streams_failure_is_reported() {
    let log = Log::new();
    let reader = async {
        let mut stream = breaking(&[(1, 0), (2, 0)], 0).buffer(4).into_stream();
        assert_eq!(stream.next().await, Some(Ok(1)));
        delay(ms(10)).await;
    };
    with_context(log.handler(), reader).await;
    assert_eq!(log.timed(), ["handled broken@10"]);
}

#[coscope::test]
async fn a_block_that_emits_from_inside_a_stream_can_be_stopped() {
    let log = Log::new();
    let source = flow::flow(async |out| {
        flow::iter(0..3).map_async(|n| out.emit(n)).into_stream().count().await;
        delay(ms(1)).await;
        log.push("went on");
    });
    assert_eq!(source.take(1).to_vec().await, [0]);
    assert!(log.texts().is_empty());
}
