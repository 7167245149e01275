//! `limited_parallelism`, and the order of coroutines that share a thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use coscope::{
    Dispatcher, PoolBuilder, Task, ThreadPool, blocking, delay, run_blocking, scope,
    with_dispatcher, with_timeout, yield_now,
};
use tokio::sync::Semaphore;

use crate::fixtures::{Gate, assert_parallelism, in_real_time, panic_of};
use crate::own_process;
use crate::support::{Log, ms, panic_message, within_time_limit};

fn with_pool(cpu: usize, io: usize, test: fn()) {
    own_process::run(move || {
        PoolBuilder::new().cpu_threads(cpu).io_threads(io).install().unwrap();
        test();
    });
}

/// Each way of running one coroutine at a time.
fn serial_dispatchers(pool: &ThreadPool) -> [Dispatcher; 4] {
    let [cpu, io, own] = [Dispatcher::cpu(), Dispatcher::io(), pool.dispatcher()];
    [cpu.limited_parallelism(1), io.limited_parallelism(1), own.limited_parallelism(1), own]
}

/// The thread that hands it a task is held up until that has run, as if it had been preempted.
fn overtaking_view() -> Dispatcher {
    let run_first = |task: Task| std::thread::spawn(|| task.run()).join().unwrap();
    Dispatcher::new("overtaking", run_first).limited_parallelism(1)
}

#[test]
fn a_view_blocks_no_more_threads_than_its_limit() {
    with_pool(4, 64, || {
        assert_parallelism(&[Dispatcher::cpu().limited_parallelism(3)], 3);
        assert_parallelism(&[Dispatcher::io().limited_parallelism(3)], 3);
        assert_parallelism(&[Dispatcher::io().limited_parallelism(100)], 100);
        assert_parallelism(&[Dispatcher::io_unlimited().limited_parallelism(5)], 5);
    });
}

#[test]
fn views_of_io_add_to_its_quota() {
    with_pool(2, 64, || {
        let io = Dispatcher::io();
        assert_parallelism(&[io.limited_parallelism(100), io.limited_parallelism(60), io], 224);
    });
}

#[test]
fn other_views_together_stay_within_their_base() {
    with_pool(4, 64, || {
        let pool = ThreadPool::new("own", 4).unwrap();
        for base in [Dispatcher::cpu(), Dispatcher::io().limited_parallelism(4), pool.dispatcher()]
        {
            assert_parallelism(&[base.limited_parallelism(3), base.limited_parallelism(3)], 4);
            assert_parallelism(&[base.limited_parallelism(100), base], 4);
        }
    });
}

#[test]
fn a_full_view_leaves_io_and_cpu_their_own_quotas() {
    with_pool(2, 4, || {
        run_blocking(scope(async |s| {
            let database = Gate::crowd(&s, &[Dispatcher::io().limited_parallelism(10)], 50, 10);
            assert!(blocking(|| std::fs::read("Cargo.toml")).await.is_ok());
            let files = Gate::crowd(&s, &[Dispatcher::io()], 50, 4);
            let sums = Gate::crowd(&s, &[Dispatcher::cpu()], 50, 2);
            assert_eq!([sums.open(), files.open(), database.open()], [2, 4, 10]);
        }));
    });
}

#[test]
fn a_limit_of_zero_and_a_view_of_an_inline_dispatcher_are_refused() {
    assert_eq!(
        panic_of(|| Dispatcher::cpu().limited_parallelism(0)),
        "`limited_parallelism` needs a limit of at least 1"
    );
    for inline in [Dispatcher::unconfined(), Dispatcher::main_immediate()] {
        let message = panic_of(|| inline.limited_parallelism(1));
        assert!(message.ends_with("so its parallelism cannot be limited"), "{message}");
    }
}

#[test]
fn coroutines_start_in_order_and_a_yield_goes_behind_the_others() {
    in_real_time(async || {
        let pool = ThreadPool::new("own", 1).unwrap();
        for dispatcher in serial_dispatchers(&pool).into_iter().chain([overtaking_view()]) {
            let loops = scope(async |s| {
                let log = Log::new();
                for name in ["a", "b", "c"] {
                    let log = log.clone();
                    s.launch(async move {
                        for round in 0..3 {
                            log.push(format!("{name}{round}"));
                            yield_now().await;
                        }
                    });
                }
                log
            });
            let order = with_dispatcher(dispatcher.clone(), loops).await.texts().join(" ");
            assert_eq!(order, "a0 b0 c0 a1 b1 c1 a2 b2 c2", "{dispatcher:?}");
        }
    });
}

#[test]
fn a_coroutine_that_is_woken_goes_before_one_that_yields_later() {
    in_real_time(async || {
        let pool = ThreadPool::new("own", 1).unwrap();
        for dispatcher in serial_dispatchers(&pool).into_iter().chain([overtaking_view()]) {
            let pair = scope(async |s| {
                let (log, (wake, woken)) = (Log::new(), tokio::sync::oneshot::channel());
                let (of_waiter, of_waker) = (log.clone(), log.clone());
                s.launch(async move {
                    woken.await.unwrap();
                    of_waiter.push("woken");
                });
                s.launch(async move {
                    wake.send(()).unwrap();
                    yield_now().await;
                    of_waker.push("yielded");
                });
                log
            });
            let order = with_dispatcher(dispatcher.clone(), pair).await.texts().join(" ");
            assert_eq!(order, "woken yielded", "{dispatcher:?}");
        }
    });
}

#[test]
fn a_view_of_one_loses_no_unsynchronised_update() {
    in_real_time(async || {
        let (view, count) =
            (Dispatcher::io().limited_parallelism(1), Arc::new(AtomicUsize::new(0)));
        let add = |count: Arc<AtomicUsize>| async move {
            for _ in 0..500 {
                count.store(count.load(Relaxed) + 1, Relaxed);
                yield_now().await;
            }
        };
        scope(async |s| (0..8).for_each(|_| drop(s.with(view.clone()).launch(add(count.clone())))))
            .await;
        assert_eq!(count.load(Relaxed), 4000);
    });
}

#[coscope::test]
async fn permits_limit_waiting_jobs_but_a_view_does_not() {
    async fn nine_jobs(dispatcher: Dispatcher, permits: usize) -> u128 {
        let (log, permits) = (Log::new(), Arc::new(Semaphore::new(permits)));
        let job = |permits: Arc<Semaphore>| async move {
            let _permit = permits.acquire().await.unwrap();
            delay(ms(1000)).await;
        };
        scope(async |s| {
            (0..9).for_each(|_| drop(s.with(dispatcher.clone()).launch(job(permits.clone()))));
        })
        .await;
        log.elapsed_ms()
    }
    assert_eq!(nine_jobs(Dispatcher::io(), 3).await, 3000);
    assert_eq!(nine_jobs(Dispatcher::io().limited_parallelism(3), 9).await, 1000);
    assert_eq!(nine_jobs(Dispatcher::cpu().limited_parallelism(1), 9).await, 1000);
}

/// On each base of one thread: the turns that a busy view takes while a second view waits.
fn assert_second_view_waits_at_most(most: usize) {
    let pool = ThreadPool::new("own", 1).unwrap();
    for base in [pool.dispatcher(), Dispatcher::io().limited_parallelism(1), Dispatcher::cpu()] {
        let turns = Arc::new(AtomicUsize::new(0));
        let busy = |turns: Arc<AtomicUsize>| async move {
            while turns.fetch_add(1, Relaxed) < 1_000_000 {
                yield_now().await;
            }
        };
        let views = [1, 1].map(|limit| base.limited_parallelism(limit));
        let both = scope(async move |s| {
            let [first, second] = views.map(|view| s.with(view));
            (0..2).for_each(|_| drop(first.launch(busy(turns.clone()))));
            let waited = second.spawn(async move { turns.load(Relaxed) }).await;
            s.cancel_children();
            waited
        });
        let waited = run_blocking(with_dispatcher(base.clone(), both));
        assert!(waited <= most, "it waited {waited} turns on {base:?}");
    }
}

#[test]
fn a_busy_view_does_not_starve_another_on_the_same_thread() {
    with_pool(1, 1, || assert_second_view_waits_at_most(100_000));
}

#[test]
fn a_busy_view_hands_its_thread_back_within_sixteen_turns() {
    with_pool(1, 1, || assert_second_view_waits_at_most(16));
}

#[test]
fn a_timeout_ends_a_switch_to_a_dispatcher_whose_only_thread_is_blocked() {
    with_pool(2, 2, || {
        let (pool, log) = (ThreadPool::new("own", 1).unwrap(), Log::new());
        for dispatcher in serial_dispatchers(&pool) {
            run_blocking(scope(async |s| {
                let gate = Gate::crowd(&s, std::slice::from_ref(&dispatcher), 1, 1);
                let switch = with_dispatcher(dispatcher.clone(), log.after(0, "ran"));
                let timed_out = with_timeout(ms(10), switch).await.is_err();
                assert_eq!((gate.open(), timed_out), (1, true));
            }));
            run_blocking(with_dispatcher(dispatcher, log.after(0, "free")));
        }
        assert_eq!(log.texts(), ["free"; 4]);
    });
}

#[test]
fn run_blocking_on_a_scarce_thread_names_a_remedy_that_works() {
    within_time_limit(|| {
        let pool = ThreadPool::new("own", 1).unwrap();
        for dispatcher in serial_dispatchers(&pool) {
            let same = dispatcher.clone();
            let callback = move || run_blocking(with_dispatcher(same.clone(), async { 7 }));
            run_blocking(with_dispatcher(dispatcher, async move {
                let message = panic_message(async { callback() }).await;
                assert!(message.ends_with("move the call into `coscope::blocking`"), "{message}");
                assert_eq!(blocking(callback).await, 7);
            }));
        }
    });
}

#[test]
fn run_blocking_in_every_io_thread_can_still_use_io() {
    with_pool(1, 3, || {
        let all_inside = Arc::new(std::sync::Barrier::new(3));
        let values = run_blocking(scope(async |s| {
            let callbacks = (0..3).map(|n| {
                let all_inside = all_inside.clone();
                s.spawn(blocking(move || {
                    all_inside.wait();
                    run_blocking(blocking(move || n))
                }))
            });
            coscope::await_all(callbacks).await
        }));
        assert_eq!(values, [0, 1, 2]);
        assert_parallelism(&[Dispatcher::io()], 3);
    });
}
