//! Virtual time, and stepping it.

use std::sync::{Arc, Barrier};
use std::time::Duration;

use coscope::test::{
    advance_time_by, advance_until_idle, background_scope, current_time, run_current, run_test,
};
use coscope::{Dispatcher, delay, finally, scope, time, with_dispatcher, with_timeout, yield_now};

use crate::support::{Log, ms, within_time_limit};
use crate::{HOUR, assert_fails};

#[coscope::test]
async fn an_hour_passes_at_once_and_now_follows() {
    let start = time::now();
    assert_eq!(current_time(), Duration::ZERO);
    delay(HOUR).await;
    assert_eq!((current_time(), time::now() - start), (HOUR, HOUR));
}

#[coscope::test]
async fn timers_fire_by_due_time_and_then_in_order_on_every_dispatcher() {
    let log = Log::new();
    scope(async |s| {
        s.with(Dispatcher::io()).launch(log.after(5000, "io"));
        s.with(Dispatcher::main()).launch(log.after(5000, "main"));
        s.with(Dispatcher::cpu().limited_parallelism(1)).launch(log.after(5000, "view"));
        s.launch(log.after(10, "early"));
        delay(ms(4990)).await;
        s.launch(log.after(10, "late"));
    })
    .await;
    assert_eq!(log.timed(), ["early@10", "io@5000", "main@5000", "view@5000", "late@5000"]);
}

#[coscope::test]
async fn the_tests_timers_fire_before_the_backgrounds_at_one_instant() {
    let log = Log::new();
    background_scope().launch(log.after(10, "background"));
    run_current().await;
    log.after(10, "body").await;
    run_current().await;
    assert_eq!(log.timed(), ["body@10", "background@10"]);
}

#[coscope::test]
async fn a_launch_only_queues_unless_it_is_unconfined() {
    let log = Log::new();
    scope(async |s| {
        s.launch(log.after(0, "queued"));
        let eager = log.clone();
        s.with(Dispatcher::unconfined()).launch(async move {
            eager.push("entered");
            eager.after(100, "resumed").await;
        });
        log.push("body");
    })
    .await;
    assert_eq!(log.timed(), ["entered@0", "body@0", "queued@0", "resumed@100"]);
}

#[coscope::test]
async fn advancing_stops_short_of_what_is_due_at_the_end() {
    let log = Log::new();
    scope(async |s| {
        for millis in [99, 100, 101] {
            s.launch(log.after(millis, "due"));
        }
        advance_time_by(ms(100)).await;
        assert_eq!((log.timed(), current_time()), (vec!["due@99".into()], ms(100)));
        run_current().await;
        assert_eq!(log.timed(), ["due@99", "due@100"]);
    })
    .await;
}

#[coscope::test]
async fn run_current_runs_what_is_queued_meanwhile_and_keeps_the_clock() {
    let log = Log::new();
    scope(async |s| {
        let (spawner, nested) = (s.spawner(), log.after(0, "nested"));
        s.launch(async move {
            yield_now().await;
            spawner.launch(nested);
        });
        s.launch(log.after(1, "later"));
        run_current().await;
        assert_eq!((log.timed(), current_time()), (vec!["nested@0".into()], ms(0)));
    })
    .await;
}

#[coscope::test]
async fn run_current_lets_a_child_step_the_clock() {
    let log = Log::new();
    scope(async |s| {
        s.launch(log.after(30, "timer"));
        s.launch_borrowed(async {
            run_current().await;
            advance_time_by(ms(10)).await;
            log.push("advanced");
            advance_until_idle().await;
            log.push("idle");
        });
        run_current().await;
        log.push("body");
    })
    .await;
    assert_eq!(log.timed(), ["advanced@10", "timer@30", "idle@30", "body@30"]);
}

#[coscope::test]
async fn a_child_settles_without_waiting_for_the_bodys_advance() {
    let log = Log::new();
    scope(async |s| {
        s.launch(log.after(30, "timer"));
        s.launch_borrowed(async {
            run_current().await;
            log.push("current");
            advance_until_idle().await;
            log.push("idle");
        });
        advance_time_by(ms(100)).await;
        log.push("body");
    })
    .await;
    assert_eq!(log.timed(), ["current@0", "timer@30", "idle@30", "body@100"]);
}

#[coscope::test]
async fn idleness_ignores_the_background_and_cancelled_timers() {
    let log = Log::new();
    background_scope().launch(log.after(30, "background"));
    background_scope().launch(log.after(70, "too late"));
    scope(async |s| {
        let cancelled = s.launch(delay(HOUR));
        s.launch(log.after(50, "child"));
        with_timeout(HOUR, run_current()).await.unwrap();
        cancelled.cancel();
        advance_until_idle().await;
        assert_eq!(current_time(), ms(50));
    })
    .await;
    assert_eq!(log.timed(), ["background@30", "child@50"]);
}

#[test]
fn the_background_is_cancelled_and_cleaned_up_at_the_end() {
    let log = run_test(async {
        let log = Log::new();
        background_scope().launch(finally(log.after(1000, "finished"), log.after(5, "cleaned")));
        delay(ms(20)).await;
        log
    });
    assert_eq!(log.timed(), ["cleaned@25"]);
}

#[coscope::test]
async fn the_clock_saturates() {
    let start = time::now();
    for _ in 0..2 {
        advance_time_by(Duration::MAX).await;
        assert_eq!(current_time(), Duration::from_nanos(u64::MAX));
    }
    assert_eq!(time::now() - start, current_time());
}

#[test]
fn tests_in_parallel_have_their_own_clocks_and_dispatchers() {
    let both_running = Arc::new(Barrier::new(2));
    let tests = [1, 2].map(|hours| {
        let both_running = both_running.clone();
        std::thread::spawn(move || {
            run_test(async {
                both_running.wait();
                with_dispatcher(Dispatcher::io(), delay(HOUR * hours)).await;
                with_dispatcher(Dispatcher::main(), delay(HOUR * hours)).await;
                both_running.wait();
                current_time()
            })
        })
    });
    assert_eq!(within_time_limit(|| tests.map(|test| test.join().unwrap())), [HOUR * 2, HOUR * 4]);
}

#[test]
fn misuse_is_refused_by_name() {
    assert_fails(&["`current_time` works only inside `run_test`"], current_time);
    assert_fails(&["cannot block"], || run_test(async { run_test(async {}) }));
}
