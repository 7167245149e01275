//! Coroutines on real threads: the shared pool, and tokio's runtimes.

#[path = "../support/mod.rs"]
mod support;

mod everywhere;
mod pool;
mod scale;
mod with_tokio;

use std::sync::{Mutex, PoisonError};
use std::time::{Duration, Instant};

use tokio::runtime::{Builder, Runtime};

/// Runs a test while no other does, since they share the pool, the process root and the allocator.
fn alone<T: Send + 'static>(test: impl FnOnce() -> T + Send + 'static) -> T {
    static TURN: Mutex<()> = Mutex::new(());
    let _turn = TURN.lock().unwrap_or_else(PoisonError::into_inner);
    support::within_time_limit(test)
}

#[derive(Clone, Copy, Debug)]
enum Host {
    RunBlocking,
    MultiThread,
    CurrentThread,
    Paused,
}

impl Host {
    fn tokio(self) -> Runtime {
        let mut builder = match self {
            Self::MultiThread => Builder::new_multi_thread(),
            _ => Builder::new_current_thread(),
        };
        let paused = matches!(self, Self::Paused);
        builder.worker_threads(2).enable_all().start_paused(paused).build().unwrap()
    }

    /// Runs `test` [`alone`], under tokio as a task.
    fn run(self, test: impl Future<Output = ()> + Send + 'static) {
        alone(move || match self {
            Self::RunBlocking => coscope::run_blocking(test),
            _ => self.tokio().block_on(async { tokio::spawn(test).await.unwrap() }),
        });
    }
}

fn cpu_slots() -> usize {
    std::thread::available_parallelism().unwrap().get().max(2)
}

/// Keeps this thread from other work until `done`.
#[track_caller]
fn block_until(done: impl Fn() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < Duration::from_secs(30), "it never happened");
        std::thread::sleep(Duration::from_micros(200));
    }
}
