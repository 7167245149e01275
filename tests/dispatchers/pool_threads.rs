//! When the pool's threads start and retire, and what happens if the system refuses one.

use std::process::{self, Command};
use std::sync::{Arc, Barrier};
use std::{fs, thread};

use coscope::{
    Dispatcher, PoolBuilder, ThreadPool, abandon_on_cancel, await_all, blocking, run_blocking,
    scope, with_dispatcher, with_timeout,
};

use crate::fixtures::{Gate, WORKER, wait_until};
use crate::own_process::{run, run_with};
use crate::support::{ms, panic_message};

fn workers() -> usize {
    let tasks = fs::read_dir("/proc/self/task").unwrap().flatten();
    let names = tasks.filter_map(|task| fs::read_to_string(task.path().join("comm")).ok());
    names.filter(|name| name.trim() == WORKER).count()
}

#[test]
fn threads_start_on_demand_and_spare_ones_retire_under_a_trickle() {
    run(|| {
        PoolBuilder::new().cpu_threads(2).keep_alive(ms(300)).install().unwrap();
        run_blocking(scope(async |s| {
            assert_eq!(workers(), 0);
            let gate = Gate::crowd(&s, &[Dispatcher::io()], 40, 40);
            let busy = workers();
            gate.open();
            assert!((40..=44).contains(&busy), "{busy} threads");
            // Often enough to keep all of them alive, if they took turns.
            while workers() > 4 {
                blocking(|| thread::sleep(ms(1))).await;
            }
            wait_until(|| workers() <= 2);
            assert_eq!(Gate::crowd(&s, &[Dispatcher::io()], 40, 40).open(), 40);
        }));
    });
}

/// Stacks of 256 MiB, which are only reserved.
const HUGE_STACKS: &[(&str, &str)] = &[("RUST_MIN_STACK", "268435456")];

/// Calls `during` while this process has too little address space left for a huge stack.
fn refusing_threads<T>(during: impl FnOnce() -> T) -> T {
    fn limit_address_space(bytes: &str) {
        let arguments = [format!("--pid={}", process::id()), format!("--as={bytes}:")];
        let status = Command::new("prlimit").args(arguments).status();
        assert!(status.expect("this test needs util-linux's prlimit").success());
    }
    // A starting thread briefly reserves more than it keeps.
    thread::sleep(ms(100));
    let status = fs::read_to_string("/proc/self/status").unwrap();
    let size = status.lines().find_map(|line| line.strip_prefix("VmSize:")).unwrap();
    let kib: u64 = size.trim_end_matches("kB").trim().parse().unwrap();
    limit_address_space(&((kib << 10) + (64 << 20)).to_string());
    let value = during();
    limit_address_space("unlimited");
    value
}

#[test]
fn a_refused_thread_is_reported_once_and_retried() {
    let stderr = run_with(HUGE_STACKS, || {
        run_blocking(scope(async |s| {
            with_dispatcher(Dispatcher::cpu(), async {}).await;
            let (s, all) = (s.with(Dispatcher::io_unlimited()), Arc::new(Barrier::new(6)));
            let meet = |all: Arc<Barrier>| async move { all.wait().is_leader() };
            let calls = refusing_threads(|| {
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
fn work_whose_first_thread_was_refused_is_reported_and_runs_with_the_next() {
    let stderr = run_with(HUGE_STACKS, || {
        run_blocking(scope(async |s| {
            let first = refusing_threads(|| s.spawn(async { 1 }));
            let both = await_all([first, s.spawn(async { 2 })]);
            let values = with_timeout(ms(5000), both).await.ok();
            // Starts a thread by another path, so that a failure here is not a hang.
            blocking(|| ()).await;
            assert_eq!(values, Some(vec![1, 2]));
        }));
    });
    let Some(stderr) = stderr else { return };
    assert!(stderr.contains("coscope: could not start the pool's monitor thread: "), "{stderr}");
}

#[test]
fn a_refused_private_thread_fails_its_caller() {
    run_with(HUGE_STACKS, || {
        run_blocking(async {});
        refusing_threads(|| {
            assert!(ThreadPool::new("own", 1).is_err());
            let message = run_blocking(panic_message(abandon_on_cancel(|| ())));
            assert!(message.starts_with(&format!("`abandon_on_cancel` at {}:", file!())));
            assert!(message.contains("could not start its thread"), "{message}");
        });
    });
}
