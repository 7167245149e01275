//! `share_in` and `state_in`: when the upstream starts, stops and starts again.

use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use coscope::flow::SharingCommand::{Start, Stop, StopAndReset};
use coscope::flow::{self, Commanded, Eagerly, Flow, Lazily, Never, WhileSubscribed};
use coscope::{Scope, delay, finally, join, scope, with_context, with_timeout};

use super::drain;
use crate::fixtures::{after, breaking, trace};
use crate::support::{Log, ms, panic_message};

/// Emits 1 and 2 and then waits, recording its start and its stop.
fn upstream(log: &Log) -> impl Flow<Item = u32, Error = Never> + Clone + Send + use<> {
    let log = log.clone();
    flow::flow(async move |out| {
        log.push("start");
        let _stop = log.on_drop("stop");
        out.emit(1).await;
        out.emit(2).await;
        pending::<()>().await;
    })
}

fn at_once() -> WhileSubscribed {
    WhileSubscribed::new(ms(0))
}

/// Lets everything else run until it waits.
async fn settle() {
    delay(ms(1)).await;
}

#[coscope::test]
async fn an_eager_upstream_is_queued_at_once_and_stops_with_the_last_handle() {
    let log = Log::new();
    scope(async |s| {
        let shared = upstream(&log).share_in(&s, Eagerly, 0);
        log.push("shared");
        settle().await;
        assert_eq!(drain(&mut shared.subscribe()), [0; 0]);
    })
    .await;
    assert_eq!(log.timed(), ["shared@0", "start@0", "stop@1"]);
}

#[coscope::test]
async fn a_lazy_upstream_starts_for_the_first_subscriber_and_outlasts_it() {
    let log = Log::new();
    scope(async |s| {
        let shared = upstream(&log).share_in(&s, Lazily, 0);
        delay(ms(10)).await;
        assert_eq!(shared.subscribe().take(2).to_vec().await, [1, 2]);
        delay(ms(10)).await;
    })
    .await;
    assert_eq!(log.timed(), ["start@10", "stop@20"]);
}

/// A subscription to the counts that nobody read would grow with every visit.
#[coscope::test]
async fn a_policy_that_has_decided_stops_watching_the_subscription_count() {
    scope(async |s| {
        let source = upstream(&Log::new());
        for shared in [source.clone().share_in(&s, Eagerly, 0), source.share_in(&s, Lazily, 0)] {
            drop(shared.subscribe());
            settle().await;
            assert_eq!(shared.subscription_counts().subscription_count(), 0);
        }
    })
    .await;
}

#[coscope::test]
async fn the_last_leaver_stops_the_upstream_and_the_next_subscriber_restarts_it() {
    let log = Log::new();
    scope(async |s| {
        let shared = upstream(&log).share_in(&s, at_once(), 1);
        assert_eq!(shared.subscribe().take(2).to_vec().await, [1, 2]);
        delay(ms(10)).await;
        assert_eq!(shared.subscribe().take(3).to_vec().await, [2, 1, 2]);
    })
    .await;
    assert_eq!(log.timed(), ["start@0", "stop@0", "start@10", "stop@10"]);
}

#[coscope::test]
async fn stopping_and_resetting_each_wait_and_a_return_prevents_both() {
    for (returns, stop, cache_after) in [(false, "stop@1100", 0), (true, "stop@1301", 1)] {
        let log = Log::new();
        scope(async |s| {
            let started = WhileSubscribed::new(ms(100)).reset_after(ms(200));
            let shared = upstream(&log).share_in(&s, started, 1);
            assert!(with_timeout(ms(1000), shared.subscribe().count()).await.is_err());
            delay(ms(50)).await;
            let _returned = returns.then(|| shared.subscribe());
            delay(ms(249)).await;
            assert_eq!(shared.replay_cache(), [2]);
            delay(ms(2)).await;
            assert_eq!(shared.replay_cache().len(), cache_after);
        })
        .await;
        assert_eq!(log.timed(), ["start@0", stop]);
    }
}

#[coscope::test]
async fn a_reset_returns_a_state_to_its_initial_value() {
    scope(async |s| {
        let state = upstream(&Log::new()).state_in(&s, at_once().reset_after(ms(10)), 0);
        assert!(state.subscribe().any(|n| n == 2).await);
        delay(ms(9)).await;
        assert_eq!(state.get(), 2);
        delay(ms(2)).await;
        assert_eq!(state.get(), 0);
    })
    .await;
}

#[coscope::test]
async fn the_end_of_the_upstream_reaches_present_and_late_subscribers() {
    scope(async |s| {
        let shared = flow::iter(1..=3).share_in(&s, Lazily, 1);
        assert_eq!(shared.subscribe().to_vec().await, [1, 2, 3]);
        assert_eq!(shared.subscribe().to_vec().await, [3]);
    })
    .await;
}

#[coscope::test]
async fn a_failure_before_the_first_value_reaches_subscribers_and_not_the_scope() {
    scope(async |s| {
        let shared = flow::fail::<u32, _>("broken").share_in(&s, Lazily, 1);
        for _ in 0..2 {
            assert_eq!(shared.subscribe().first().await, Err(Arc::new("broken")));
        }
    })
    .await;
}

#[coscope::test]
async fn a_shared_failure_is_reported_once_as_soon_as_no_subscriber_can_receive_it() {
    for (has_subscriber, when) in [(false, "@10"), (true, "@30")] {
        let log = Log::new();
        let unheard = scope(async |s| {
            let state = breaking(&[(1, 0)], 10).state_in(&s, Eagerly, 0);
            drop(after(30, has_subscriber.then(|| state.subscribe())).await);
            assert_eq!(after(100, &state).await.get(), 1);
            assert_eq!(state.subscribe().count().await, Err(Arc::new("broken")));
        });
        with_context(log.handler(), unheard).await;
        let is_right = |it: &str| it.contains("broken") && it.ends_with(when);
        assert!(matches!(&log.timed()[..], [only] if is_right(only)), "{:?}", log.timed());
    }
}

#[coscope::test]
async fn a_panic_upstream_fails_the_scope() {
    let sharing = scope(async |s| {
        let shared = flow::iter([1]).map(|_| -> u32 { panic!("bug") }).share_in(&s, Lazily, 0);
        shared.subscribe().count().await
    });
    assert_eq!(panic_message(sharing).await, "bug");
}

#[coscope::test]
async fn a_subscriber_outside_the_scope_does_not_take_a_panic_for_the_end() {
    let log = Log::new();
    let owner = coscope::OwnedScope::with_context(log.handler());
    let shared = flow::iter([1]).map(|_| -> u32 { panic!("bug") }).share_in(&owner, Lazily, 0);
    for _present_and_late in 0..2 {
        let message = panic_message(shared.subscribe().count()).await;
        assert_eq!(message, r#"the upstream of a shared flow panicked: "bug""#);
    }
    assert_eq!(log.texts(), ["handled bug"]);
}

#[coscope::test]
async fn after_a_panic_under_a_supervisor_the_next_subscriber_restarts_the_upstream() {
    let (log, runs) = (Log::new(), Arc::new(AtomicU32::new(0)));
    let owner = coscope::OwnedScope::with_context(log.handler());
    let flaky = flow::iter([()]).map(move |()| match runs.fetch_add(1, Relaxed) {
        0 | 1 => panic!("bug"),
        run => run,
    });
    let shared = flaky.share_in(&owner, at_once(), 0);
    for _ in 0..2 {
        let message = panic_message(shared.subscribe().count()).await;
        assert_eq!(message, r#"the upstream of a shared flow panicked: "bug""#);
    }
    assert_eq!(shared.subscribe().first().await, Some(2));
    assert_eq!(log.texts(), ["handled bug"; 2]);
}

#[coscope::test]
async fn a_panic_of_an_upstream_that_restarts_still_fails_a_plain_scope() {
    let sharing = scope(async |s| {
        let shared = flow::iter([1]).map(|_| -> u32 { panic!("bug") }).share_in(&s, at_once(), 0);
        shared.subscribe().count().await
    });
    assert_eq!(panic_message(sharing).await, "bug");
}

#[coscope::test]
async fn after_a_failure_the_next_subscriber_restarts_the_upstream() {
    scope(async |s| {
        let shared = flow::iter([1]).chain(flow::fail("broken")).share_in(&s, at_once(), 0);
        for _ in 0..3 {
            let mut subscription = shared.subscribe();
            assert_eq!(subscription.next().await, Ok(Some(1)));
            assert_eq!(subscription.next().await, Err(Arc::new("broken")));
        }
    })
    .await;
}

#[coscope::test]
async fn a_subscriber_of_a_failed_run_does_not_hold_up_the_next_run() {
    scope(async |s| {
        let failing = flow::iter(1..=3).chain(flow::fail("broken"));
        let shared = failing.buffer(3).share_in(&s, at_once(), 0);
        let idle = shared.subscribe();
        settle().await;
        for subscription in [shared.subscribe(), idle] {
            let seen = subscription.catch(|_, out| out.emit(0)).to_vec();
            assert_eq!(with_timeout(ms(10), seen).await, Ok(vec![1, 2, 3, 0]));
        }
    })
    .await;
}

#[coscope::test]
async fn an_upstream_that_has_completed_runs_again_only_after_a_stop_and_its_subscribers_stay() {
    scope(async |s| {
        let loads = Arc::new(AtomicU32::new(0));
        let load = flow::from_async(async move || after(10, loads).await.fetch_add(1, Relaxed) + 1);
        let state = load.state_in(&s, WhileSubscribed::new(ms(5000)), 0);
        let screen = |from, to| {
            let seen = state.as_flow().take_until(delay(ms(to)));
            async move { trace(after(from, seen).await, 0).await }
        };
        let screens =
            join((screen(0, 1000), screen(100, 1000), screen(2000, 20), screen(8000, 20)));
        let (first, second, soon_after, long_after) = screens.await;
        assert_eq!([first, second], ["0@0 1@10 end@1000", "1@0 end@1000"]);
        assert_eq!([soon_after, long_after], ["1@0 end@20", "1@0 2@10 end@20"]);
    })
    .await;
}

#[coscope::test]
async fn a_command_runs_an_upstream_again_that_has_completed() {
    let refresh = |_| flow::iter([Start, Stop, Start]).on_each_async(|_| delay(ms(20)));
    let shared = async |s: Scope<'_>| {
        flow::iter([1]).share_in(&s, Commanded::new(refresh), 0).subscribe().to_vec().await
    };
    assert_eq!(scope(shared).await, [1, 1]);
}

/// How many values an upstream gets rid of while its only subscriber reads nothing.
macro_rules! lead {
    ($replay:expr $(, $buffer:expr)?) => {
        scope(async |s| {
            let log = Log::new();
            let sent = log.clone();
            let source = flow::flow(async move |out| {
                for n in 0..1000 {
                    out.emit(n).await;
                    sent.push("sent");
                }
            });
            let _idle = source$(.buffer($buffer))?.share_in(&s, Lazily, $replay).subscribe();
            settle().await;
            log.texts().len()
        })
        .await
    };
}

#[coscope::test]
async fn a_buffer_before_sharing_replaces_the_default_one() {
    assert_eq!([lead!(0), lead!(10), lead!(100)], [64, 64, 100]);
    assert_eq!([lead!(3, 5), lead!(0, 0)], [8, 0]);
}

#[coscope::test]
async fn waiting_for_the_first_state_gives_it_or_the_ending() {
    scope(async |s| {
        let log = Log::new();
        let late = upstream(&log).on_each_async(|_| delay(ms(10)));
        let state = late.state_in_when_ready(&s).await.unwrap();
        assert_eq!((state.get(), log.elapsed_ms()), (1, 10));
        assert!(flow::empty::<u32>().state_in_when_ready(&s).await.is_none());
        let failed = flow::fail::<u32, _>("broken").state_in_when_ready(&s).await;
        assert_eq!(failed.unwrap_err(), Arc::new("broken"));
    })
    .await;
}

#[coscope::test]
async fn a_repeated_command_is_ignored_and_a_new_one_waits_for_cleanup() {
    let log = Log::new();
    let for_source = log.clone();
    let source = flow::from_async(async move || {
        for_source.push("start");
        finally(pending::<()>(), for_source.after(25, "cleaned")).await;
    });
    let commands = [Start, Start, Stop, Start, StopAndReset];
    let started = Commanded::new(move |_| flow::iter(commands).on_each_async(|_| delay(ms(20))));
    scope(async |s| source.share_in(&s, started, 0).subscribe().count().await).await;
    assert_eq!(log.timed(), ["start@20", "cleaned@85", "start@105", "cleaned@150"]);
}
