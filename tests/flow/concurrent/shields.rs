//! A shielded emit or read must not wait for a side that has gone.

use std::future::pending;

use coscope::flow::{self, Flow, Never, flow};
use coscope::test::run_test;
use coscope::{defer_cancellation, delay, with_timeout};
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;

use super::{after_each, silent};
use crate::support::{Log, ms};

/// Emits in a shield, where it is polled only after a wake of its own.
fn shielded(log: &Log) -> impl Flow<Item = u64, Error = Never> {
    flow(move |out| {
        let emitting = async move {
            for value in 1..=5 {
                out.emit(value).await;
            }
            log.push("left");
        };
        defer_cancellation(FuturesUnordered::from_iter([emitting]).collect::<()>())
    })
}

/// Cancels a slow collection after 10 ms.
async fn cancel_at_10(values: impl Flow<Error = Never>) {
    let collecting = values.for_each_async(|_| delay(ms(100)));
    assert!(with_timeout(ms(10), collecting).await.is_err());
}

#[test]
fn an_emit_into_a_full_buffer_returns_when_the_collector_stops() {
    run_test(async {
        let log = Log::new();
        let slow = shielded(&log).buffer(1).on_each_async(|_| delay(ms(10)));
        assert_eq!(slow.first().await, Some(1));
        assert_eq!(log.timed(), ["left@10"]);
    });
}

#[test]
fn an_emit_into_a_full_buffer_returns_when_the_collector_is_cancelled() {
    run_test(async {
        let log = Log::new();
        cancel_at_10(shielded(&log).merge(silent()).buffer(1)).await;
        assert_eq!(log.timed(), ["left@10"]);
    });
}

#[test]
fn an_emit_that_waits_for_a_free_lane_returns_on_cancellation() {
    run_test(async {
        let log = Log::new();
        cancel_at_10(shielded(&log).map_concurrent(2, |_| pending::<()>())).await;
        assert_eq!(log.timed(), ["left@10"]);
    });
}

#[test]
fn an_emit_that_waits_for_a_switch_returns_on_cancellation() {
    run_test(async {
        let log = Log::new();
        cancel_at_10(shielded(&log).map_latest(|_| defer_cancellation(delay(ms(30))))).await;
        assert_eq!((log.timed(), log.elapsed_ms()), (vec!["left@10".to_owned()], 30));
    });
}

#[test]
fn an_emit_that_waits_for_a_partner_returns_when_none_can_come() {
    run_test(async {
        let log = Log::new();
        let partners = after_each(&[5, 5]).filter(|_| false).chain(flow::iter([7]));
        assert_eq!(shielded(&log).zip(partners).to_vec().await, [(1, 7)]);
        cancel_at_10(shielded(&log).zip(silent())).await;
        assert_eq!(log.timed(), ["left@10", "left@20"]);
    });
}

#[test]
fn a_read_from_a_cursor_gives_none_once_the_flow_is_cancelled() {
    run_test(async {
        let log = Log::new();
        let reading = silent().with_cursor(async |values| {
            log.push(format!("{:?}", defer_cancellation(values.next()).await));
        });
        assert!(with_timeout(ms(10), reading).await.is_err());
        assert_eq!(log.timed(), ["None@10"]);
    });
}
