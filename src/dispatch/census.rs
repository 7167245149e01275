//! Counting the threads and tokio tasks that are not coscope's, for the warnings.

use std::sync::OnceLock;

use super::{hosted, pool};
use crate::inspect::{CENSUS, Census, Outsiders, WorkerProgress};
use crate::sys::thread_probe::ThreadProbe;
use crate::sys::tokio::{self, Id};

/// The first thread to use coscope, unless that was one of tokio's.
static FIRST_THREAD: OnceLock<ThreadProbe> = OnceLock::new();

pub(super) fn install() {
    CENSUS.get_or_init(|| {
        if !tokio::is_in_task() {
            FIRST_THREAD.get_or_init(ThreadProbe::this_thread);
        }
        Census { outsiders, awake_workers }
    });
}

/// A thread with no name of its own has that of the one which started it. So a name tells nothing of threads
/// that run the application's code, which are counted instead.
fn is_helper(thread: ThreadProbe) -> bool {
    let runs_others =
        |name: &str| ["worker", "tokio", "aband"].iter().any(|it| name.starts_with(it));
    thread
        .name()
        .is_none_or(|name| name.strip_prefix("coscope-").is_some_and(|it| !runs_others(it)))
}

fn outsiders() -> Option<Outsiders> {
    let hosts = hosted::runtimes().into_iter();
    let hosts =
        hosts.filter_map(|it| Some((it.tokio.clone()?, it.base_env().executor.tokio_tasks())));
    let (mut tokio_tasks, mut workers) = (0, pool::load().threads);
    for (runtime, own_tasks) in hosts.chain(tokio::started_side_runtime()) {
        tokio_tasks += runtime.metrics().num_alive_tasks().saturating_sub(own_tasks);
        workers +=
            if tokio::is_multi_thread(&runtime) { runtime.metrics().num_workers() } else { 0 };
    }
    let threads: Vec<_> = ThreadProbe::all()?.filter(|&thread| !is_helper(thread)).collect();
    let is_main = |&it: &&ThreadProbe| it.is_main() || Some(it) == FIRST_THREAD.get();
    let main_threads = threads.iter().filter(is_main).count();
    Some(Outsiders { tokio_tasks, threads: threads.len().checked_sub(workers)?, main_threads })
}

fn awake_workers(runtime: Id) -> Option<Vec<WorkerProgress>> {
    let mut hosts = hosted::runtimes().into_iter().filter_map(|it| it.tokio.clone());
    let metrics = hosts.find(|it| it.id() == runtime).filter(tokio::is_multi_thread)?.metrics();
    let progress =
        |i| (i, metrics.worker_park_unpark_count(i), metrics.worker_total_busy_duration(i));
    Some((0..metrics.num_workers()).map(progress).filter(|(_, parks, _)| parks % 2 == 0).collect())
}
