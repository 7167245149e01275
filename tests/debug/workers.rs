//! Long polls on tokio's workers.

use std::thread::sleep;

use coscope::debug::Warnings;
use coscope::{Name, delay, scope, with_timeout, yield_now};
use tokio::runtime::{Builder, Handle};
use tokio::task::block_in_place;

use crate::HOUR;
use crate::support::{Log, ms, own_process};
use crate::warnings::record;

/// The warnings that `children` get, on a runtime with so many workers, or on its one thread.
fn warnings_of(log: &Log, workers: usize, children: impl Future) -> Vec<String> {
    let mut builder =
        if workers == 0 { Builder::new_current_thread() } else { Builder::new_multi_thread() };
    builder.worker_threads(workers.max(1)).enable_time().build().unwrap().block_on(children);
    log.texts()
}

#[coscope::traced]
async fn report() {
    // Long enough for the sampler to have gone to sleep.
    delay(ms(400)).await;
    sleep(ms(700));
}

fn assert_one(warnings: &[String], parts: &[&str]) {
    let [warning] = warnings else { panic!("{warnings:?}") };
    assert!(parts.iter().all(|part| warning.contains(part)), "{warning}");
}

#[test]
fn blocking_the_only_thread_is_warned_of() {
    own_process::run(|| {
        let children = scope(async |s| drop(s.with(Name::new("slow")).launch(report())));
        let warnings = warnings_of(&record(Warnings::new()), 0, children);
        assert_one(&warnings, &["kind=\"blocked\"", "slow#", "in report", "`tokio`"]);
    });
}

#[test]
fn a_blocked_worker_is_warned_of_and_block_in_place_is_not() {
    own_process::run(|| {
        let children = scope(async |s| {
            s.launch(async { block_in_place(|| sleep(ms(1500))) });
            s.with(Name::new("slow")).launch(report());
        });
        let warnings = warnings_of(&record(Warnings::new()), 2, children);
        assert_one(&warnings, &["kind=\"blocked\"", "slow#", "in report", "`tokio`"]);
    });
}

#[test]
fn so_is_one_that_a_scope_inside_another_crates_set_blocks() {
    use futures_util::stream::{FuturesUnordered, StreamExt};

    own_process::run(|| {
        let set = FuturesUnordered::from_iter([scope(|_| report())]);
        let task = async { tokio::spawn(set.count()).await };
        let warnings = warnings_of(&record(Warnings::new()), 2, task);
        assert_one(&warnings, &["kind=\"blocked\"", "in report", "`tokio`"]);
    });
}

#[test]
fn computing_is_warned_of_unless_it_yields() {
    async fn compute(yields: bool) {
        let log = Log::new();
        while log.elapsed_ms() < 1200 {
            if yields {
                yield_now().await;
            }
        }
    }
    own_process::run(|| {
        let children = scope(async |s| {
            s.launch(compute(true));
            s.with(Name::new("greedy")).launch(compute(false));
        });
        let warnings = warnings_of(&record(Warnings::new().computing_after(ms(500))), 2, children);
        assert_one(&warnings, &["kind=\"computing\"", "greedy#", "`tokio`"]);
    });
}

#[test]
fn block_in_place_beside_workers_with_long_polls_is_healthy() {
    fn compute(millis: u128) {
        let log = Log::new();
        while log.elapsed_ms() < millis {}
    }
    own_process::run(|| {
        let children = scope(async |s| {
            let busy = tokio::spawn(async { compute(900) });
            s.launch(async { block_in_place(|| sleep(ms(800))) });
            let in_a_task = scope(async |_| block_in_place(|| sleep(ms(800))));
            _ = tokio::join!(busy, tokio::spawn(in_a_task));
        });
        assert_eq!(warnings_of(&record(Warnings::new()), 2, children), [""; 0]);
    });
}

#[test]
fn a_scopes_body_in_a_task_of_tokios_is_covered() {
    for workers in ["0", "2"] {
        own_process::run_with(&[("WORKERS", workers)], || {
            let at_once = scope(async |_| sleep(ms(700)));
            let later = with_timeout(HOUR, scope(async |_| report().await));
            let tasks = async {
                tokio::spawn(at_once).await.unwrap();
                tokio::spawn(later).await.unwrap()
            };
            let warnings = warnings_of(&record(Warnings::new()), workers.parse().unwrap(), tasks);
            assert_one(&warnings[..1], &["kind=\"blocked\"", "workers.rs", "`tokio`"]);
            assert_one(&warnings[1..], &["kind=\"blocked\"", "workers.rs", "in report"]);
        });
    }
}

#[test]
fn a_scope_in_a_blocking_call_of_tokios_may_block() {
    own_process::run(|| {
        let call = || Handle::current().block_on(scope(async |_| sleep(ms(500))));
        let program = async { tokio::task::spawn_blocking(call).await };
        assert_eq!(warnings_of(&record(Warnings::new()), 0, program), [""; 0]);
    });
}
