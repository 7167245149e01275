//! The end of a runtime.

use std::future::pending;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use coscope::{OwnedScope, PoolBuilder, blocking, finally, non_cancellable, scope, with_context};
use futures_util::FutureExt;
use tokio::sync::oneshot;

use crate::support::{Log, ms, own_process, within_time_limit};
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
                    runtime.block_on(task).unwrap_err();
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
    for workers in [0, 1, 2].repeat(10) {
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
fn run_blocking_on_the_main_thread_waits_for_cleanup() {
    own_process::run(|| {
        let log = Log::new();
        let kept = log.clone();
        let main = move || {
            let global = coscope::global_scope(coscope::Unstructured);
            coscope::run_blocking(async {
                global.launch(finally(pending::<()>(), flush(log))).cancel()
            });
        };
        std::thread::Builder::new().name("main".into()).spawn(main).unwrap().join().unwrap();
        assert_eq!(kept.texts(), ["flushed"]);
    });
}
