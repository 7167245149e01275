//! What only real threads and real time can show.

use std::sync::{Arc, Barrier};
use std::thread;
use std::time::Instant;

use coscope::{
    Context, Dispatcher, FailureHandler, Name, OwnedScope, Start, await_all, blocking, delay,
    is_active, run_blocking, scope, supervisor_scope, with_dispatcher, with_timeout, yield_now,
};
use futures_util::FutureExt;
use tokio::sync::oneshot;

use crate::support::work::{describe, fail_after, forever};
use crate::support::{Log, ms, own_process, panic_message, within_time_limit};

fn really<T: Send + 'static>(body: impl AsyncFnOnce() -> T + Send + 'static) -> T {
    within_time_limit(|| run_blocking(body()))
}

fn whereabouts() -> (Dispatcher, thread::ThreadId) {
    (Context::current().get().cloned().unwrap(), thread::current().id())
}

#[test]
fn children_default_to_the_cpu_dispatcher() {
    really(async || {
        let child = || async { Ok::<_, ()>(whereabouts()) };
        let scoped = scope(|s| s.spawn(child())).await.ok();
        let owner = OwnedScope::new();
        for (dispatcher, thread) in [scoped, owner.spawn(child()).await.ok()].map(Option::unwrap) {
            assert_eq!(dispatcher, Dispatcher::cpu());
            assert_ne!(thread, thread::current().id());
        }
    });
}

#[test]
fn a_block_hops_to_its_dispatcher_and_back() {
    really(async || {
        let home = whereabouts();
        let away = with_dispatcher(Dispatcher::io(), async { whereabouts() }).await;
        assert_eq!((away.0, away.1 == home.1), (Dispatcher::io(), false));
        assert_eq!(whereabouts(), home);
    });
}

#[test]
fn an_undispatched_child_moves_to_its_dispatcher_after_suspending() {
    let at_home = really(async || {
        let home = thread::current().id();
        let child = async move {
            let before = thread::current().id();
            yield_now().await;
            [before == home, thread::current().id() == home]
        };
        scope(|s| s.with(Dispatcher::io()).starting(Start::Undispatched).spawn(child)).await
    });
    assert_eq!(at_home, [true, false]);
}

#[test]
fn a_hundred_thousand_local_children_wait_on_the_calling_thread() {
    really(async || {
        let (start, home) = (Instant::now(), thread::current().id());
        let child = || delay(ms(1000)).map(|()| thread::current().id());
        let threads = scope(|s| await_all((0..100_000).map(move |_| s.spawn_local(child())))).await;
        assert_eq!(threads.iter().filter(|&&thread| thread == home).count(), 100_000);
        assert!((ms(1000)..ms(30_000)).contains(&start.elapsed()), "{:?}", start.elapsed());
    });
}

#[test]
fn local_loops_take_turns_if_they_suspend_and_not_if_they_block() {
    for (suspends, expected) in [(true, "ababab"), (false, "aaabbb")] {
        let order = really(async move || {
            let log = Log::new();
            let work = move |log: Log, name| async move {
                for _ in 0..3 {
                    if suspends {
                        yield_now().await
                    } else {
                        thread::sleep(ms(1))
                    }
                    log.push(name);
                }
            };
            scope(async |s| ["a", "b"].map(|name| s.launch_local(work(log.clone(), name)))).await;
            log.texts().concat()
        });
        assert_eq!(order, expected);
    }
}

#[test]
fn blocking_loops_overlap_on_io() {
    let barrier = Arc::new(Barrier::new(2));
    let loops = [barrier.clone(), barrier]
        .map(|barrier| async move { (0..3).filter(|_| barrier.wait().is_leader()).count() });
    let meetings = really(async || {
        scope(|s| await_all(loops.map(|work| s.with(Dispatcher::io()).spawn(work)))).await
    });
    assert_eq!(meetings.iter().sum::<usize>(), 3);
}

fn block_until_cancelled() {
    while is_active() {
        thread::sleep(ms(1));
    }
}

#[test]
fn a_running_computation_sees_a_cancellation_from_another_thread() {
    let outcome = really(async || {
        let (started, running) = oneshot::channel();
        let stopped = scope(async |s| {
            let computation = s.spawn(async { started.send(()).map(|()| block_until_cancelled()) });
            running.await.unwrap();
            computation.cancel();
            computation.outcome().await
        });
        describe(stopped.await)
    });
    assert_eq!(outcome, "Cancelled(Requested)");
}

#[test]
fn a_body_that_overruns_without_suspending_keeps_its_value() {
    let overrun = async {
        block_until_cancelled();
        7
    };
    assert_eq!(really(async || with_timeout(ms(200), overrun).await), Ok(7));
}

#[test]
fn a_timeout_waits_for_a_blocking_call() {
    really(async || {
        let start = Instant::now();
        let call = blocking(|| {
            block_until_cancelled();
            thread::sleep(ms(200));
        });
        assert!(with_timeout(ms(1000), call.then(|()| forever())).await.is_err());
        assert!(start.elapsed() >= ms(1200), "{:?}", start.elapsed());
    });
}

#[test]
fn a_nested_run_blocking_completes_or_names_the_remedy() {
    really(async || {
        let nested = || run_blocking(scope(|s| s.spawn(delay(ms(1)).map(|()| 7))));
        assert_eq!(blocking(nested).await, 7);
        assert_eq!(scope(|s| s.spawn(async move { nested() })).await, 7);
        let message = panic_message(async { nested() }).await;
        assert!(message.ends_with("move the call into `coscope::blocking`"), "{message}");
    });
}

/// It runs itself again, to read what the second process writes.
#[test]
fn a_failure_that_no_handler_takes_is_written_to_standard_error() {
    let fail_twice = || {
        really(async || {
            let broken = FailureHandler::new(|_| panic!("bad handler"));
            supervisor_scope(async |s| {
                let s = s.with(Name::new("worker"));
                s.launch(fail_after(0, "no handler")).join().await;
                s.with(broken).launch(fail_after(0, "broken handler")).join().await;
                s.launch(forever()).cancel();
            })
            .await;
        });
    };
    let Some(stderr) = own_process::run_with(&[], fail_twice) else { return };
    let reports = stderr.lines().filter(|line| line.contains("worker#"));
    let errors: Vec<_> = reports.map(|line| line.rsplit(") ").next().unwrap()).collect();
    assert_eq!(errors, [r#"failed: "no handler""#, r#"failed: "broken handler""#], "{stderr}");
}
