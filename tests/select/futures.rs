//! Selecting over jobs, deferreds and other futures.

use coscope::select::Selected::{First, Second, Third};
use coscope::select::{any, on_timeout, select};
use coscope::sync::Mutex;
use coscope::{Outcome, Start, delay, join, scope, try_scope, try_supervisor_scope, with_timeout};

use crate::support::work::{after, until_cancelled};
use crate::support::{Log, ms, panic_message};

#[coscope::test]
async fn jobs_are_handled_as_they_end_each_with_its_index() {
    let log = Log::new();
    scope(async |s| {
        let jobs = [900, 300, 700, 100, 500].map(|millis| s.spawn(after(millis, millis)));
        let mut rest: Vec<_> = jobs.into_iter().enumerate().collect();
        while !rest.is_empty() {
            let (at, value) = select(any(rest.iter_mut().map(|(_, job)| job))).await;
            log.push(format!("{}: {value}", rest.remove(at).0));
        }
    })
    .await;
    assert_eq!(log.timed(), ["3: 100@100", "1: 300@300", "4: 500@500", "2: 700@700", "0: 900@900"]);
}

#[coscope::test]
async fn supervised_jobs_are_seen_to_complete_fail_and_be_cancelled_in_order() {
    let log = Log::new();
    let work =
        async |n: u64| if n == 3 { Err("failed") } else { Ok(after(1000 * (n + 1), "ok").await) };
    let supervising = try_supervisor_scope(async |s| {
        let mut rest: Vec<_> = (0..5).map(|n| (n, s.spawn(work(n)))).collect();
        let last = coscope::Job::clone(&rest[4].1);
        s.spawn(async move {
            after(2500, last).await.cancel();
            Ok::<_, &str>(())
        });
        while !rest.is_empty() {
            let (at, outcome) = select(any(rest.iter_mut().map(|(_, job)| job))).await;
            let ending = match outcome {
                Outcome::Completed(text) | Outcome::Failed(text) => text,
                Outcome::Cancelled(_) => "cancelled",
                Outcome::Panicked(panic) => panic.resume(),
            };
            log.push(format!("{} {ending}", rest.remove(at).0));
        }
        Ok::<_, &str>(())
    });
    assert_eq!(supervising.await, Ok(()));
    let expected = ["3 failed@0", "0 ok@1000", "1 ok@2000", "4 cancelled@2500", "2 ok@3000"];
    assert_eq!(log.timed(), expected);
}

#[coscope::test]
async fn selecting_starts_lazy_jobs_and_the_losers_keep_running() {
    let log = Log::new();
    scope(async |s| {
        let lazy = s.starting(Start::Lazy);
        let (job, mut slow) = (lazy.launch(log.after(300, "job")), lazy.spawn(after(200, "slow")));
        let quick = lazy.spawn(after(100, "quick"));
        delay(ms(1000)).await;
        assert_eq!(select((job.join(), &mut slow, quick)).await, Third("quick"));
        log.push("selected");
        log.push(slow.await);
    })
    .await;
    assert_eq!(log.timed(), ["selected@1100", "slow@1200", "job@1300"]);
}

#[coscope::test]
async fn a_join_wins_when_its_job_is_cancelled() {
    let log = Log::new();
    let selected = scope(async |s| {
        let job = s.launch(delay(ms(900)));
        let cancelling = async { after(100, &job).await.cancel() };
        join((select((on_timeout(ms(500)), job.join())), cancelling)).await.0
    });
    assert_eq!((selected.await, log.elapsed_ms()), (Second(()), 100));
}

#[coscope::test]
async fn a_failed_deferred_fails_the_scope_and_no_branch_runs() {
    let log = Log::new();
    let failed = try_scope(async |s| {
        let deferred = s.spawn(after(100, Err::<(), _>("boom")));
        log.push(format!("{:?}", select((deferred, on_timeout(ms(500)))).await));
        Ok(())
    });
    assert_eq!((failed.await, log.elapsed_ms(), log.timed()), (Err("boom"), 100, vec![]));
}

#[coscope::test]
async fn losers_have_unwound_side_by_side_before_the_branch_runs() {
    let log = Log::new();
    let loser = |millis, text| until_cancelled::<()>(&log, millis, text);
    let clauses = (loser(30, "a"), any([loser(50, "b"), loser(10, "c")]), after(100, 7));
    assert_eq!(select(clauses).await, Third(7));
    log.push("branch");
    assert_eq!(log.timed(), ["c@110", "a@130", "b@150", "branch@150"]);
}

#[coscope::test]
async fn a_losing_receive_takes_nothing_while_another_loser_unwinds() {
    let (log, (out, inbox)) = (Log::new(), coscope::channel::rendezvous());
    let clauses = (until_cancelled::<()>(&log, 50, "loser"), inbox.on_recv(), on_timeout(ms(100)));
    let sending = async { out.try_send(after(120, 1).await).is_ok() };
    assert_eq!(join((select(clauses), sending)).await, (Third(()), false));
}

#[coscope::test]
async fn a_value_that_has_won_is_returned_despite_a_cancellation_during_cleanup() {
    let log = Log::new();
    let selecting = select((after(10, 7), until_cancelled::<()>(&log, 100, "loser")));
    assert_eq!(with_timeout(ms(50), selecting).await.ok(), Some(First(7)));
    assert_eq!(log.timed(), ["loser@110"]);
}

#[coscope::test]
async fn a_panic_reaches_the_caller_after_the_others_have_unwound() {
    let log = Log::new();
    let panicking = async { panic!("{}", after(10, "boom").await) };
    log.push(panic_message(select((until_cancelled::<()>(&log, 20, "loser"), panicking))).await);
    assert_eq!(log.timed(), ["loser@30", "boom@30"]);
}

#[coscope::test]
async fn a_branch_can_take_the_lock_that_a_loser_was_queued_for() {
    let (log, mutex) = (Log::new(), Mutex::new(()));
    let held = mutex.lock().await;
    scope(async |s| {
        s.launch_borrowed(async { drop(after(500, held).await) });
        // A started child is polled whatever its parent awaits, so it may be lent to the select.
        let mut child =
            s.spawn_borrowed(mutex.with_lock(async |_held| log.after(5, "child").await));
        assert!(matches!(select((mutex.lock(), &mut child, on_timeout(ms(100)))).await, Third(())));
        let _held = mutex.lock().await;
        log.push("branch");
    })
    .await;
    assert_eq!(log.timed(), ["child@505", "branch@505"]);
}
