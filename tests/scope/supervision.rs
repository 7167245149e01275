//! Scopes whose children fail alone.

use coscope::{
    FailureHandler, Job, SupervisedDeferred, SupervisorScope, await_all, delay, join, race,
    supervisor_scope, try_scope, try_supervisor_scope, with_context,
};

use crate::support::work::{after, describe, each_kind, fail_after, lingering, ok};
use crate::support::{Log, ms};

/// Runs `body` under a supervisor whose failures are logged, and gives the log.
async fn supervised(body: impl AsyncFnOnce(SupervisorScope<'static>, &Log)) -> Vec<String> {
    let log = Log::new();
    with_context(log.handler(), supervisor_scope(|s| body(s, &log))).await;
    log.timed()
}

#[coscope::test]
async fn a_failure_reaches_the_handler_and_leaves_the_rest_alone() {
    let log = Log::new();
    let value = supervisor_scope(async |s| {
        let watched = s.with(log.handler());
        watched.launch(fail_after(10, "owned"));
        watched.launch_borrowed(fail_after(20, "borrowed"));
        watched.launch_local(fail_after(30, "local"));
        s.launch(log.after(40, "sibling"));
        after(35, 7).await
    });
    assert_eq!(value.await, 7);
    let expected = ["handled owned@10", "handled borrowed@20", "handled local@30", "sibling@40"];
    assert_eq!(log.timed(), expected);
}

#[coscope::test]
async fn a_spawned_failure_reaches_the_handler_only_if_nobody_reads_it() {
    let events = supervised(async |s, log| {
        let (read, kept) = (s.spawn(fail_after(10, "read")), s.spawn(fail_after(10, "kept")));
        drop(s.spawn(fail_after(20, "dropped")));
        log.push(describe(read.await));
        drop(after(20, kept).await);
    });
    assert_eq!(events.await, [r#"Failed("read")@10"#, "handled dropped@20", "handled kept@30"]);
}

#[coscope::test]
async fn a_failing_body_cancels_and_awaits_its_children() {
    let log = Log::new();
    let result = try_supervisor_scope(async |s| {
        s.launch(lingering(&log, 20, "child"));
        fail_after(10, "body").await
    });
    assert_eq!(result.await, Err("body"));
    assert_eq!(log.timed(), ["child@30"]);
}

#[test]
fn a_cancelled_caller_awaits_its_supervised_children() {
    each_kind(&["child@30", "joined@30"], async |kind, s, log| {
        let child = lingering(log, 20, "child");
        let caller = kind.launch(&s, supervisor_scope(async |s| drop(s.launch(child))));
        after(10, caller).await.cancel_and_join().await;
        log.push("joined");
    });
}

#[coscope::test]
async fn a_grandchild_fails_its_own_family_and_only_the_topmost_handler_hears() {
    let events = supervised(async |s, log| {
        let (cousin, for_inner) = (lingering(log, 20, "its sibling"), log.clone());
        let inner = FailureHandler::new(move |_| for_inner.push("inner handler"));
        s.launch(try_scope(async |family| {
            family.launch(ok(cousin));
            family.with(inner).launch(fail_after(10, "grandchild"));
            Ok(())
        }));
        s.launch(log.after(50, "outsider"));
    });
    assert_eq!(events.await, ["its sibling@30", "handled grandchild@30", "outsider@50"]);
}

#[coscope::test]
async fn await_all_gives_the_first_failure_at_once_while_the_rest_go_on() {
    let events = supervised(async |s, log| {
        let both = [s.spawn(ok(log.after(100, "slow"))), s.spawn(fail_after(10, "fast"))];
        let joined = join(both.each_ref().map(|job| job.join()));
        log.push(describe(await_all(both).await));
        joined.await;
        log.push("joined");
    });
    assert_eq!(events.await, [r#"Failed("fast")@10"#, "slow@100", "joined@100"]);
}

#[coscope::test]
async fn await_all_gives_supervised_values_in_order_or_a_cancellation() {
    let events = supervised(async |s, log| {
        let spawn = |millis| s.spawn(ok(after(millis, millis)));
        log.push(describe(await_all(Vec::<SupervisedDeferred<u8, ()>>::new()).await));
        log.push(describe(await_all([30, 10].map(spawn)).await));
        let both = [30, 10].map(spawn);
        both[1].cancel();
        log.push(describe(await_all(both).await));
    });
    let expected = ["Completed([])@0", "Completed([30, 10])@30", "Cancelled(Requested)@30"];
    assert_eq!(events.await, expected);
}

#[coscope::test]
async fn racing_the_remaining_handles_in_a_loop_sees_every_ending() {
    let events = supervised(async |s, log| {
        let work = [(1000, Ok(0)), (2000, Ok(1)), (3000, Ok(2)), (0, Err(3)), (5000, Ok(4))];
        let mut left = Vec::from(work.map(|(millis, result)| s.spawn(after(millis, result))));
        let last = Job::clone(&left[4]);
        s.launch(async move {
            delay(ms(2500)).await;
            last.cancel();
        });
        while !left.is_empty() {
            let waits = left.iter_mut().enumerate().map(async |(at, job)| (at, job.await));
            let (at, outcome) = race(waits.collect::<Vec<_>>()).await;
            left.remove(at);
            log.push(describe(outcome));
        }
    });
    let expected = [
        "Failed(3)@0",
        "Completed(0)@1000",
        "Completed(1)@2000",
        "Cancelled(Requested)@2500",
        "Completed(2)@3000",
    ];
    assert_eq!(events.await, expected);
}
