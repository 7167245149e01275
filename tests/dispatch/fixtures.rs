//! Counting and naming threads.

use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, OnceLock};
use std::thread;

use coscope::{Dispatcher, Spawner, run_blocking, scope};
use futures_util::FutureExt;

use crate::support::{ms, panic_message, within_time_limit};

pub(crate) const WORKER: &str = "coscope-worker";

pub(crate) fn thread_name() -> String {
    thread::current().name().unwrap_or("unnamed").to_owned()
}

pub(crate) fn in_real_time(test: impl AsyncFnOnce() + Send + 'static) {
    within_time_limit(|| run_blocking(test()));
}

pub(crate) fn panic_of<T>(call: impl FnOnce() -> T) -> String {
    panic_message(async { call() }).now_or_never().unwrap()
}

pub(crate) fn wait_until(condition: impl Fn() -> bool) {
    while !condition() {
        thread::sleep(ms(1));
    }
}

/// Blocks the threads of its visitors until it is opened.
#[derive(Default)]
pub(crate) struct Gate {
    arrived: AtomicUsize,
    opened: OnceLock<()>,
}

impl Gate {
    /// Launches `visitors` on each dispatcher, and waits for `expected` of them to arrive.
    pub(crate) fn crowd(
        s: &Spawner,
        dispatchers: &[Dispatcher],
        visitors: usize,
        expected: usize,
    ) -> Arc<Self> {
        let gate = Arc::new(Self::default());
        for dispatcher in dispatchers.iter().cycle().take(visitors * dispatchers.len()) {
            // The pool relieves a thread of `cpu` that sleeps, so those compute.
            let (gate, computes) = (gate.clone(), format!("{dispatcher:?}") == "cpu");
            s.with(dispatcher.clone()).launch(async move {
                gate.arrived.fetch_add(1, SeqCst);
                while computes && gate.opened.get().is_none() {
                    thread::yield_now();
                }
                gate.opened.wait();
            });
        }
        wait_until(|| gate.arrived.load(SeqCst) >= expected);
        gate
    }

    /// Gives the number that were blocked at once.
    pub(crate) fn open(&self) -> usize {
        // Time for a visitor that should not get in.
        thread::sleep(ms(50));
        let blocked = self.arrived.load(SeqCst);
        self.opened.set(()).unwrap();
        blocked
    }
}

/// Checks that `dispatchers` together run exactly `limit` of 200 blocking coroutines each.
#[track_caller]
pub(crate) fn assert_parallelism(dispatchers: &[Dispatcher], limit: usize) {
    let blocked = run_blocking(scope(async |s| Gate::crowd(&s, dispatchers, 200, limit).open()));
    assert_eq!(blocked, limit, "{dispatchers:?}");
}

pub(crate) fn cores() -> usize {
    thread::available_parallelism().unwrap().get()
}
