//! Runs a range of seeds in this process, and reports the programs that break a promise or hang.

use std::collections::BTreeSet;
use std::ops::Range;
use std::panic::catch_unwind;
use std::sync::mpsc::{self, RecvTimeoutError};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};
use std::{process, thread};

use coscope::test::Test;
use coscope::{debug, run_blocking, scope};
use tokio::runtime::Builder;

use crate::generate::program;
use crate::steps::run_program;

const HANG: Duration = Duration::from_secs(20);
/// Programs on real threads run several at a time, to get in one another's way.
const BATCH: u64 = 8;

#[derive(Clone, Copy)]
pub(crate) enum Host {
    Pool,
    CurrentThreadTokio,
    MultiThreadTokio,
    SeededSchedule,
}

#[derive(Default)]
struct Progress {
    unfinished: Mutex<BTreeSet<u64>>,
    reports: Mutex<Vec<String>>,
}

impl Progress {
    async fn run(self: Arc<Self>, seed: u64) {
        let broken = run_program(program(seed)).await;
        if !broken.is_empty() {
            self.reports.lock().unwrap().push(describe(seed, &broken.join("; ")));
        }
        self.unfinished.lock().unwrap().remove(&seed);
    }

    /// The first runs in the host's own task, and the others as its children.
    async fn run_together(self: Arc<Self>, mut seeds: Range<u64>) {
        scope(async |s| {
            let first = seeds.next().unwrap();
            seeds.for_each(|seed| drop(s.launch(self.clone().run(seed))));
            self.clone().run(first).await;
        })
        .await;
    }

    fn run_scheduled(self: &Arc<Self>, seed: u64) {
        *self.unfinished.lock().unwrap() = [seed].into();
        let test = || Test::new().seed(seed).time_limit(HANG / 2).run(self.clone().run(seed));
        assert!(catch_unwind(test).is_ok(), "{}", describe(seed, "its test failed"));
    }

    fn exit_with_hang(&self) -> ! {
        for &seed in self.unfinished.lock().unwrap().iter() {
            eprintln!("{}", describe(seed, "it hung"));
        }
        eprintln!("{}", debug::dump());
        process::exit(1);
    }
}

fn describe(seed: u64, what: &str) -> String {
    format!("seed {seed}: {what}\n{:?}\n", program(seed))
}

pub(crate) fn run_seeds(host: Host, seeds: Range<u64>) {
    let progress = Arc::new(Progress::default());
    let (heartbeat, beats) = mpsc::channel();
    let watched = progress.clone();
    thread::spawn(move || {
        loop {
            match beats.recv_timeout(HANG) {
                Ok(()) => {}
                Err(RecvTimeoutError::Timeout) => watched.exit_with_hang(),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    });
    let tokio = match host {
        Host::CurrentThreadTokio => Some(Builder::new_current_thread().enable_all().build()),
        Host::MultiThreadTokio => {
            Some(Builder::new_multi_thread().worker_threads(4).enable_all().build())
        }
        Host::Pool | Host::SeededSchedule => None,
    };
    let tokio = tokio.map(Result::unwrap);

    let base = debug::stats().live_coroutines;
    for first in seeds.clone().step_by(BATCH as usize) {
        let batch = first..seeds.end.min(first + BATCH);
        *progress.unfinished.lock().unwrap() = batch.clone().collect();
        let together = progress.clone().run_together(batch.clone());
        match (&tokio, host) {
            (Some(tokio), _) => tokio.block_on(tokio.spawn(together)).unwrap(),
            (None, Host::Pool) => run_blocking(together),
            (None, _) => batch.clone().for_each(|seed| progress.run_scheduled(seed)),
        }
        assert_live_count_returns_to(base, &batch);
        heartbeat.send(()).unwrap();
    }

    let mut reports = progress.reports.lock().unwrap();
    let count = reports.len();
    reports.sort_by_key(String::len);
    reports.truncate(3);
    assert!(
        count == 0,
        "{count} programs broke a promise. The shortest:\n\n{}",
        reports.join("\n")
    );
}

/// The count is a sum over threads, so it may lag for a moment.
fn assert_live_count_returns_to(base: usize, batch: &Range<u64>) {
    let start = Instant::now();
    while debug::stats().live_coroutines != base {
        assert!(start.elapsed() < HANG / 4, "seeds {batch:?} left coroutines\n{}", debug::dump());
        thread::yield_now();
    }
}
