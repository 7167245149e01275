//! The end of a runtime.

use std::future::pending;
use std::pin::pin;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use coscope::flow::{self, Flow};
use coscope::{
    Dispatcher, OwnedScope, PoolBuilder, Start, ThreadPool, Unstructured, blocking, finally,
    global_scope, non_cancellable, run_blocking, scope, with_context, with_dispatcher,
};
use futures_util::{FutureExt, poll};
use tokio::sync::oneshot;

use crate::support::{Log, ms, own_process, panic_message, within_time_limit};
use crate::{Idiom, compare, runtime};

#[test]
fn a_blocking_call_that_has_started_is_waited_for() {
    for is_dropped_first in [true, false] {
        for (idiom, workers) in
            [Idiom::Tokio, Idiom::Coscope].into_iter().flat_map(|it| [0, 1, 2].map(|n| (it, n)))
        {
            let (log, (started, start)) = (Log::new(), oneshot::channel());
            let written = log.clone();
            let write = move || {
                started.send(()).unwrap();
                std::thread::sleep(ms(20));
                written.push("written");
            };
            within_time_limit(move || {
                let runtime = runtime(workers);
                let task = runtime.spawn(async move {
                    match idiom {
                        Idiom::Tokio => tokio::task::spawn_blocking(write).await.unwrap(),
                        Idiom::Coscope => blocking(write).await,
                    }
                });
                runtime.block_on(start).unwrap();
                if is_dropped_first {
                    task.abort();
                    let _ = runtime.block_on(task);
                }
            });
            assert_eq!(log.texts(), ["written"], "{idiom:?} with {workers} workers");
        }
    }
}

#[test]
fn sleepers_are_dropped_in_silence() {
    compare((1, 0), |idiom, runtime| {
        let (alive, log) = (Arc::new(()), Log::new());
        let owner = runtime.block_on(async { OwnedScope::with_context(log.handler()) });
        for alive in vec![alive.clone(); 1000] {
            let sleeper = async move { (tokio::time::sleep(ms(3_600_000)).await, drop(alive)).1 };
            match idiom {
                Idiom::Tokio => drop(runtime.spawn(sleeper)),
                Idiom::Coscope => drop(owner.launch(sleeper)),
            }
        }
        runtime.block_on(tokio::task::yield_now());
        drop(runtime);
        (Arc::strong_count(&alive), log.texts().len())
    });
}

#[test]
fn a_waker_that_holds_a_lock_does_not_hang_the_end() {
    compare((), |idiom, runtime| {
        let (sender, receiver) = oneshot::channel::<()>();
        let (reply, owner) = (receiver.shared(), runtime.block_on(async { OwnedScope::new() }));
        for waiter in vec![reply; 20] {
            match idiom {
                Idiom::Tokio => drop(runtime.spawn(waiter)),
                Idiom::Coscope => drop(owner.launch(waiter.map(drop))),
            }
        }
        runtime.spawn(async move { (pending::<()>().await, drop(sender)) });
        runtime.block_on(async { tokio::time::sleep(ms(2)).await });
    });
}

/// Needs a timer of tokio's, a child and a blocking call.
async fn flush(log: Log) {
    tokio::time::sleep(ms(2)).await;
    scope(|s| s.spawn(blocking(move || log.push("flushed")))).await;
}

#[test]
fn cleanup_runs_to_its_end() {
    // With fewer than two workers, each run waits a while for the drop of `stop`.
    for workers in [0, 1].repeat(3).into_iter().chain([2; 20]) {
        let log = Log::new();
        let kept = log.clone();
        within_time_limit(move || {
            let (runtime, (started, mut starts)) =
                (runtime(workers), tokio::sync::mpsc::channel(9));
            let owner = runtime.block_on(async { OwnedScope::with_context(log.handler()) });
            let (stop, stopped) = oneshot::channel::<()>();
            let stopped = stopped.shared();
            let begin = || {
                let (started, stopped) = (started.clone(), stopped.clone());
                async move { (started.send(()).await.unwrap(), drop(stopped.await)).0 }
            };
            let guarded = || finally(begin().then(|()| pending::<()>()), flush(log.clone()));
            let shielded = || {
                non_cancellable(begin().then({
                    let log = log.clone();
                    |()| flush(log)
                }))
            };
            runtime.spawn(async move { (pending::<()>().await, drop(stop)) });
            runtime.spawn(with_context(log.handler(), guarded()));
            runtime.spawn(with_context(log.handler(), shielded()));
            let child = guarded();
            runtime.spawn(scope(|s| s.spawn(child)));
            owner.launch(guarded());
            owner.launch(shielded());
            (0..5).for_each(|_| runtime.block_on(starts.recv()).unwrap());
            // A shielded block that is still being polled would make its timer before the end.
            let is_parked = |worker| runtime.metrics().worker_park_unpark_count(worker) % 2 == 1;
            while !(0..workers).all(is_parked) {
                std::thread::yield_now();
            }
            drop(runtime);
        });
        assert_eq!(kept.texts(), ["flushed"; 5], "{workers} workers");
    }
}

/// A runtime with a task whose cleanup lasts until the sender is dropped.
fn with_stuck_cleanup(workers: usize, log: &Log) -> (tokio::runtime::Runtime, oneshot::Sender<()>) {
    let (runtime, (started, start), (release, released)) =
        (runtime(workers), oneshot::channel(), oneshot::channel());
    let body = async { (started.send(()).unwrap(), pending::<()>().await).1 };
    runtime.spawn(with_context(log.handler(), finally(body, released.map(drop))));
    runtime.block_on(start).unwrap();
    (runtime, release)
}

#[test]
fn cleanup_that_outlasts_the_grace_is_named() {
    own_process::run(|| {
        PoolBuilder::new().exit_grace(ms(30)).install().unwrap();
        for workers in [0, 1, 2] {
            let log = Log::new();
            let (runtime, _release) = with_stuck_cleanup(workers, &log);
            drop(runtime);
            let [report] = &log.texts()[..] else { panic!("{:?}", log.texts()) };
            assert!(
                report.contains(file!()) && report.ends_with("its runtime is gone"),
                "{report}"
            );
        }
    });
}

#[test]
fn shutting_down_in_the_background_waits_for_nothing() {
    own_process::run(|| {
        PoolBuilder::new().exit_grace(Duration::MAX).install().unwrap();
        for workers in [0, 1, 2] {
            let (log, (done, is_done)) = (Log::new(), mpsc::channel());
            let (runtime, _release) = with_stuck_cleanup(workers, &log);
            std::thread::spawn(move || (runtime.shutdown_background(), done.send(())));
            assert_eq!(is_done.recv_timeout(ms(20_000)), Ok(()));
        }
    });
}

#[test]
fn shutdown_timeout_gives_up_on_stuck_work_whenever_that_was_left() {
    own_process::run(|| {
        PoolBuilder::new().exit_grace(Duration::MAX).install().unwrap();
        for workers in [0, 1, 2].repeat(10) {
            let (runtime, _release) = with_stuck_cleanup(workers, &Log::new());
            let ((started, start), (_resume, resumed)) =
                (oneshot::channel(), mpsc::channel::<()>());
            runtime.spawn(blocking(move || _ = (started.send(()), resumed.recv())));
            runtime.block_on(start).unwrap();
            runtime.shutdown_timeout(ms(5));
        }
    });
}

#[test]
fn a_runtime_without_timers_waits_for_cleanup_too() {
    within_time_limit(|| {
        let (runtime, log) =
            (tokio::runtime::Builder::new_multi_thread().build().unwrap(), Log::new());
        let owner = runtime.block_on(async { OwnedScope::new() });
        owner.starting(Start::Undispatched).launch(finally(pending::<()>(), flush(log.clone())));
        drop(runtime);
        assert_eq!(log.texts(), ["flushed"]);
    });
}

#[test]
fn work_under_a_job_of_another_runtime_is_cancelled_and_waited_for() {
    own_process::run(|| {
        let log = Log::new();
        // The scope stays with its first runtime, and its children go to the one that launches them.
        let owner = runtime(0).block_on(async { OwnedScope::new() });
        for workers in [0, 2] {
            let child = finally(pending::<()>(), flush(log.clone()));
            runtime(workers)
                .block_on(async { _ = owner.starting(Start::Undispatched).launch(child) });
        }
        assert_eq!(log.texts(), ["flushed"; 2]);
    });
}

#[test]
fn the_end_of_a_runtime_takes_no_longer_beside_a_busy_one() {
    own_process::run(|| {
        let quickest_end = || {
            let one_end = |_| {
                let runtime = runtime(0);
                runtime.block_on(scope(|s| s.spawn(async {})));
                let began = std::time::Instant::now();
                drop(runtime);
                began.elapsed()
            };
            (0..20).map(one_end).min().unwrap()
        };
        let (alone, busy) = (quickest_end(), runtime(0));
        let owner = busy.block_on(async { OwnedScope::new() });
        (0..50_000).for_each(|_| _ = owner.launch(pending::<()>()));
        let beside = quickest_end();
        assert!(beside < 20 * alone, "{beside:?} against {alone:?}");
    });
}

#[test]
fn a_timer_beside_cleanup_is_not_polled_after_it_has_died() {
    for workers in [0, 1, 2] {
        let log = Log::new();
        let (handler, guarded) = (log.handler(), finally(pending::<()>(), log.after(0, "flushed")));
        within_time_limit(move || {
            let (runtime, (started, start)) = (runtime(workers), oneshot::channel());
            let owner = runtime.block_on(async { OwnedScope::with_context(handler) });
            owner.launch(async {
                let mut limited =
                    pin!(tokio::time::timeout(ms(3_600_000), scope(|s| s.spawn(guarded))));
                let _ = (poll!(&mut limited), started.send(()));
                limited.await
            });
            runtime.block_on(start).unwrap();
            drop(runtime);
        });
        assert_eq!(log.texts(), ["flushed"], "{workers} workers");
    }
}

#[test]
fn a_scope_whose_children_the_end_has_cancelled_does_not_return() {
    within_time_limit(|| {
        let (runtime, (started, start)) = (runtime(2), mpsc::channel());
        let handle = runtime.handle().clone();
        let child = async move { (started.send(()).unwrap(), pending().await).1 };
        let caller = std::thread::spawn(move || {
            handle.block_on(panic_message(scope(async |s| _ = s.launch(child))))
        });
        start.recv().unwrap();
        drop(runtime);
        assert!(caller.join().unwrap().ends_with("because its runtime has ended"));
    });
}

#[test]
fn cleanup_on_another_dispatcher_gets_working_timers_even_if_its_threads_are_busy() {
    own_process::run_with(&[("COSCOPE_CPU_THREADS", "1")], || {
        let pool = ThreadPool::new("own", 1).unwrap();
        // Tokio drops its tasks in an order that depends on their ids.
        for (workers, on) in [0, 2]
            .repeat(8)
            .into_iter()
            .flat_map(|n| [Dispatcher::cpu(), pool.dispatcher()].map(|on| (n, on)))
        {
            let (runtime, log, (started, start)) =
                (runtime(workers), Log::new(), oneshot::channel());
            let busy = runtime.block_on(async { OwnedScope::with_context(on.clone()) });
            busy.launch(flow::iter(0_u64..).for_each(drop));
            let body = async { (started.send(()).unwrap(), pending::<()>().await).1 };
            runtime.spawn(with_dispatcher(on.clone(), finally(body, flush(log.clone()))));
            runtime.block_on(start).unwrap();
            run_blocking(with_dispatcher(on, async {}));
            drop(runtime);
            assert_eq!(log.texts(), ["flushed"], "{workers} workers");
        }
    });
}

#[test]
fn cleanup_gets_working_timers_although_the_end_comes_in_the_middle_of_a_poll() {
    for on_cpu in [false, true] {
        let log = Log::new();
        let cleanup = flush(log.clone());
        within_time_limit(move || {
            let (runtime, (started, start)) = (runtime(2), mpsc::channel());
            let busy = async move {
                started.send(()).unwrap();
                while coscope::is_active() {}
                pending::<()>().await
            };
            let owner = runtime.block_on(async { OwnedScope::new() });
            let child = finally(busy, cleanup);
            owner.launch(if on_cpu {
                with_dispatcher(Dispatcher::cpu(), child).boxed()
            } else {
                child.boxed()
            });
            start.recv().unwrap();
            drop(runtime);
        });
        assert_eq!(log.texts(), ["flushed"], "on cpu: {on_cpu}");
    }
}

fn as_main(main: impl FnOnce() + Send + 'static) {
    std::thread::Builder::new().name("main".into()).spawn(main).unwrap().join().unwrap();
}

#[test]
fn run_blocking_on_the_main_thread_waits_for_cleanup() {
    own_process::run(|| {
        as_main(|| {
            let (log, global) = (Log::new(), global_scope(Unstructured));
            run_blocking(async {
                global.launch(finally(pending::<()>(), flush(log.clone()))).cancel()
            });
            assert_eq!(log.texts(), ["flushed"]);
        });
    });
}

#[test]
fn global_jobs_outlive_run_blocking_and_are_cancelled_when_the_process_exits() {
    let stderr = own_process::run_with(&[], || {
        as_main(|| {
            let cleanup = flush(Log::new()).map(|()| eprintln!("flushed"));
            let endless = finally(pending::<()>(), cleanup);
            let job = run_blocking(async { global_scope(Unstructured).launch(endless) });
            run_blocking(coscope::delay(ms(5)));
            assert!(!job.is_cancelled());
        });
    });
    stderr.inspect(|stderr| assert_eq!(stderr, "flushed\n"));
}

#[test]
fn the_exit_of_a_main_with_no_runtime_waits_for_the_cleanup_of_its_scope() {
    let stderr = own_process::run_with(&[], || {
        as_main(|| {
            let cleanup = flush(Log::new()).map(|()| eprintln!("flushed"));
            coscope::OwnedScope::new().launch(finally(pending::<()>(), async {
                coscope::delay(ms(200)).await;
                cleanup.await;
            }));
        });
    });
    stderr.inspect(|stderr| assert_eq!(stderr, "flushed\n"));
}

#[test]
fn the_exit_names_a_blocking_call_that_outlasts_the_grace() {
    let stderr = own_process::run_with(&[], || {
        PoolBuilder::new().exit_grace(ms(30)).install().unwrap();
        let (started, start) = oneshot::channel();
        let stuck = blocking(|| (started.send(()).unwrap(), std::thread::sleep(Duration::MAX)).1);
        as_main(|| {
            run_blocking(async { (global_scope(Unstructured).launch(stuck), start.await).1 })
                .unwrap()
        });
    });
    stderr.inspect(|stderr| assert!(stderr.contains(file!()), "{stderr}"));
}

#[test]
fn the_exit_waits_for_a_runtime_that_ends_on_a_thread_which_nobody_joins() {
    for (ending, expected) in [("drop", "flushed\n"), ("background", "")] {
        let stderr = own_process::run_with(&[("ENDING", ending)], move || {
            let (stopping, is_stopping) = mpsc::channel();
            std::thread::spawn(move || {
                let (runtime, slow) =
                    (runtime(0), coscope::delay(ms(if ending == "drop" { 100 } else { 3000 })));
                let cleanup = async { (slow.await, eprintln!("flushed")).1 };
                runtime.block_on(async {
                    global_scope(Unstructured)
                        .starting(Start::Undispatched)
                        .launch(finally(pending::<()>(), cleanup))
                });
                if ending == "drop" {
                    runtime.spawn(async move { (pending::<()>().await, drop(stopping)) });
                } else {
                    runtime.shutdown_background();
                }
            });
            let _: Result<(), _> = is_stopping.recv();
        });
        stderr.inspect(|stderr| assert_eq!(stderr, expected, "{ending}"));
    }
}

#[test]
fn a_task_that_is_still_polled_as_its_runtime_ends_waits_to_be_dropped() {
    for is_hop in [true, false] {
        let (started, start) = mpsc::channel();
        let (polled, poll) = mpsc::channel();
        let runtime = runtime(2);
        runtime.spawn(async move {
            let (alive, ended) = mpsc::channel::<()>();
            let work = async move { (pending::<()>().await, alive).0 };
            let mut waiting = match is_hop {
                true => coscope::in_parallel(work).boxed(),
                false => scope(|s| s.spawn(work)).boxed(),
            };
            assert!(poll!(&mut waiting).is_pending());
            started.send(()).unwrap();
            // The other worker ends the runtime, and with it the work.
            assert!(ended.recv().is_err());
            // It finishes a moment after it is dropped, and nothing here can wait for that.
            for _ in 0..20 {
                std::thread::sleep(ms(1));
                assert!(poll!(&mut waiting).is_pending());
            }
            polled.send(()).unwrap();
        });
        within_time_limit(move || {
            start.recv().unwrap();
            runtime.shutdown_background();
            assert_eq!(poll.recv(), Ok(()));
        });
    }
}
