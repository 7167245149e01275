//! Random programs, checked against the library's promises: no survivor, each cleanup once and in
//! order, and no hang. Every failure is received or reported exactly once; every value in a channel is handled,
//! given back or handed to its hook; and every launch runs or is reported.
//!
//! Each test runs `COSCOPE_PROGRAMS` programs, from the seed `COSCOPE_FIRST_PROGRAM` on. A seed fixes the
//! program, and under `seeded_schedules` also the order that it runs in.
//!
//! ```sh
//! COSCOPE_PROGRAMS=170000 cargo test --release --test random_programs
//! COSCOPE_FIRST_PROGRAM=4711 COSCOPE_PROGRAMS=1 cargo test --test random_programs seeded
//! ```

#[path = "../support/mod.rs"]
mod support;

mod channels;
mod flows;
mod generate;
mod hosts;
mod kept;
mod launches;
mod ledger;
mod place;
mod program;
mod scopes;
mod steps;

use hosts::Host;
use support::own_process;

/// Few enough to end within a process's time limit, also under a sanitizer.
const PROGRAMS_PER_PROCESS: u64 = 500;

fn setting(variable: &str, default: u64) -> u64 {
    let Ok(text) = std::env::var(variable) else { return default };
    text.parse().unwrap_or_else(|_| panic!("{variable} must be a whole number, and is {text:?}"))
}

/// In processes of their own, since the pool's size and the count of coroutines are a process's.
fn run_on(host: Host, workers: &str) {
    let first = setting("COSCOPE_FIRST_PROGRAM", 0);
    let end = first + setting("COSCOPE_PROGRAMS", 1000);
    assert!(first < end, "COSCOPE_PROGRAMS must be at least 1");
    for start in (first..end).step_by(PROGRAMS_PER_PROCESS as usize) {
        let seeds = start..end.min(start + PROGRAMS_PER_PROCESS);
        let variables = [("COSCOPE_CPU_THREADS", workers), ("SEEDS", &format!("{seeds:?}"))];
        own_process::run_with(&variables, move || hosts::run_seeds(host, seeds));
    }
}

#[test]
fn promises_hold_on_one_worker() {
    run_on(Host::Pool, "1");
}

#[test]
fn promises_hold_on_two_workers() {
    run_on(Host::Pool, "2");
}

#[test]
fn promises_hold_on_sixteen_workers() {
    run_on(Host::Pool, "16");
}

#[test]
fn promises_hold_in_current_thread_tokio() {
    run_on(Host::CurrentThreadTokio, "2");
}

#[test]
fn promises_hold_in_multi_thread_tokio() {
    run_on(Host::MultiThreadTokio, "2");
}

#[test]
fn promises_hold_under_seeded_schedules() {
    run_on(Host::SeededSchedule, "2");
}
