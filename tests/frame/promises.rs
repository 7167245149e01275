//! What a scope and a `finally` guarantee, however they end.

use coscope::{
    Dispatcher, Job, Outcome, blocking, delay, finally, scope, supervisor_scope, try_join,
    try_scope, with_context, with_dispatcher, with_timeout,
};

use crate::support::work::{Ending, fail_after, forever, holder, time_out};
use crate::support::{Log, ms};

#[coscope::test]
async fn cleanup_unwinds_inside_out_and_before_outer_locals_after_every_ending() {
    for ending in Ending::ALL {
        let log = Log::new();
        let body = async {
            let _outside = log.on_drop("outer local");
            let middle = async {
                let _between = log.on_drop("middle local");
                let innermost = async {
                    let _inside = log.on_drop("inner local");
                    ending.reach().await
                };
                finally(innermost, log.after(5, "inner cleanup")).await
            };
            finally(middle, log.after(1, "outer cleanup")).await
        };
        ending.expect_of(body).await;
        let inner = ["inner local@10", "inner cleanup@15"];
        let outer = ["middle local@15", "outer cleanup@16", "outer local@16"];
        assert_eq!(log.timed(), [&inner[..], &outer].concat(), "{ending:?}");
    }
}

#[coscope::test]
async fn no_descendant_outlives_a_scope_after_any_ending() {
    for ending in Ending::ALL {
        let log = Log::new();
        let (helper, captured) = (holder(&log, 30, "grandchild"), log.on_drop("child dropped"));
        let body = async {
            let _outside = log.on_drop("outer local");
            try_scope(async |s| {
                let child = s.spawn(async move {
                    let _captured = captured;
                    scope(async |s| drop(s.launch(helper))).await;
                    Ok(())
                });
                ending.reach().await?;
                child.cancel();
                Ok(())
            })
            .await
        };
        ending.expect_of(body).await;
        assert_eq!(log.timed(), ["grandchild@40", "child dropped@40", "outer local@40"]);
    }
}

#[coscope::test]
async fn the_first_error_is_returned_and_each_later_one_is_handled_once() {
    let log = Log::new();
    let failing = try_scope(async |s| {
        s.launch(finally(fail_after(99, "never"), fail_after(5, "second")));
        s.launch_borrowed(finally(fail_after(99, "never"), fail_after(7, "third")));
        s.launch(fail_after(10, "first"));
        Ok(())
    });
    assert_eq!(with_context(log.handler(), failing).await, Err("first"));
    assert_eq!(log.timed(), ["handled second@15", "handled third@17"]);
}

#[coscope::test]
async fn the_error_of_a_body_wins_over_that_of_its_cleanup() {
    let log = Log::new();
    let both = finally(fail_after(1, "body"), fail_after(2, "cleanup"));
    assert_eq!(with_context(log.handler(), both).await, Err("body"));
    assert_eq!(finally(async { Ok(1) }, fail_after(2, "alone")).await, Err("alone"));
    assert_eq!(log.timed(), ["handled cleanup@3"]);
}

#[coscope::test]
async fn try_join_returns_its_first_error_once_the_other_branches_have_unwound() {
    let log = Log::new();
    let slow = finally(fail_after(99, "never"), fail_after(20, "second"));
    let joined = try_join((slow, fail_after(10, "first")));
    assert_eq!(with_context(log.handler(), joined).await, Err("first"));
    assert_eq!(log.timed(), ["handled second@30"]);
}

#[coscope::test]
async fn a_supervised_failure_is_handled_unless_its_handle_is_read() {
    let log = Log::new();
    supervisor_scope(async |s| {
        let s = s.with(log.handler());
        s.launch(fail_after(1, "launched"));
        let (read, unread) = (s.spawn(fail_after(2, "read")), s.spawn(fail_after(3, "unread")));
        log.after(10, "body").await;
        assert!(matches!(read.await, Outcome::Failed("read")));
        drop(unread);
    })
    .await;
    assert_eq!(log.timed(), ["handled launched@1", "body@10", "handled unread@10"]);
}

#[coscope::test]
async fn a_loop_that_retries_every_error_is_still_cancelled() {
    let log = Log::new();
    let retrying = async {
        while with_timeout(ms(10), forever()).await.is_err() {
            log.push("retry");
        }
    };
    time_out(&log, 25, retrying).await;
    assert_eq!(log.timed(), ["retry@10", "retry@20", "timed out@25"]);
}

#[coscope::test]
async fn cancellation_stops_a_foreign_future() {
    let log = Log::new();
    let (sender, receiver) = tokio::sync::oneshot::channel::<()>();
    time_out(&log, 10, receiver).await;
    assert!(sender.is_closed());
    assert_eq!(log.timed(), ["timed out@10"]);
}

#[coscope::test]
async fn cancelled_code_runs_on_to_its_next_suspension() {
    let log = Log::new();
    scope(async |s| {
        s.launch_borrowed(async {
            Job::current().unwrap().cancel();
            async { log.push(format!("active: {}", coscope::is_active())) }.await;
            log.after(1, "suspended").await;
        });
    })
    .await;
    assert_eq!(log.timed(), ["active: false@0"]);
}

#[coscope::test]
async fn a_cancelled_scope_never_returns_its_value() {
    let log = Log::new();
    let returned_early = scope(async |s| {
        s.launch(holder(&log, 5, "child"));
        "value"
    });
    time_out(&log, 10, returned_early).await;
    assert_eq!(log.timed(), ["child@15", "timed out@15"]);
}

#[coscope::test]
async fn a_scope_that_fails_while_it_is_cancelled_returns_the_error() {
    let failing = try_scope(async |s| {
        s.launch(finally(fail_after(99, "never"), fail_after(5, "cleanup")));
        Ok(())
    });
    assert_eq!(with_timeout(ms(10), failing).await, Ok(Err("cleanup")));
}

#[coscope::test]
async fn a_dispatcher_block_that_finishes_while_cancelled_keeps_its_value() {
    let log = Log::new();
    scope(async |s| {
        s.launch_borrowed(async {
            let caller = Job::current().unwrap();
            let call = blocking(move || {
                caller.cancel();
                "written"
            });
            log.push(call.await);
            log.push(blocking(|| "entered while cancelled").await);
        });
    })
    .await;
    assert_eq!(log.timed(), ["written@0"]);
}

#[coscope::test]
async fn a_caller_waits_for_the_cleanup_in_its_dispatcher_block() {
    let log = Log::new();
    let caller = async {
        let _local = log.on_drop("local");
        with_dispatcher(Dispatcher::io(), holder(&log, 5, "cleanup")).await;
    };
    time_out(&log, 10, caller).await;
    assert_eq!(log.timed(), ["cleanup@15", "local@15", "timed out@15"]);
}

#[coscope::test]
async fn a_body_that_fails_while_cancelled_says_goodbye_elsewhere_and_keeps_its_error() {
    let log = Log::new();
    let body = coscope::defer_cancellation(fail_after(20, "body"));
    let goodbye = with_dispatcher(Dispatcher::io(), log.after(5, "answered"));
    let cleanup = async { with_timeout(ms(100), goodbye).await.unwrap() };
    assert_eq!(with_timeout(ms(10), finally(body, cleanup)).await, Ok(Err("body")));
    assert_eq!(log.timed(), ["answered@25"]);
}

#[coscope::test]
async fn cancelling_again_does_not_disturb_cleanup() {
    let log = Log::new();
    scope(async |s| {
        let job = s.launch(holder(&log, 10, "cleanup"));
        for _ in 0..3 {
            delay(ms(2)).await;
            job.cancel();
        }
    })
    .await;
    assert_eq!(log.timed(), ["cleanup@12"]);
}
