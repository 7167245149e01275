//! Each row of `docs/from-tokio.md` as a scenario, which has the same outcome with either idiom, on any
//! host and whatever goes on around it.

mod channels;
mod tasks;
mod waiting;

use std::future::{pending, poll_fn};
use std::sync::Arc;
use std::time::Duration;

use coscope::{blocking, race, with_context, with_timeout};
use futures_util::FutureExt;
use futures_util::future::BoxFuture;
use tokio::runtime::Handle;
use tokio::sync::oneshot;
use tokio::task::{LocalSet, block_in_place, spawn_blocking};

use crate::Idiom::{self, Coscope, Tokio};
use crate::floods::flood;
use crate::hosts::Host;
use crate::support::{Log, ms, within_time_limit};

/// No test lasts this long, even on a paused clock.
const NEVER: Duration = Duration::from_secs(300 * 24 * 3600);

/// The error of a scenario that is meant to fail. If its caller has just gone, coscope reports it.
const PLANNED: &str = "planned";

/// One run of a scenario. Every piece of its work holds a clone, so that a leak shows.
#[derive(Clone)]
struct Run {
    idiom: Idiom,
    host: Host,
    alive: Arc<()>,
}

impl Run {
    /// Gives `value` after a short wait.
    fn work<T>(&self, value: T) -> impl Future<Output = T> + use<T> {
        let run = self.clone();
        async move { (tokio::time::sleep(ms(1)).await, drop(run), value).2 }
    }

    fn endless<T>(&self) -> impl Future<Output = T> + use<T> {
        let run = self.clone();
        async move { (pending().await, drop(run)).0 }
    }

    /// Waits until nothing else holds a clone.
    async fn all_freed(self) {
        while Arc::strong_count(&self.alive) > 1 {
            tokio::time::sleep(ms(1)).await;
        }
    }
}

struct Row {
    /// Its first cell.
    name: &'static str,
    scenario: fn(Run) -> BoxFuture<'static, String>,
    expected: &'static str,
}

/// Takes `"first cell": scenario => "its outcome, as `Debug` shows it"`.
macro_rules! rows {
    ($($name:literal: $scenario:ident => $expected:literal,)*) => {
        pub(super) const ROWS: &[super::Row] = &[$(super::Row {
            name: $name,
            scenario: |run| Box::pin(async { format!("{:?}", $scenario(run).await) }),
            expected: $expected,
        }),*];
    };
}

use rows;

fn all_rows() -> impl Iterator<Item = &'static Row> {
    [tasks::ROWS, waiting::ROWS, channels::ROWS].into_iter().flatten()
}

#[test]
fn every_row_of_the_guide_has_a_scenario() {
    let lines = include_str!("../../../docs/from-tokio.md").lines();
    let first_cells = lines.filter_map(|line| Some(line.strip_prefix("| ")?.split_once(" | ")?.0));
    let in_guide: Vec<_> = first_cells.filter(|&cell| cell != "tokio").collect();
    assert_eq!(all_rows().map(|row| row.name).collect::<Vec<_>>(), in_guide);
}

/// Calls `test` for each row, host and idiom. No other failure may be reported, and nothing may be left afterwards.
fn for_each_run(test: impl Fn(&Row, Run, BoxFuture<'static, String>) + Copy + Send + 'static) {
    for (row, host) in all_rows().flat_map(|row| Host::ALL.map(|host| (row, host))) {
        if row.name == "`spawn_local`" && host != Host::LocalSet {
            continue;
        }
        for idiom in [Tokio, Coscope] {
            println!("{} with {idiom:?} on {host:?}", row.name);
            let (run, log) = (Run { idiom, host, alive: Arc::default() }, Log::new());
            let (alive, handler) = (Arc::downgrade(&run.alive), log.handler());
            within_time_limit(move || {
                let scenario = (row.scenario)(run.clone());
                test(row, run, async { with_context(handler, scenario).await }.boxed());
            });
            let mut reports = log.texts();
            reports.retain(|report| *report != format!("handled {PLANNED}"));
            assert_eq!((alive.strong_count(), reports), (0, Vec::new()));
        }
    }
}

/// Runs `body`, and moves a paused clock, which does not move by itself beside a flood or a blocking call.
async fn with_moving_clock<T>(host: Host, body: impl Future<Output = T>) -> T {
    let mover = async {
        loop {
            tokio::time::advance(ms(1)).await;
        }
    };
    let _mover = (host == Host::Paused).then(|| tokio::spawn(mover));
    body.await
}

/// Polls `scenario`, and tells the receiver when it has been polled `polls` times or has ended.
fn counted(
    polls: usize,
    mut scenario: BoxFuture<'static, String>,
) -> (BoxFuture<'static, ()>, oneshot::Receiver<()>) {
    let (reached, is_reached) = oneshot::channel();
    let (mut reached, mut count) = (Some(reached), 0);
    let counting = poll_fn(move |cx| {
        let polled = scenario.poll_unpin(cx);
        count += 1;
        if let Some(reached) = reached.take_if(|_| count == polls || polled.is_ready()) {
            let _ = reached.send(());
        }
        polled.map(drop)
    });
    (counting.boxed(), is_reached)
}

#[test]
fn each_has_its_outcome() {
    for_each_run(|row, run, scenario| assert_eq!(run.host.run(scenario), row.expected));
}

#[test]
fn each_has_it_beside_a_flood() {
    for_each_run(|row, Run { idiom, host, .. }, scenario| {
        let flooded = async move {
            tokio::spawn(flood());
            let flood = flood().then(|()| pending());
            match idiom {
                Tokio => tokio::select!(outcome = flood => outcome, outcome = scenario => outcome),
                Coscope => race((flood, scenario)).await,
            }
        };
        assert_eq!(host.run(with_moving_clock(host, flooded)), row.expected);
    });
}

#[test]
fn each_has_it_in_a_nested_block_on() {
    for_each_run(|row, Run { idiom, host, .. }, scenario| {
        let nested = move || match host {
            Host::LocalSet => Handle::current().block_on(LocalSet::new().run_until(scenario)),
            _ => Handle::current().block_on(scenario),
        };
        let outer = async move {
            match (idiom, host) {
                (Tokio, Host::MultiThread) => block_in_place(nested),
                (Tokio, _) => spawn_blocking(nested).await.unwrap(),
                (Coscope, Host::MultiThread) => {
                    with_timeout(NEVER, async { block_in_place(nested) }).await.unwrap()
                }
                (Coscope, _) => with_timeout(NEVER, blocking(nested)).await.unwrap(),
            }
        };
        assert_eq!(host.run(with_moving_clock(host, outer)), row.expected);
    });
}

const POLLS: [usize; 3] = [1, 2, 3];

/// Stops each scenario after each number of polls, by giving `stop` the two.
fn frees_everything_when(
    stop: fn(BoxFuture<'static, ()>, oneshot::Receiver<()>) -> BoxFuture<'static, ()>,
) {
    for polls in POLLS {
        for_each_run(move |_, run, scenario| {
            let (scenario, is_reached) = counted(polls, scenario);
            run.host.run(stop(scenario, is_reached).then(|()| run.all_freed()));
        });
    }
}

#[test]
fn each_frees_everything_when_it_is_dropped() {
    frees_everything_when(|scenario, now| {
        async { tokio::select!(biased; () = scenario => {}, _ = now => {}) }.boxed()
    });
}

#[test]
fn each_frees_everything_when_it_is_cancelled() {
    frees_everything_when(|scenario, now| race((scenario, now.map(drop))).boxed());
}

#[test]
fn each_frees_everything_when_its_runtime_ends() {
    for polls in POLLS {
        for_each_run(move |_, run, scenario| {
            let (scenario, is_reached) = counted(polls, scenario);
            run.host.run_beside(scenario, is_reached).unwrap();
        });
    }
}
