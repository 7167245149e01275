//! Futures that are dropped without being cancelled first.

use coscope::flow::{self, Flow};
use coscope::{
    Dispatcher, Job, OwnedScope, defer_cancellation, delay, finally, join, non_cancellable, scope,
    shutdown, with_context, with_dispatcher,
};

use crate::support::work::{drop_after, fail_after, forever, holder};
use crate::support::{Log, ms};

/// Drops `body` after 10 ms, inside a job, and gives the events up to that job's end.
async fn dropped_in_a_job(log: &Log, body: impl Future<Output = ()> + Send) -> Vec<String> {
    scope(async |s| {
        let job = s.launch_borrowed(async {
            drop_after(10, body).await;
            log.push("dropped");
        });
        job.join().await;
        log.push("ended");
    })
    .await;
    log.timed()
}

#[coscope::test]
async fn the_drop_does_not_wait_but_the_enclosing_job_does() {
    let log = Log::new();
    let handler = async {
        let _local = log.on_drop("local");
        holder(&log, 5, "released").await;
    };
    let events = dropped_in_a_job(&log, handler).await;
    assert_eq!(events, ["local@10", "dropped@10", "released@15", "ended@15"]);
}

#[coscope::test]
async fn children_and_cleanup_are_chained_from_inner_to_outer() {
    let log = Log::new();
    let children = scope(async |s| {
        s.launch(holder(&log, 30, "child"));
        holder(&log, 20, "body").await;
    });
    let nested = finally(finally(children, log.after(5, "inner")), log.after(1, "outer"));
    let events = dropped_in_a_job(&log, nested).await;
    assert_eq!(events, ["dropped@10", "body@30", "child@40", "inner@45", "outer@46", "ended@46"]);
}

#[coscope::test]
async fn the_chain_passes_through_joins_and_dispatcher_blocks() {
    let log = Log::new();
    let away = with_dispatcher(Dispatcher::io(), holder(&log, 8, "away"));
    let branches = async {
        join((away, holder(&log, 4, "here"))).await;
    };
    let events = dropped_in_a_job(&log, finally(branches, log.after(1, "outer"))).await;
    assert_eq!(events, ["dropped@10", "here@14", "away@18", "outer@19", "ended@19"]);
}

#[coscope::test]
async fn a_cleanup_under_way_continues_and_is_not_restarted() {
    let log = Log::new();
    let inner = finally(delay(ms(5)), log.after(20, "inner"));
    let events = dropped_in_a_job(&log, finally(inner, log.after(1, "outer"))).await;
    assert_eq!(events, ["dropped@10", "inner@25", "outer@26", "ended@26"]);
}

#[coscope::test]
async fn an_owned_shield_continues_and_a_borrowing_one_is_dropped() {
    let log = Log::new();
    let shields = async {
        join((non_cancellable(log.after(30, "owned")), defer_cancellation(log.after(20, "lent"))))
            .await;
    };
    assert_eq!(dropped_in_a_job(&log, shields).await, ["dropped@10", "owned@30", "ended@30"]);
}

#[coscope::test]
async fn a_borrowed_child_is_dropped_at_once_and_its_cleanup_is_passed_on() {
    let log = Log::new();
    let parent = scope(async |s| {
        s.launch_borrowed(async {
            let _local = log.on_drop("borrower");
            holder(&log, 5, "cleanup").await;
        });
    });
    let events = dropped_in_a_job(&log, parent).await;
    assert_eq!(events, ["borrower@10", "dropped@10", "cleanup@15", "ended@15"]);
}

#[coscope::test]
async fn the_error_of_an_orphaned_cleanup_is_handled() {
    let log = Log::new();
    let body = finally(fail_after(99, "never"), fail_after(5, "orphan"));
    with_context(log.handler(), drop_after(10, body)).await;
    assert_eq!(log.timed(), ["handled orphan@15"]);
}

#[coscope::test]
async fn an_error_that_a_dropped_scope_had_not_yet_returned_is_handled() {
    let log = Log::new();
    let failing = coscope::try_scope(async |s| {
        s.launch(finally(fail_after(99, "never"), log.after(20, "sibling")));
        fail_after(5, "first").await
    });
    with_context(log.handler(), drop_after(10, failing)).await;
    assert_eq!(log.timed(), ["handled first@10", "sibling@25"]);
}

#[coscope::test]
async fn adopted_cleanup_survives_the_cancellation_of_its_new_owner() {
    let log = Log::new();
    let owner = async {
        drop_after(10, holder(&log, 20, "adopted")).await;
        forever().await;
    };
    crate::support::work::time_out(&log, 15, owner).await;
    assert_eq!(log.timed(), ["adopted@30", "timed out@30"]);
}

#[coscope::test]
async fn the_job_that_drops_an_owned_scope_waits_for_its_children() {
    let log = Log::new();
    let component = async {
        let background = OwnedScope::new();
        background.launch(holder(&log, 5, "child"));
        forever().await;
    };
    assert_eq!(dropped_in_a_job(&log, component).await, ["dropped@10", "child@15", "ended@15"]);
    assert!(shutdown(ms(0)).await.is_ok());
}

#[coscope::test]
async fn a_dropped_flows_cleanup_reports_its_error_and_nothing_else() {
    let log = Log::new();
    let values = flow::from_async(async || delay(ms(50)).await);
    let collected = values.on_completion(async |_| Err("cleanup")).count();
    with_context(log.handler(), drop_after(10, async { _ = collected.await })).await;
    assert_eq!(log.timed(), ["handled cleanup@10"]);
}

#[coscope::test]
async fn a_flow_that_begins_in_cancelled_code_leaves_no_cleanup_to_outlive_its_locals() {
    let log = Log::new();
    let cleanup = log.after(5, "cleaned");
    scope(async |s| {
        s.launch_borrowed(async {
            let _local = log.on_drop("local");
            Job::current().unwrap().cancel();
            flow::iter([1]).on_completion(|_| cleanup).count().await;
        });
    })
    .await;
    assert_eq!(log.timed(), ["local@0"]);
}

#[coscope::test]
async fn an_error_that_catch_was_given_is_not_dropped_unseen_by_cancellation() {
    let log = Log::new();
    let recover = |error: &'static str, _| {
        // As another thread might, just then.
        Job::current().unwrap().cancel();
        log.after(0, error)
    };
    let caught = flow::fail::<u8, _>("broken").catch(recover).count();
    scope(async |s| drop(s.launch_borrowed(async { _ = caught.await }))).await;
    assert_eq!(log.timed(), ["broken@0"]);
}

#[coscope::test]
async fn a_block_that_waits_for_an_orphan_holds_the_locals_around_it() {
    let log = Log::new();
    let owner = async {
        let _local = log.on_drop("local");
        let inside = async {
            drop_after(5, holder(&log, 20, "cleanup")).await;
            forever().await;
        };
        coscope::with_context(coscope::Context::new(), inside).await;
    };
    crate::support::work::time_out(&log, 10, owner).await;
    assert_eq!(log.timed(), ["cleanup@25", "local@25", "timed out@25"]);
}
