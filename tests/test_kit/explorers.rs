//! Seeded schedules, and cancelling at each suspension.

use std::backtrace::Backtrace;
use std::cell::Cell;
use std::collections::HashSet;
use std::rc::Rc;
use std::sync::Arc;

use coscope::flow::{self, Flow};
use coscope::select::{Selected, select_unbiased};
use coscope::sync::Mutex;
use coscope::test::{Test, explore_cancellation, explore_schedules, run_test};
use coscope::{Dispatcher, Name, defer_cancellation, delay, scope, with_dispatcher, yield_now};

use crate::assert_fails;
use crate::support::{Log, ms, own_process, within_time_limit};

async fn trace() -> Vec<String> {
    let (log, lock) = (Log::new(), Arc::new(Mutex::new(())));
    let work = |name: u8| {
        let (log, lock) = (log.clone(), lock.clone());
        async move {
            for _ in 0..5 {
                drop(lock.lock().await);
                let side = select_unbiased((async {}, async {})).await;
                log.push(format!("{name} {}", matches!(side, Selected::First(()))));
            }
            with_dispatcher(Dispatcher::io(), delay(ms(1))).await;
            log.push(format!("{name} ended"));
        }
    };
    scope(async |s| {
        s.launch(work(1));
        s.launch(work(2));
        work(0).await;
    })
    .await;
    log.timed()
}

#[test]
fn one_seed_gives_one_trace_whatever_ran_before() {
    let under = |seed| Test::new().seed(seed).run(trace());
    let traces: Vec<_> = (0..200).map(under).collect();
    for seed in (0..200).rev() {
        assert_eq!(under(seed), traces[seed as usize], "seed {seed}");
    }
    assert!(HashSet::<_>::from_iter(traces).len() > 150);
}

/// Two children add one each. Unless `atomic`, they let go of the lock in between.
async fn count_to_two(atomic: bool) {
    let count = Arc::new(Mutex::new(0));
    scope(async |s| {
        for count in [count.clone(), count.clone()] {
            s.launch(async move {
                let seen = *count.lock().await;
                let mut count = count.lock().await;
                *count = if atomic { *count } else { seen } + 1;
            });
        }
    })
    .await;
    assert_eq!(*count.lock().await, 2, "an update was lost");
}

/// The number after `variable=` in the message of `explore`.
fn number_to_replay(variable: &str, explore: impl FnOnce()) -> String {
    let message = assert_fails(&[variable], explore);
    let (_, rest) = message.split_once(&format!("{variable}=")).unwrap();
    rest.chars().take_while(char::is_ascii_digit).collect()
}

#[test]
fn schedules_find_a_lost_update_that_a_plain_run_misses() {
    run_test(count_to_two(false));
    explore_schedules(200, || count_to_two(true));
    let seed = number_to_replay("COSCOPE_SEED", || explore_schedules(200, || count_to_two(false)));
    let replay = Test::new().seed(seed.parse().unwrap());
    assert_fails(&["an update was lost"], || replay.run(count_to_two(false)));
}

#[test]
fn a_failing_schedule_is_reduced_to_its_switch_with_the_source_line() {
    let (line, count) = (Cell::new(0), Rc::new(Cell::new(0)));
    let message = assert_fails(&["saver (number 1 from tests/test_kit/explorers.rs:"], || {
        explore_schedules(100, || {
            scope(async |s| {
                count.set(0);
                let (own, seen) = (count.clone(), count.clone());
                line.set(line!() + 4);
                s.with(Name::new("saver")).launch_local(async move {
                    let lock = Mutex::new(());
                    own.set(1);
                    drop(lock.lock().await);
                    own.set(0);
                });
                s.launch_local(async move { assert_eq!(seen.get(), 0) });
            })
        })
    });
    assert_eq!(message.matches("is held back").count(), 1, "{message}");
    let has_lines = Backtrace::force_capture().to_string().contains("explorers.rs:");
    assert_eq!(
        message.contains(&format!("back at {}:{}:", file!(), line.get())),
        has_lines,
        "{message}"
    );
}

#[test]
fn a_coroutine_that_spins_does_not_starve_the_one_that_it_waits_for() {
    within_time_limit(|| {
        explore_schedules(40, || {
            scope(async |s| {
                let other = s.launch(yield_now());
                while !other.is_finished() {
                    yield_now().await;
                }
            })
        });
    });
}

#[test]
fn the_variable_replays_one_seed() {
    own_process::run_with(&[("COSCOPE_SEED", "77")], || {
        let log = Log::new();
        explore_schedules(5, async || trace().await.into_iter().for_each(|line| log.push(line)));
        assert_eq!(log.texts(), Test::new().seed(77).run(trace()));
    });
    own_process::run_with(&[("COSCOPE_SEED", "seven")], || {
        assert_fails(&["must be a whole number"], || explore_schedules(5, async || {}));
    });
}

/// The money is in neither account during the third suspension.
async fn transfer(accounts: &mut [u32; 2]) {
    yield_now().await;
    delay(ms(1)).await;
    accounts[0] -= 30;
    yield_now().await;
    accounts[1] += 30;
    yield_now().await;
}

fn explore_transfer(shielded: bool) -> u64 {
    explore_cancellation(async |point| {
        let mut accounts = [100, 0];
        let work = transfer(&mut accounts);
        point
            .run(async { if shielded { defer_cancellation(work).await } else { work.await } })
            .await;
        assert_eq!(accounts[0] + accounts[1], 100, "money was lost");
    })
}

#[test]
fn cancelling_finds_the_one_suspension_that_is_wrong() {
    let mut accounts = [100, 0];
    run_test(transfer(&mut accounts));
    assert_eq!(accounts, [70, 30]);
    assert_eq!(explore_transfer(true), 4);
    assert_fails(&["COSCOPE_CANCEL_POINT=2", "money was lost"], || explore_transfer(false));
}

#[test]
fn the_variable_replays_one_point() {
    own_process::run_with(&[("COSCOPE_CANCEL_POINT", "3")], || {
        assert_eq!(explore_transfer(false), 1);
    });
}

#[test]
fn cancelling_reaches_each_suspension_of_a_child() {
    let log = Log::new();
    explore_cancellation(async |point| {
        let steps = Log::new();
        let child = [(); 3].map(|()| steps.after(1, "step"));
        let work = with_dispatcher(Dispatcher::io(), async {
            for step in child {
                step.await;
            }
        });
        point.run(work).await;
        log.push(steps.texts().len().to_string());
    });
    let mut reached = log.texts();
    reached.dedup();
    assert_eq!(reached, ["0", "1", "2", "3"]);
}

#[test]
fn an_explorer_that_would_check_nothing_is_refused() {
    assert_fails(&["at least one seed"], || explore_schedules(0, async || {}));
    assert_fails(&["must await `point.run(..)`"], || explore_cancellation(async |_| {}));
}

#[test]
fn preemption_does_not_starve_an_unconfined_coroutine() {
    within_time_limit(|| {
        explore_schedules(100, || {
            let elsewhere = || flow::iter(0..3).flow_on(Dispatcher::io());
            let merged = elsewhere().merge(elsewhere()).count();
            with_dispatcher(Dispatcher::unconfined(), async { assert_eq!(merged.await, 6) })
        });
    });
}
