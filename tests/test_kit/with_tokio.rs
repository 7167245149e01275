//! With the feature `test-util`: tokio's timers and tasks take part in a test.

use std::future::pending;
use std::sync::Arc;
use std::time::Duration;

use coscope::sync::Mutex;
use coscope::test::{
    IgnoredByClock, advance_time_by, advance_until_idle, background_scope, current_time,
    explore_cancellation, explore_schedules, hold_clock, real, run_current, run_test,
};
use coscope::{Context, Dispatcher, delay, finally, join, scope, time, with_timeout, yield_now};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::{Instant, interval, sleep, timeout};

use crate::support::{Log, ms};
use crate::{HOUR, assert_fails};

fn after_sleeping(log: &Log, millis: u64, text: &'static str) -> impl Future<Output = ()> + use<> {
    let log = log.clone();
    async move {
        sleep(ms(millis)).await;
        log.push(text);
    }
}

#[coscope::test]
async fn both_kinds_of_timer_follow_one_clock() {
    let (log, start) = (Log::new(), Instant::now());
    let (first, second) =
        (after_sleeping(&log, 70, "sleep"), after_sleeping(&log, 90_000, "sleep"));
    join((first, log.after(69, "delay"), log.after(71, "delay"), second)).await;
    assert_eq!(log.timed(), ["delay@69", "sleep@70", "delay@71", "sleep@90000"]);
    assert!(timeout(HOUR, delay(2 * HOUR)).await.is_err());
    assert!(with_timeout(HOUR, sleep(2 * HOUR)).await.is_err());
    assert_eq!((current_time(), start.elapsed()), (2 * HOUR + ms(90_000), current_time()));
    assert_eq!(Instant::now().into_std(), time::now());
}

#[coscope::test]
async fn the_clock_waits_for_a_spawned_task_which_can_use_either_timer() {
    let log = Log::new();
    let (first, second) = (after_sleeping(&log, 10, "slept"), log.after(10, "delayed"));
    let task = tokio::spawn(async {
        for _ in 0..200 {
            tokio::task::yield_now().await;
        }
        first.await;
        scope(async |s| drop(s.launch(second))).await;
    });
    assert!(with_timeout(ms(21), task).await.unwrap().is_ok());
    assert_eq!(log.timed(), ["slept@10", "delayed@20"]);
}

#[coscope::test]
async fn a_task_and_a_coroutine_that_spin_do_not_starve_each_other() {
    let task = tokio::spawn(tokio::task::yield_now());
    while !task.is_finished() {
        yield_now().await;
    }
    let job = background_scope().launch(yield_now());
    let spinning = async move {
        while !job.is_finished() {
            tokio::task::yield_now().await;
        }
    };
    tokio::spawn(spinning).await.unwrap();
}

#[coscope::test]
async fn stepping_the_clock_steps_tokios_timers() {
    let log = Log::new();
    for millis in [99, 100, 101] {
        tokio::spawn(after_sleeping(&log, millis, "due"));
    }
    advance_time_by(ms(100)).await;
    assert_eq!((log.timed(), current_time()), (vec!["due@99".into()], ms(100)));
    run_current().await;
    assert_eq!(log.timed(), ["due@99", "due@100"]);
    tokio::time::advance(ms(5)).await;
    assert_eq!(current_time(), ms(105));
}

#[coscope::test]
async fn idleness_waits_for_a_childs_sleep_and_not_for_the_backgrounds() {
    let log = Log::new();
    scope(async |s| {
        let stuck = s.launch(pending::<()>());
        s.launch(after_sleeping(&log, 5000, "first"));
        advance_until_idle().await;
        stuck.cancel();
        background_scope().launch(async {
            let mut ticks = interval(ms(7));
            loop {
                ticks.tick().await;
            }
        });
        s.launch(after_sleeping(&log, 50, "second"));
        advance_until_idle().await;
        log.push("idle");
    })
    .await;
    assert_eq!(log.timed(), ["first@5000", "second@5050", "idle@5050"]);
}

#[coscope::test]
async fn under_a_hold_sockets_work_and_only_tokios_timers_follow_real_time() {
    let hold = hold_clock();
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let mut client = tokio::net::TcpStream::connect(listener.local_addr().unwrap()).await.unwrap();
    tokio::spawn(async move {
        sleep(ms(5)).await;
        listener.accept().await.unwrap().0.write_u8(7).await.unwrap();
    });
    let read = with_timeout(ms(1), timeout(HOUR, client.read_u8())).await;
    assert_eq!((read.unwrap().unwrap().unwrap(), current_time()), (7, Duration::ZERO));
    drop(hold);
    sleep(HOUR).await;
    assert_eq!(current_time(), HOUR);
}

#[coscope::test]
async fn the_clock_waits_for_spawn_blocking() {
    let call = tokio::task::spawn_blocking(|| std::thread::sleep(ms(20)));
    assert!(with_timeout(ms(1), call).await.is_ok());
}

#[coscope::test]
async fn a_real_thread_that_the_clock_ignores_can_block_on_a_timer() {
    let call = async { tokio::runtime::Handle::current().block_on(sleep(HOUR)) };
    let threads = real(Dispatcher::io()) + Context::of(IgnoredByClock);
    scope(async |s| drop(s.with(threads).launch(call))).await;
    assert_eq!(current_time(), HOUR);
}

#[test]
fn a_task_that_is_left_is_dropped_and_its_cleanup_runs() {
    let log = run_test(async {
        let log = Log::new();
        tokio::spawn(finally(sleep(HOUR), log.after(5, "cleaned")));
        delay(ms(10)).await;
        log
    });
    assert_eq!(log.timed(), ["cleaned@15"]);
}

#[test]
fn so_are_its_scopes_and_their_cleanup_can_use_tokio() {
    let log = run_test(async {
        let log = Log::new();
        let child = |text| finally(sleep(HOUR), tokio_cleanup(after_sleeping(&log, 5, text)));
        let (scoped, owned) = (child("scoped"), child("owned"));
        tokio::spawn(scope(|s| s.spawn(scoped)));
        tokio::spawn(async {
            let owner = coscope::OwnedScope::new();
            owner.launch(owned);
            pending::<()>().await;
        });
        delay(ms(10)).await;
        log
    });
    assert_eq!(log.texts(), ["owned", "scoped"]);
}

async fn tokio_cleanup(work: impl Future<Output = ()> + Send + 'static) {
    tokio::task::spawn_blocking(|| {}).await.unwrap();
    tokio::spawn(work).await.unwrap();
}

#[test]
fn a_scope_that_only_its_own_child_keeps_has_still_outlived_the_body() {
    assert_fails(&["outlived the test's body"], || {
        run_test(async {
            let owner = Arc::new(coscope::OwnedScope::new());
            let kept = owner.clone();
            owner.launch(async move { (pending::<()>().await, drop(kept)).0 });
        })
    });
}

#[test]
fn run_current_runs_a_task_whose_timer_is_due_under_any_schedule() {
    explore_schedules(20, async || {
        let task = tokio::spawn(sleep(ms(10)));
        advance_time_by(ms(10)).await;
        run_current().await;
        assert!(task.is_finished());
    });
}

#[coscope::test]
async fn going_idle_waits_for_a_blocking_call_and_for_tokios_timeout_around_a_channel() {
    let (log, (_sender, receiver)) = (Log::new(), coscope::channel::bounded::<()>(1));
    let slept = after_sleeping(&log, 10, "slept");
    scope(async |s| {
        let timed = s.launch(async move { _ = timeout(ms(30), receiver.recv()).await });
        s.launch(async {
            tokio::task::spawn_blocking(|| std::thread::sleep(ms(150))).await.unwrap();
            slept.await;
        });
        advance_until_idle().await;
        assert!(timed.is_finished());
        assert_eq!(log.timed(), ["slept@10"]);
    })
    .await;
}

#[coscope::test]
async fn a_lock_that_is_held_across_a_blocking_call_is_no_deadlock() {
    let mutex = Mutex::new(0);
    let hold = async {
        let mut held = mutex.lock().await;
        tokio::task::spawn_blocking(|| std::thread::sleep(ms(600))).await.unwrap();
        *held = 1;
    };
    tokio::join!(hold, async { assert_eq!(*mutex.lock().await, 1) });
}

#[test]
fn but_a_deadlock_beside_one_is_named() {
    assert_fails(&["deadlocked"], || {
        run_test(scope(async |s| {
            let (_sender, receiver) = std::sync::mpsc::channel::<()>();
            tokio::task::spawn_blocking(move || receiver.recv());
            let mutex = Arc::new(Mutex::new(()));
            s.launch(async move { drop((mutex.lock().await, mutex.lock().await)) }).join().await;
        }))
    });
}

#[coscope::test]
async fn a_tasks_scope_that_ends_during_the_last_cleanup_has_not_outlived_the_body() {
    background_scope().launch(finally(pending::<()>(), delay(ms(100))));
    tokio::spawn(scope(|s| s.spawn(delay(ms(50)))));
    delay(ms(10)).await;
}

#[test]
fn a_blocking_call_that_holds_the_clock_for_ever_is_named() {
    assert_fails(&["did not end", "spawn_blocking"], || {
        coscope::test::Test::new().time_limit(ms(300)).run(async {
            let (_sender, receiver) = std::sync::mpsc::channel::<()>();
            tokio::task::spawn_blocking(move || receiver.recv());
            delay(ms(10)).await;
        })
    });
}

#[test]
fn the_explorer_finds_a_race_between_tasks_and_replays_it() {
    async fn count_to_two() {
        let count = Arc::new(Mutex::new(0));
        let add = |count: Arc<Mutex<u8>>| async move {
            sleep(HOUR).await;
            let seen = *count.lock().await;
            *count.lock().await = seen + 1;
        };
        for task in [tokio::spawn(add(count.clone())), tokio::spawn(add(count.clone()))] {
            task.await.unwrap();
        }
        assert_eq!(*count.lock().await, 2, "an update was lost");
    }
    run_test(count_to_two());
    let [first, second] =
        [(); 2].map(|()| assert_fails(&["was lost"], || explore_schedules(50, count_to_two)));
    assert_eq!(first, second);
}

#[test]
fn the_explorer_varies_whether_a_task_or_a_coroutine_goes_first() {
    let orders = std::cell::RefCell::new(std::collections::HashSet::new());
    explore_schedules(40, async || {
        let log = Log::new();
        let task = tokio::spawn(log.after(0, "task"));
        scope(async |s| drop(s.launch(log.after(0, "child")))).await;
        task.await.unwrap();
        orders.borrow_mut().insert(log.texts());
    });
    assert_eq!(orders.into_inner().len(), 2);
}

#[test]
fn cancelling_reaches_a_sleep() {
    assert_fails(&["money was lost"], || {
        explore_cancellation(async |point| {
            let mut accounts = [100, 0];
            let transfer = async {
                accounts[0] -= 30;
                sleep(HOUR).await;
                accounts[1] += 30;
            };
            point.run(transfer).await;
            assert_eq!(accounts[0] + accounts[1], 100, "money was lost");
        })
    });
}
