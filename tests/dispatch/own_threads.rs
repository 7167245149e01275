//! Private pools and foreign executors, and closing them.

use std::io::ErrorKind;
use std::sync::mpsc;
use std::thread;

use coscope::{
    CancelCause, Dispatcher, Outcome, Task, ThreadPool, delay, finally, scope, with_dispatcher,
    yield_now,
};
use tokio::sync::oneshot;

use crate::fixtures::{Gate, WORKER, in_real_time, thread_name};
use crate::support::{Log, ms, panic_message};

fn assert_shut_down<T>(outcome: Outcome<T>) {
    let Outcome::Cancelled(cancelled) = outcome else { panic!("it should have been cancelled") };
    assert_eq!(cancelled.cause(), CancelCause::Shutdown);
}

#[test]
fn a_pool_keeps_a_coroutine_and_its_children_on_its_threads() {
    in_real_time(async || {
        let pool = ThreadPool::new("audio", 2).unwrap();
        let names = scope(async |s| {
            tokio::time::sleep(ms(1)).await;
            [thread_name(), s.spawn(async { thread_name() }).await]
        });
        assert_eq!(with_dispatcher(pool.dispatcher(), names).await, ["audio"; 2]);
    });
}

#[test]
fn a_pool_needs_threads_and_a_valid_name() {
    for (name, threads, cause) in [("idle", 0, "no threads"), ("a\0b", 1, "a NUL in its name")] {
        let error = ThreadPool::new(name, threads).unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        assert_eq!(error.to_string(), format!("the thread pool {name:?} cannot have {cause}"));
    }
}

#[test]
fn a_coroutine_woken_after_its_pool_closed_is_cancelled_and_cleans_up_on_the_shared_pool() {
    for limit in [None, Some(1)] {
        in_real_time(async move || {
            let (pool, log) = (ThreadPool::new("own", 1).unwrap(), Log::new());
            let own = limit.map_or(pool.dispatcher(), |n| pool.dispatcher().limited_parallelism(n));
            let ((wake, woken), cleanup) = (oneshot::channel(), log.clone());
            let job = finally(woken, async move {
                delay(ms(1)).await;
                cleanup.push(thread_name());
            });
            scope(async |s| {
                let job = s.with(own.clone()).spawn(job);
                // It runs once the job has suspended.
                with_dispatcher(own, async {}).await;
                drop(pool);
                wake.send(()).unwrap();
                assert_shut_down(job.outcome().await);
            })
            .await;
            assert_eq!(log.texts(), [WORKER]);
        });
    }
}

#[test]
fn a_late_launch_is_cancelled_and_a_late_switch_panics() {
    in_real_time(async || {
        let closed = ThreadPool::new("own", 1).unwrap().dispatcher();
        let broken = Dispatcher::new("broken", |_: Task| panic!("executor"));
        for dispatcher in [closed, broken] {
            let log = Log::new();
            let late = finally(log.after(0, "ran"), log.after(1, "cleanup"));
            let (reports, there) = (Log::new(), dispatcher.clone());
            assert_shut_down(
                scope(|s| s.with(there + reports.handler()).spawn(late).outcome()).await,
            );
            assert!(reports.texts()[0].contains("never ran: its dispatcher had closed"));
            let message = panic_message(with_dispatcher(dispatcher, log.after(0, "ran"))).await;
            assert!(message.ends_with("because its dispatcher has closed"), "{message}");
            assert_eq!(log.texts(), ["cleanup"]);
        }
    });
}

#[test]
fn dropping_a_busy_pool_does_not_block_and_its_queue_still_runs() {
    in_real_time(async || {
        let pool = ThreadPool::new("own", 1).unwrap();
        scope(async |s| {
            let gate = Gate::crowd(&s, &[pool.dispatcher()], 1, 1);
            let queued = s.with(pool.dispatcher()).spawn(async { thread_name() });
            drop(pool);
            gate.open();
            assert_eq!(queued.await, "own");
        })
        .await;
    });
}

#[test]
fn a_pool_can_be_dropped_on_its_own_thread() {
    in_real_time(async || {
        let pool = ThreadPool::new("own", 1).unwrap();
        let closing = with_dispatcher(pool.dispatcher(), async move {
            drop(pool);
            thread_name()
        });
        assert_eq!(closing.await, "own");
    });
}

#[test]
fn an_executor_gets_one_task_for_each_step_and_is_released_afterwards() {
    in_real_time(async || {
        let (queue, tasks) = mpsc::channel::<Task>();
        let executor = thread::spawn(|| tasks.into_iter().map(Task::run).count());
        let dispatcher = Dispatcher::new("own", move |task| drop(queue.send(task)));
        let steps = with_dispatcher(dispatcher, async {
            yield_now().await;
            yield_now().await;
            thread::current().id()
        });
        assert_eq!(steps.await, executor.thread().id());
        assert_eq!(executor.join().unwrap(), 3);
    });
}
