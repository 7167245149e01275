//! Jobs that are completed from outside, and results with many awaiters.

use std::thread;

use coscope::{
    CompletableDeferred, CompletableJob, JobState, Outcome, await_all, delay, run_blocking, scope,
    supervisor_scope, with_context, with_timeout,
};

use crate::support::{Log, ms, within_time_limit};

#[coscope::test]
async fn a_job_stays_active_until_it_is_completed_once() {
    let job = CompletableJob::new();
    assert!(with_timeout(ms(1000), job.join()).await.is_err());
    assert_eq!(job.state(), JobState::Active);
    assert_eq!([job.complete(()), job.clone().complete(())], [true, false]);
    job.join().await;
    assert_eq!(job.state(), JobState::Completed);
}

#[coscope::test]
async fn the_first_of_complete_fail_and_cancel_wins() {
    let [completed, failed, cancelled] = [(); 3].map(|()| CompletableDeferred::fallible());
    assert!(completed.complete(1) && failed.fail("first"));
    cancelled.cancel();
    for late in [&completed, &failed, &cancelled] {
        assert_eq!([late.complete(2), late.fail("late")], [false, false]);
        late.cancel();
    }
    assert_eq!(completed.deferred().await, Outcome::Completed(1));
    assert_eq!(failed.deferred().await, Outcome::Failed("first"));
    assert!(matches!(cancelled.deferred().await, Outcome::Cancelled(_)));
}

#[coscope::test]
async fn every_await_gets_the_same_result_and_a_timeout_affects_no_other() {
    let answer = CompletableDeferred::new();
    let shared = answer.deferred();
    scope(async |s| {
        let waiters = [(); 3].map(|()| s.spawn(shared.clone()));
        assert!(with_timeout(ms(100), shared.clone()).await.is_err());
        assert_eq!(shared.get(), None);
        answer.complete(42);
        assert_eq!(await_all(waiters).await, vec![Outcome::Completed(42); 3]);
    })
    .await;
    assert_eq!(shared.get(), Some(&Outcome::Completed(42)));
    assert_eq!(shared.await.ok(), Some(42));
}

#[coscope::test]
async fn a_shared_child_gives_its_failure_to_every_awaiter() {
    supervisor_scope(async |s| {
        let load = s.spawn(async { Err::<u8, _>("no disk") }).shared();
        for awaiter in [load.clone(), load] {
            assert_eq!(awaiter.await, Outcome::Failed("no disk"));
        }
    })
    .await;
}

#[coscope::test]
async fn dropping_the_last_completer_cancels_it() {
    let first = CompletableJob::new();
    let (second, waiting) = (first.clone(), first.deferred());
    drop(first);
    assert!(waiting.is_active());
    drop(second);
    assert!(matches!(waiting.await, Outcome::Cancelled(_)));
}

#[coscope::test]
async fn only_an_unread_failure_reaches_the_handler() {
    let log = Log::new();
    with_context(log.handler(), async {
        let [read, unread] = [(); 2].map(|()| CompletableJob::fallible());
        assert!(read.fail("read") && unread.fail("unread"));
        assert_eq!(read.deferred().await, Outcome::Failed("read"));
    })
    .await;
    assert_eq!(log.texts(), ["handled unread"]);
}

#[coscope::test]
async fn a_listener_outlasts_a_timeout_and_goes_when_its_deferred_is_cancelled() {
    let (log, event) = (Log::new(), CompletableJob::new());
    let listener = log.on_drop("listener removed");
    event.on_completion(move |_| drop(listener));
    assert!(with_timeout(ms(100), event.deferred()).await.is_err());
    delay(ms(50)).await;
    event.cancel();
    assert_eq!(log.timed(), ["listener removed@150"]);
}

#[test]
fn a_plain_thread_blocks_on_a_child_that_awaits_a_foreign_future() {
    within_time_limit(|| {
        run_blocking(scope(async |s| {
            let child = s.spawn(async { tokio::spawn(async { 7 }).await.unwrap() });
            assert_eq!(thread::spawn(|| run_blocking(child)).join().unwrap(), 7);
        }));
    });
}
