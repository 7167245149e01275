//! What else runs in the process. Only the dispatchers can tell their own threads and tasks from others, so
//! they install the functions that do.

use std::sync::OnceLock;
use std::time::Duration;

use crate::sys::tokio::Id;

pub(crate) static CENSUS: OnceLock<Census> = OnceLock::new();

pub(crate) struct Census {
    /// `None` if the system does not list a process's threads.
    pub(crate) outsiders: fn() -> Option<Outsiders>,
    /// Those of a runtime that can replace a worker, as `block_in_place` has it do.
    pub(crate) awake_workers: fn(Id) -> Option<Vec<WorkerProgress>>,
}

/// What can run the application's code, apart from coroutines.
#[derive(Clone, Copy)]
pub(crate) struct Outsiders {
    pub(crate) tokio_tasks: usize,
    pub(crate) threads: usize,
    /// Those of the threads that stand for the program itself: the main one, and the first to use coscope.
    pub(crate) main_threads: usize,
}

/// A worker's index, and what it has reported of its parking and its time. It reports whenever it parks or
/// wakes, and after every few dozen polls.
pub(crate) type WorkerProgress = (usize, u64, Duration);

pub(super) fn outsiders() -> Option<Outsiders> {
    (CENSUS.get()?.outsiders)()
}
