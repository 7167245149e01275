//! Counts for a metrics endpoint.

use crate::dispatch;
use crate::sys::tally;

/// Counts for the whole process. Each is read on its own, so they need not add up.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[non_exhaustive]
pub struct Stats {
    /// Jobs that have not finished.
    pub live_coroutines: usize,
    /// Coroutines that wait for a thread of `cpu`.
    pub cpu_queued: usize,
    /// Coroutines that wait for a place in `io`'s quota.
    pub io_queued: usize,
    /// Places in that quota that are in use.
    pub io_running: usize,
    /// Coroutines that wait for a worker of the application's tokio runtimes.
    pub tokio_queued: usize,
    /// Threads of the shared pool.
    pub threads: usize,
    /// Those that have nothing to do.
    pub idle_threads: usize,
}

/// Takes the counts. The cost follows the number of threads, not of coroutines.
pub fn stats() -> Stats {
    let pool = dispatch::pool_load();
    Stats {
        live_coroutines: tally::total(),
        cpu_queued: pool.queued,
        io_queued: pool.io_queued,
        io_running: pool.io_running,
        tokio_queued: dispatch::queued_in_tokio(),
        threads: pool.threads,
        idle_threads: pool.idle_threads,
    }
}
