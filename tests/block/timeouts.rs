//! `with_timeout` and deadlines.

use std::time::Duration;

use coscope::{
    FailureHandler, OwnedScope, TimedOut, delay, join, non_cancellable, scope, time, try_scope,
    with_timeout,
};
use futures_util::FutureExt;

use crate::support::work::{after, describe, each_kind, forever, lingering, parent_of};
use crate::support::{Log, ms};

/// The value or the limit that expired, and the milliseconds that it took.
async fn limited<T>(limit: Duration, body: impl Future<Output = T>) -> (Result<T, Duration>, u128) {
    let log = Log::new();
    (with_timeout(limit, body).await.map_err(|expiry| expiry.limit()), log.elapsed_ms())
}

#[coscope::test]
async fn a_body_must_end_before_the_limit() {
    assert_eq!(limited(ms(100), after(99, 7)).await, (Ok(7), 99));
    assert_eq!(limited(ms(100), after(100, 7)).await, (Err(ms(100)), 100));
    assert_eq!(limited(ms(1000), after(3000, 7)).await, (Err(ms(1000)), 1000));
}

#[coscope::test]
async fn the_error_comes_after_the_cleanup() {
    let log = Log::new();
    assert_eq!(limited(ms(100), lingering(&log, 30, "cleaned")).await, (Err(ms(100)), 130));
    assert_eq!(log.timed(), ["cleaned@130"]);
}

#[coscope::test]
async fn a_zero_limit_never_runs_the_body() {
    let mut ran = false;
    assert_eq!(limited(ms(0), async { ran = true }).await, (Err(ms(0)), 0));
    assert!(!ran);
}

#[coscope::test]
async fn a_tiny_limit_is_a_millisecond() {
    let limit = Duration::from_nanos(1);
    assert_eq!(limited(limit, forever()).await, (Err(limit), 1));
}

#[coscope::test]
async fn a_huge_limit_expires_on_time_or_never() {
    const CENTURY: u64 = 36_525 * 24 * 3_600_000;
    assert_eq!(limited(ms(CENTURY), forever()).await, (Err(ms(CENTURY)), CENTURY.into()));
    for limit in [ms(6 * CENTURY), Duration::from_secs(u64::MAX), Duration::MAX] {
        let body = delay(ms(CENTURY)).map(|()| time::deadline());
        assert_eq!(limited(limit, body).await, (Ok(None), CENTURY.into()));
    }
}

#[coscope::test]
async fn the_limit_counts_from_the_first_poll() {
    let log = Log::new();
    assert!(after(50, with_timeout(ms(100), forever())).await.await.is_err());
    assert_eq!(log.elapsed_ms(), 150);
}

#[test]
fn a_child_that_outlasts_the_body_is_cancelled_at_the_limit() {
    each_kind(&[], async |kind, _, log| {
        let body = scope(async |s| drop(kind.launch(&s, log.after(200, "child"))));
        assert_eq!(limited(ms(100), body).await, (Err(ms(100)), 100));
    });
}

#[coscope::test]
async fn nested_timeouts_each_report_their_own_expiry() {
    let nested = |outer, inner| limited(ms(outer), limited(ms(inner), forever()));
    assert_eq!(nested(100, 50).await, (Ok((Err(ms(50)), 50)), 50));
    assert_eq!(nested(50, 100).await, (Err(ms(50)), 50));
    assert_eq!(nested(50, 50).await, (Err(ms(50)), 50));
}

#[coscope::test]
async fn a_propagated_timeout_fails_the_parent_and_says_where_it_was_set() {
    let log = Log::new();
    let (child, line) = (with_timeout(ms(1000), delay(ms(5000))), line!());
    let result = try_scope(async |s| -> Result<(), TimedOut> {
        s.launch(child);
        log.after(2000, "parent went on").await;
        Ok(())
    });
    let expiry = result.await.unwrap_err();
    assert_eq!((expiry.site().file(), expiry.site().line()), (file!(), line));
    assert_eq!((&*expiry.to_string(), log.elapsed_ms()), ("timed out after 1s", 1000));
    assert_eq!(std::io::Error::from(expiry).kind(), std::io::ErrorKind::TimedOut);
}

#[coscope::test]
async fn a_timeout_that_ends_a_supervised_job_reaches_the_handler() {
    let log = Log::new();
    let for_handler = log.clone();
    let owner = OwnedScope::with_context(FailureHandler::new(move |failure| {
        for_handler.push(failure.downcast_ref::<TimedOut>().unwrap().to_string());
    }));
    owner.launch(with_timeout(ms(10), forever())).join().await;
    assert_eq!(log.timed(), ["timed out after 10ms@10"]);
}

#[test]
fn finishing_timing_out_and_being_stopped_are_told_apart() {
    let expected = ["Completed(true)@500", "Completed(false)@1000", "Cancelled(Requested)@1200"];
    each_kind(&expected, async |kind, s, log| {
        let jobs = [(500, 1000), (3000, 1000), (1500, 2000)].map(|(work, limit)| {
            kind.spawn(&s, with_timeout(ms(limit), delay(ms(work))).map(|result| result.is_ok()))
        });
        let stop = delay(ms(1200)).map(|()| s.cancel_children());
        let report = async {
            for job in jobs {
                log.push(describe(job.outcome().await));
            }
        };
        join((stop, report)).await;
    });
}

#[coscope::test]
async fn the_deadline_is_the_earliest_one_and_does_not_enter_a_shield() {
    let read = || async { time::deadline().map(|at| at - time::now()) };
    assert_eq!(read().await, None);
    for (outer, inner) in [(50, 100), (100, 50)] {
        let seen = with_timeout(ms(outer), with_timeout(ms(inner), read()));
        assert_eq!(seen.await, Ok(Ok(Some(ms(50)))));
    }
    assert_eq!(with_timeout(ms(50), non_cancellable(read())).await, Ok(None));
    let child = async move { assert_eq!(read().await, Some(ms(50))) };
    assert_eq!(with_timeout(ms(50), parent_of([child])).await, Ok(()));
}

#[test]
fn nested_timeouts_share_one_timer() {
    use std::sync::Arc;
    use std::task::{Context, Wake, Waker};

    struct Unused;

    impl Wake for Unused {
        fn wake(self: Arc<Self>) {}
    }

    let call = |millis| with_timeout(ms(millis), std::future::pending::<()>());
    let calls = coscope::join((call(70_000), call(50_000), call(90_000)));
    let mut nested = Box::pin(with_timeout(ms(80_000), with_timeout(ms(60_000), calls)));
    let counted = Arc::new(Unused);
    assert!(
        nested.as_mut().poll(&mut Context::from_waker(&Waker::from(counted.clone()))).is_pending()
    );
    // Each armed timer keeps a waker.
    assert_eq!(Arc::strong_count(&counted), 2);
}

#[coscope::test]
async fn a_timeout_that_is_polled_late_keeps_what_came_in_time() {
    async fn late<T>(timed: impl Future<Output = T>) -> T {
        let mut timed = std::pin::pin!(timed);
        assert!(futures_util::poll!(&mut timed).is_pending());
        coscope::delay(ms(150)).await;
        timed.await
    }
    let log = Log::new();
    assert!(late(with_timeout(ms(100), log.after(20, "owned"))).await.is_ok());
    assert!(late(with_timeout(ms(100), std::pin::pin!(log.after(20, "lent")))).await.is_ok());
    let slow = coscope::finally(log.after(200, "too slow"), log.after(5, "cleaned"));
    assert!(late(with_timeout(ms(100), slow)).await.is_err());
    assert!(late(with_timeout(ms(100), std::pin::pin!(log.after(200, "too slow")))).await.is_err());
    assert_eq!(log.timed(), ["owned@150", "lent@300", "cleaned@455"]);

    let nested = |inner, work| {
        late(with_timeout(ms(100), with_timeout(ms(inner), coscope::delay(ms(work)))))
    };
    assert_eq!(nested(100, 20).await, Ok(Ok(())));
    assert!(nested(100, 200).await.is_err(), "of two that have passed, the outer counts");
    assert!(nested(50, 200).await.unwrap().is_err(), "unless the inner was earlier");
}

#[test]
fn but_a_body_that_suspends_after_the_limit_takes_no_further_step() {
    let tokio = tokio::runtime::Builder::new_current_thread().build().unwrap();
    let mut steps = 0;
    let work = async {
        for _ in 0..3 {
            steps += 1;
            std::thread::sleep(ms(30));
            coscope::yield_now().await;
        }
    };
    let ended = tokio.block_on(with_timeout(ms(9000), with_timeout(ms(5), work)));
    assert_eq!((ended.unwrap().is_err(), steps), (true, 1));
}
