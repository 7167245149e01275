//! What runs at a flow's start and end, and what becomes of its failure.

use std::time::Duration;

use coscope::flow::{self, Backoff, Flow, flow};
use coscope::{defer_cancellation, finally, with_context, with_timeout};

use crate::fixtures::{Fault, after, breaking, describe, sensor, timetable, trace};
use crate::support::{Log, ms, panic_message};

/// Records how `flow` ended, 10 ms later.
fn watched<F: Flow>(flow: F, log: &Log) -> impl Flow<Item = F::Item, Error = F::Error> + use<F> {
    let log = log.clone();
    flow.on_completion(move |outcome| log.after(10, &describe(&outcome)))
}

#[coscope::test]
async fn the_later_of_two_start_blocks_runs_first() {
    let started = flow::iter([3]).on_start(|out| out.emit(2)).on_start(|out| out.emit(1));
    assert_eq!(trace(started, 10).await, "1@0 2@10 3@20 end@30");
    let refused = flow::iter([3]).on_start(async |_| Err("refused"));
    assert_eq!(trace(refused, 0).await, "failed@0");
}

#[coscope::test]
async fn the_empty_block_runs_only_after_a_success_with_no_values() {
    assert_eq!(trace(timetable(&[], 10).on_empty(|out| out.emit(0)), 5).await, "0@10 end@15");
    assert_eq!(trace(timetable(&[(1, 0)], 10).on_empty(|out| out.emit(0)), 5).await, "1@0 end@10");
    assert_eq!(trace(breaking(&[], 10).on_empty(|out| out.emit(0)), 5).await, "failed@10");
}

#[coscope::test]
async fn a_chained_flow_follows_a_success_only() {
    let next = || flow::iter([2]);
    assert_eq!(trace(timetable(&[(1, 0)], 10).chain(next()), 0).await, "1@0 2@10 end@10");
    assert_eq!(trace(breaking(&[(1, 0)], 10).chain(next()), 0).await, "1@0 failed@10");
    assert_eq!(flow::iter([1]).chain(next()).take(1).to_vec().await, [1]);
}

#[coscope::test]
async fn completion_is_told_how_the_flow_ended_and_passes_that_on() {
    let log = Log::new();
    let numbers = || watched(flow::iter(1..3), &log);
    assert_eq!(numbers().count().await, 2);
    assert_eq!(watched(breaking(&[(1, 0)], 0), &log).count().await, Err("broken"));
    assert_eq!(numbers().for_each(|_| Err("refused")).await, Err("refused"));
    assert!(with_timeout(ms(5), numbers().for_each_async(|_| after(9, ()))).await.is_err());
    assert_eq!(panic_message(numbers().for_each(|n| assert!(n < 0, "bug"))).await, "bug");
    assert_eq!(numbers().take(1).count().await, 1);
    assert_eq!(watched(flow::iter(1..3).take(1), &log).count().await, 1);
    assert_eq!(
        log.timed().join(" "),
        "completed@10 failed@20 Failure@30 Timeout@45 panicked@55 Unwanted@65 completed@75"
    );
}

#[coscope::test]
async fn a_failing_completion_fails_the_flow_unless_that_has_failed_already() {
    let log = Log::new();
    let unclean = async |_| Err("unclean");
    let collections = async {
        assert_eq!(flow::iter([1]).on_completion(unclean).count().await, Err("unclean"));
        assert_eq!(flow::iter([1]).on_completion(unclean).first().await, Err("unclean"));
        assert!(log.texts().is_empty());
        assert_eq!(breaking(&[(1, 0)], 1).on_completion(unclean).count().await, Err("broken"));
        let refused = flow::iter([1]).on_completion(unclean).for_each(|_| Err("refused"));
        assert_eq!(refused.await, Err("refused"));
    };
    with_context(log.handler(), collections).await;
    assert_eq!(log.timed(), ["handled unclean@1"; 2]);
}

#[coscope::test]
async fn catch_may_emit_or_fail_anew() {
    let readings = || breaking(&[(10, 0), (20, 0)], 0);
    assert_eq!(readings().catch(|_, out| out.emit(-1)).to_vec().await, [10, 20, -1]);
    assert_eq!(readings().catch(async |error, _| Err(error.len())).to_vec().await, Err(6));
    assert_eq!(flow::iter([1]).catch(|_, out| out.emit(-1)).to_vec().await, [1]);
}

#[coscope::test]
async fn catch_and_retry_leave_alone_downstream_failures_panics_and_cancellation() {
    let log = &Log::new();
    let guarded = || {
        let retried = sensor(log).try_map(Ok::<_, Fault>).retry_when(|_, _| {
            log.push("retried");
            None
        });
        retried.catch(async |_, _| log.push("caught"))
    };
    assert_eq!(guarded().for_each(|_| Err("refused")).await, Err("refused"));
    assert_eq!(panic_message(guarded().for_each(|n| assert!(n > 1, "bug"))).await, "bug");
    assert!(with_timeout(ms(700), guarded().count()).await.is_err());
    assert_eq!(log.timed(), ["off@250", "off@500", "off@1250"]);
}

#[coscope::test]
async fn a_failure_that_comes_too_late_for_catch_is_reported() {
    let log = Log::new();
    let caught = || {
        let unclean = flow::iter(1..).on_completion(async |_| Err("unclean"));
        unclean.retry(3).catch(|_, out| out.emit(-1))
    };
    let collections = async {
        assert_eq!(caught().first().await, Some(1));
        assert!(with_timeout(ms(5), caught().for_each_async(|_| after(9, ()))).await.is_err());
    };
    with_context(log.handler(), collections).await;
    assert_eq!(log.timed(), ["handled unclean@0", "handled unclean@5"]);
}

#[coscope::test]
async fn retry_collects_again_from_the_beginning() {
    let flaky = || breaking(&[(1, 0)], 10);
    assert_eq!(trace(flaky().retry(2), 0).await, "1@0 1@10 1@20 failed@30");
    assert_eq!(trace(flaky().retry(0), 0).await, "1@0 failed@10");
    assert_eq!(trace(flaky().retry(9).take(2), 0).await, "1@0 1@10 end@10");
    assert_eq!(trace(flaky().skip(1).enumerate().retry(1), 0).await, "failed@20");
    let backoff = Backoff::exponential(3, ms(100)).at_most(ms(300));
    assert_eq!(trace(flaky().retry(backoff), 0).await, "1@0 1@110 1@320 1@630 failed@640");
    let chosen = flaky().retry_when(|&error, retries| {
        (error == "broken" && retries < 2).then(|| ms(u64::from(retries) * 5))
    });
    assert_eq!(trace(chosen, 0).await, "1@0 1@10 1@25 failed@35");
}

#[coscope::test]
async fn an_attempt_cleans_up_before_the_wait_and_the_wait_can_be_cancelled() {
    let log = &Log::new();
    let attempt =
        flow::<(), _, _, _>(|_| finally(after(10, Err("broken")), log.after(5, "closed")));
    let retried = attempt.retry(Backoff::fixed(9, ms(100)));
    coscope::race((async { _ = retried.count().await }, after(200, ()))).await;
    assert_eq!((log.timed().join(" "), log.elapsed_ms()), ("closed@15 closed@130".into(), 200));
}

#[coscope::test]
async fn an_attempt_that_fails_while_it_is_being_cancelled_is_the_last() {
    let attempt = flow::try_from_async(|| defer_cancellation(after(20, Err::<(), _>("broken"))));
    assert_eq!(with_timeout(ms(10), attempt.retry(9).count()).await, Ok(Err("broken")));
}

#[coscope::test]
async fn a_feed_starts_afresh_after_a_healthy_attempt() {
    const MINUTE: u64 = 60_000;
    let backoff = Backoff::exponential(2, ms(100));
    let feed = |lasts| breaking(&[(1, 0)], lasts);
    assert_eq!(trace(feed(MINUTE).retry(backoff).skip(9).take(1), 0).await, "1@540900 end@540900");
    assert_eq!(feed(MINUTE - 1).retry(backoff).take(4).count().await, Err("broken"));
    let deciding = feed(MINUTE).retry_when(|_, retries| backoff.wait(retries));
    assert_eq!(deciding.take(9).count().await, Ok(9));
    let never = backoff.reset_after(Duration::MAX);
    assert_eq!(feed(60 * MINUTE).retry(never).take(4).count().await, Err("broken"));
    assert_eq!(feed(10).retry(backoff.reset_after(ms(10))).take(9).count().await, Ok(9));

    let silent = |lasts| with_timeout(ms(99 * MINUTE), feed(lasts).skip(1).retry(backoff).count());
    assert_eq!(silent(5 * MINUTE).await, Ok(Err("broken")));
    assert!(silent(10 * MINUTE).await.is_err());
}

#[coscope::test]
async fn a_flow_follows_the_whole_policy_and_does_not_wait_into_its_deadline() {
    let log = &Log::new();
    let policy = Backoff::from(9)
        .retry_after(|_| Some(ms(40)))
        .on_retry(|error: &&str, wait| log.push(format!("{error} {wait:?}")));
    let flaky = breaking(&[(1, 0)], 10);
    assert_eq!(with_timeout(ms(150), flaky.clone().retry(policy).count()).await, Ok(Err("broken")));
    assert_eq!(log.timed(), ["broken 40ms@10", "broken 40ms@60"]);
    assert_eq!(trace(flaky.retry(policy.when(|_| false)), 0).await, "1@0 failed@10");
}

#[coscope::test]
async fn a_block_between_attempts_may_wait_emit_and_give_up() {
    let retried = breaking(&[(1, 0)], 10).retry_when_async(async |error, retries, out| {
        out.emit(after(5, -1).await).await;
        if retries < 1 { Ok(()) } else { Err(error) }
    });
    assert_eq!(trace(retried.clone(), 0).await, "1@0 -1@15 1@15 -1@30 failed@30");
    assert_eq!(trace(retried.take(2), 1).await, "1@0 -1@15 end@16");
}
