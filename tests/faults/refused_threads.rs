//! The system refuses a thread: the work still ends, or fails by name.

use std::process::{self, Command};
use std::sync::{Arc, Barrier, mpsc};
use std::time::Duration;
use std::{fs, thread};

use coscope::{
    Context, Dispatcher, JobState, OwnedScope, Task, ThreadPool, abandon_on_cancel, await_all,
    blocking, delay, finally, run_blocking, scope, with_dispatcher, with_timeout,
};
use futures_util::FutureExt;

use crate::support::own_process::run_with;
use crate::support::{Log, ms, panic_message};

/// Stacks are only reserved, so huge ones cost nothing, and let an address space limit count threads.
const STACK: u64 = 256 << 20;
const HUGE_STACKS: &[(&str, &str)] = &[
    ("RUST_MIN_STACK", "268435456"),
    // Otherwise glibc reserves a heap for each thread too.
    ("MALLOC_ARENA_MAX", "1"),
    ("TOKIO_WORKER_THREADS", "2"),
];

/// Calls `during` while this process has address space left for only so many more `threads`.
fn with_room_for<T>(threads: u64, during: impl FnOnce() -> T) -> T {
    fn limit_address_space(bytes: &str) {
        let arguments = [format!("--pid={}", process::id()), format!("--as={bytes}:")];
        let status = Command::new("prlimit").args(arguments).status();
        assert!(status.expect("this test needs util-linux's prlimit").success());
    }
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")).unwrap();
    let kib: u64 = size.trim_end_matches("kB").trim().parse().unwrap();
    limit_address_space(&((kib << 10) + threads * STACK + STACK / 2).to_string());
    let value = during();
    limit_address_space("unlimited");
    value
}

fn panic_of<T>(call: impl FnOnce() -> T) -> String {
    panic_message(async { call() }).now_or_never().unwrap()
}

/// Waits without a runtime, and so without starting any thread.
fn wait_for(job: &coscope::Job) -> JobState {
    let (finished, finish) = mpsc::channel();
    job.on_completion(move |_| finished.send(()).unwrap());
    finish.recv().unwrap();
    job.state()
}

#[test]
fn a_refused_worker_is_reported_once_and_retried() {
    let stderr = run_with(HUGE_STACKS, || {
        run_blocking(scope(async |s| {
            with_dispatcher(Dispatcher::cpu(), async {}).await;
            let (s, all) = (s.with(Dispatcher::io_unlimited()), Arc::new(Barrier::new(6)));
            let meet = |all: Arc<Barrier>| async move { all.wait().is_leader() };
            let calls = with_room_for(0, || {
                let calls = [(); 6].map(|()| s.spawn(meet(all.clone())));
                thread::sleep(ms(50));
                assert!(!calls.iter().any(|call| call.is_finished()));
                calls
            });
            assert_eq!(await_all(calls).await.into_iter().filter(|&led| led).count(), 1);
        }));
    });
    let Some(stderr) = stderr else { return };
    let report = "coscope: could not start a thread, and will retry: ";
    assert_eq!(stderr.matches(report).count(), 1, "{stderr}");
}

#[test]
fn the_first_worker_is_retried_with_no_further_launch() {
    run_with(HUGE_STACKS, || {
        let only_child = scope(async |s| with_room_for(0, || s.spawn(async { 7 })).await);
        assert_eq!(run_blocking(only_child), 7);
    });
}

#[test]
fn work_ends_even_if_no_worker_ever_starts() {
    run_with(HUGE_STACKS, || {
        run_blocking(async {});
        let children = scope(async |s| {
            await_all((0..10).map(|n| s.spawn(blocking(move || n * n)))).await.iter().sum::<u32>()
        });
        assert_eq!(with_room_for(0, || run_blocking(children)), 285);
    });
}

#[test]
fn work_for_a_pool_with_no_thread_at_all_is_dropped_and_reported() {
    let stderr = run_with(HUGE_STACKS, || {
        let tokio = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let (log, owner) = tokio.block_on(async { (Log::new(), OwnedScope::new()) });
        let launch = || owner.with(Dispatcher::cpu() + log.handler()).launch(async {});
        assert_eq!(with_room_for(0, || wait_for(&launch())), JobState::Cancelled);
        assert!(matches!(&log.texts()[..], [report] if report.contains("was dropped unfinished")));
        assert_eq!(wait_for(&launch()), JobState::Completed);
    });
    let Some(stderr) = stderr else { return };
    assert!(stderr.contains("coscope: could not start the pool's monitor thread: "), "{stderr}");
}

#[test]
fn a_refused_timer_thread_fails_its_caller_after_cleanup_and_is_retried() {
    // A time that has passed by the first poll needs no timer.
    const LONG: Duration = Duration::from_secs(3600);
    run_with(HUGE_STACKS, || {
        run_blocking(async {});
        let log = Log::new();
        let sleep = finally(delay(LONG), log.after(0, "cleaned up"));
        let messages = with_room_for(0, || {
            let limited = with_timeout(LONG, std::future::pending::<()>());
            [panic_of(|| run_blocking(sleep)), panic_of(|| run_blocking(limited))]
        });
        for message in messages {
            assert!(message.starts_with("coscope could not start its timer thread"), "{message}");
        }
        run_blocking(log.after(1, "slept"));
        assert_eq!(log.texts(), ["cleaned up", "slept"]);
    });
}

#[test]
fn a_refused_side_runtime_fails_run_blocking_by_name_and_is_retried() {
    run_with(HUGE_STACKS, || {
        Context::current();
        // With room for one, the runtime is half started.
        for threads in [0, 0, 1] {
            let message = with_room_for(threads, || panic_of(|| run_blocking(async {})));
            assert!(message.starts_with("coscope could not start its tokio runtime"), "{message}");
        }
        assert_eq!(run_blocking(async { tokio::spawn(async { 7 }).await.unwrap() }), 7);
    });
}

#[test]
fn work_that_needs_no_tokio_runs_without_the_side_runtime() {
    run_with(HUGE_STACKS, || {
        let (private, owner) = (ThreadPool::new("private", 1).unwrap(), OwnedScope::new());
        with_room_for(1, || {
            for dispatcher in [Dispatcher::cpu(), Dispatcher::io(), private.dispatcher()] {
                let on_it = owner.with(dispatcher);
                // More than there are threads or slots to lose.
                for _ in 0..5 {
                    assert_eq!(wait_for(&on_it.launch(async {})), JobState::Completed);
                }
            }
        });
    });
}

#[test]
fn a_task_that_its_executor_drops_ends_with_no_thread_to_unwind_on() {
    run_with(HUGE_STACKS, || {
        let tokio = tokio::runtime::Builder::new_current_thread().build().unwrap();
        let owner = tokio.block_on(async { OwnedScope::new() });
        let closed = owner.with(Dispatcher::new("closed", drop::<Task>));
        let launch = || closed.launch(finally(async {}, async {}));
        assert_eq!(with_room_for(0, || wait_for(&launch())), JobState::Cancelled);
    });
}

#[test]
fn a_blocking_call_under_a_paused_clock_fails_its_caller() {
    run_with(HUGE_STACKS, || {
        let mut builder = tokio::runtime::Builder::new_current_thread();
        let tokio = builder.enable_time().start_paused(true).build().unwrap();
        let log = tokio.block_on(async { Log::new() });
        let call = panic_message(coscope::with_context(log.handler(), blocking(|| ())));
        let message = with_room_for(0, || tokio.block_on(call));
        assert!(message.contains("its dispatcher has closed"), "{message}");
        assert!(matches!(&log.texts()[..], [report] if report.contains("was dropped unfinished")));
    });
}

#[test]
fn a_refused_private_thread_fails_its_caller() {
    run_with(HUGE_STACKS, || {
        run_blocking(async {});
        with_room_for(0, || {
            assert!(ThreadPool::new("own", 1).is_err());
            let message = run_blocking(panic_message(abandon_on_cancel(|| ())));
            assert!(message.starts_with(&format!("`abandon_on_cancel` at {}:", file!())));
            assert!(message.contains("could not start its thread"), "{message}");
        });
    });
}
