//! Shields, and the fresh frame that cleanup runs in.

use coscope::{
    Job, defer_cancellation, finally, is_active, non_cancellable, scope, time, with_timeout,
};
use futures_util::FutureExt;

use crate::support::work::{forever, holder, time_out};
use crate::support::{Log, ms};

#[coscope::test]
async fn a_loop_of_shielded_steps_stops_after_the_current_one() {
    for borrowing in [false, true] {
        let log = Log::new();
        let steps = async {
            for _ in 0..10 {
                let step = log.after(10, "step");
                if borrowing { defer_cancellation(step).await } else { non_cancellable(step).await }
            }
        };
        time_out(&log, 15, steps).await;
        assert_eq!(log.timed(), ["step@10", "step@20", "timed out@20"]);
    }
}

#[coscope::test]
async fn a_shield_gives_its_value_to_a_cancelled_caller() {
    let log = Log::new();
    let body = async {
        let inside = non_cancellable(log.after(20, "shielded").map(|()| is_active())).await;
        log.push(format!("active inside: {inside}, outside: {}", is_active()));
        forever().await;
    };
    time_out(&log, 10, body).await;
    assert_eq!(
        log.timed(),
        ["shielded@20", "active inside: true, outside: false@20", "timed out@20"]
    );
}

#[coscope::test]
async fn cancelled_code_enters_no_scope() {
    let log = Log::new();
    let body = async {
        non_cancellable(log.after(20, "shielded")).await;
        scope(async |_| log.push("entered")).await;
    };
    time_out(&log, 10, body).await;
    assert_eq!(log.timed(), ["shielded@20", "timed out@20"]);
}

#[coscope::test]
async fn cleanup_runs_if_its_body_is_never_polled() {
    let log = Log::new();
    let armed = |name| finally(async { log.push("body") }, log.after(5, name));
    scope(async |_| drop(armed("dropped"))).await;
    scope(async |s| s.launch_borrowed(armed("cancelled while queued")).cancel()).await;
    time_out(&log, 0, armed("zero limit")).await;
    assert_eq!(
        log.timed(),
        ["dropped@5", "cancelled while queued@10", "zero limit@15", "timed out@15"]
    );
}

#[coscope::test]
async fn cleanup_that_is_armed_in_cancelled_code_runs_without_its_body() {
    let log = Log::new();
    scope(async |s| {
        s.launch_borrowed(async {
            let _local = log.on_drop("local");
            Job::current().unwrap().cancel();
            finally(async { log.push("body") }, log.after(5, "cleanup")).await;
            log.push("went on");
        });
    })
    .await;
    assert_eq!(log.timed(), ["cleanup@5", "local@5"]);
}

#[coscope::test]
async fn a_timeout_works_inside_cleanup_and_inside_a_shield() {
    let limited = |log: Log| async move {
        assert_eq!(time::deadline(), None);
        let result = with_timeout(ms(20), holder(&log, 3, "inner cleanup")).await;
        log.push(result.unwrap_err().to_string());
    };
    let log = Log::new();
    time_out(&log, 10, finally(forever(), limited(log.clone()))).await;
    assert_eq!(log.timed(), ["inner cleanup@33", "timed out after 20ms@33", "timed out@33"]);

    let log = Log::new();
    assert_eq!(with_timeout(ms(10), non_cancellable(limited(log.clone()))).await, Ok(()));
    assert_eq!(log.timed(), ["inner cleanup@23", "timed out after 20ms@23"]);
}

#[coscope::test]
async fn children_launched_by_cleanup_run_to_their_end() {
    let log = Log::new();
    let (owned, borrowed) = (log.after(5, "owned"), log.after(7, "borrowed"));
    let cleanup = scope(async |s| {
        s.launch(owned);
        s.launch_borrowed(borrowed);
    });
    time_out(&log, 10, finally(forever(), cleanup)).await;
    assert_eq!(log.timed(), ["owned@15", "borrowed@17", "timed out@17"]);
}

#[coscope::test]
async fn a_value_survives_cancellation_during_its_cleanup() {
    let log = Log::new();
    let body = finally(async { 7 }, log.after(20, "cleanup"));
    assert_eq!(with_timeout(ms(10), body).await, Ok(7));
    assert_eq!(log.timed(), ["cleanup@20"]);
}
