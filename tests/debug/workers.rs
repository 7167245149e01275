//! Long polls on tokio's workers.

use std::thread::sleep;

use coscope::debug::Warnings;
use coscope::{Name, delay, scope, yield_now};
use tokio::runtime::Builder;
use tokio::task::block_in_place;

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
