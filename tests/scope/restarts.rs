//! Children that are run again after a failure.

use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering};

use coscope::children::restarting;
use coscope::retry::Backoff;
use coscope::{Failure, OwnedScope, delay, finally, try_scope, with_context, with_timeout};

use crate::support::work::{Fallible, drop_after, fail_after, forever, holder, ok, panic_after};
use crate::support::{Log, ms, panic_message};

/// Makes runs that record their start, and of which the first fails after `fails_at` ms, if that is given.
fn worker(
    log: &Log,
    name: &'static str,
    fails_at: Option<u64>,
) -> impl Fn() -> Run + Clone + use<> {
    let (log, runs) = (log.clone(), Arc::new(AtomicU32::new(0)));
    move || {
        let fails_at = fails_at.filter(|_| runs.fetch_add(1, Ordering::Relaxed) == 0);
        log.push(name);
        Box::pin(fail_after(fails_at.unwrap_or(u64::MAX), "crashed"))
    }
}

type Run = futures_util::future::BoxFuture<'static, Fallible>;

fn policy() -> Backoff {
    Backoff::fixed(3, ms(1))
}

async fn events(log: &Log, tree: impl Future<Output = Fallible>) -> Vec<String> {
    assert!(with_timeout(ms(100), with_context(log.handler(), tree)).await.is_err());
    log.timed()
}

#[coscope::test]
async fn one_for_one_restarts_only_the_child_that_failed() {
    let log = Log::new();
    let tree = try_scope(async |s| {
        s.launch(restarting(policy(), worker(&log, "a", None)));
        s.launch(restarting(policy(), worker(&log, "b", Some(10))));
        Ok(())
    });
    assert_eq!(events(&log, tree).await, ["a@0", "b@0", "handled crashed@10", "b@11"]);
}

#[coscope::test]
async fn one_for_all_restarts_a_whole_scope() {
    let log = Log::new();
    let (a, b) = (worker(&log, "a", None), worker(&log, "b", Some(10)));
    let tree = restarting(policy(), || {
        try_scope(async |s| {
            s.launch(a());
            s.launch(b());
            Ok(())
        })
    });
    assert_eq!(events(&log, tree).await, ["a@0", "b@0", "handled crashed@10", "a@11", "b@11"]);
}

#[coscope::test]
async fn rest_for_one_restarts_a_child_and_those_after_it() {
    let log = Log::new();
    let (a, b) = (worker(&log, "a", Some(50)), worker(&log, "b", Some(10)));
    let tree = restarting(policy(), || {
        try_scope(async |s| {
            s.launch(a());
            s.launch(restarting(policy(), b.clone()));
            Ok(())
        })
    });
    let expected =
        ["a@0", "b@0", "handled crashed@10", "b@11", "handled crashed@50", "a@51", "b@51"];
    assert_eq!(events(&log, tree).await, expected);
}

#[coscope::test]
async fn the_old_run_has_cleaned_up_before_the_new_one_starts_also_after_a_panic() {
    let log = Log::new();
    let run = || async {
        log.push("start");
        drop_after(1, holder(&log, 20, "orphan")).await;
        finally(ok(panic_after(1, "crashed")), log.after(5, "cleanup")).await
    };
    let ended = with_context(log.handler(), restarting(Backoff::fixed(1, ms(1)), run));
    assert_eq!(panic_message(ended).await, "crashed");
    let first = ["start@0", "cleanup@7", "orphan@21", "handled crashed@21"];
    assert_eq!(log.timed(), [&first[..], &["start@22", "cleanup@29", "orphan@43"]].concat());
}

#[coscope::test]
async fn it_fails_its_scope_only_by_restarting_too_often_in_the_period() {
    let twice_a_second = Backoff::fixed(2, ms(0)).within(ms(1000));
    let (log, mut lives) = (Log::new(), [600, 600, 600, 600, 10, 10, 10].into_iter());
    let tree = try_scope(async |s| {
        s.launch(ok(forever()));
        s.launch(restarting(twice_a_second, move || fail_after(lives.next().unwrap(), "crashed")));
        Ok(())
    });
    assert_eq!(with_context(log.handler(), tree).await, Err("crashed"));
    assert_eq!((log.texts().len(), log.elapsed_ms()), (4, 2410));
}

#[coscope::test]
async fn the_policy_can_refuse_a_failure_and_a_value_ends_it() {
    let log = Log::new();
    let only_resets = policy().when(|it: &Failure| it.downcast_ref() == Some(&"reset"));
    for (mut results, expected) in
        [(vec![Err("fatal"), Err("reset")], Err("fatal")), (vec![Ok(7), Err("reset")], Ok(7))]
    {
        let runs = restarting(only_resets, || std::future::ready(results.pop().unwrap()));
        assert_eq!(with_context(log.handler(), runs).await, expected);
    }
    assert_eq!(log.texts(), ["handled reset"; 2]);
}

#[coscope::test]
async fn a_run_that_fails_while_it_is_cancelled_is_not_restarted() {
    let runs = restarting(policy(), || crate::support::work::failing_cleanup(5, "cleanup"));
    assert_eq!(with_timeout(ms(10), runs).await, Ok(Err("cleanup")));
}

/// Shuts down, from 10 ms on and with a drain of 100 ms, a worker whose first runs fail after these times.
/// Gives the starts of the runs, and the worker's end.
async fn drain_restarts(wait: u64, failures: &'static [u64]) -> Vec<String> {
    let (server, log) = (OwnedScope::with_context(Log::new().handler()), Log::new());
    let (mut failures, for_worker) = (failures.iter(), log.clone());
    let worker = server.spawn(restarting(Backoff::fixed(u32::MAX, ms(wait)), move || {
        for_worker.push("run");
        let failure = failures.next().map(|&millis| fail_after(millis, "down"));
        async { if let Some(failure) = failure { failure.await } else { Ok(()) } }
    }));
    delay(ms(10)).await;
    server.shutdown(ms(100), ms(0)).await.unwrap();
    log.push(format!("{:?}", worker.await));
    log.timed()
}

#[coscope::test]
async fn no_wait_for_a_restart_outlasts_a_drain() {
    assert_eq!(drain_restarts(60_000, &[0]).await, ["run@0", "run@10", "Completed(())@10"]);
    assert_eq!(drain_restarts(60_000, &[20]).await, ["run@0", "run@20", "Completed(())@20"]);
    assert_eq!(drain_restarts(30, &[20]).await, ["run@0", "run@50", "Completed(())@50"]);
    let hopeless = drain_restarts(60, &[0; 9]).await;
    assert_eq!(hopeless, ["run@0", "run@10", "run@70", "Failed(\"down\")@70"]);
}
