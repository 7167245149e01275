//! What every layer stands on: the standard library (or loom's model of it), tokio, and a few
//! small tools.

pub(crate) mod callee;
pub(crate) mod give_way;
pub(crate) mod list;
#[cfg(any(test, not(coscope_loom)))]
mod lock;
mod per_thread;
pub(crate) mod pinned_slice;
pub(crate) mod stalls;
pub(crate) mod sync;
pub(crate) mod tally;
pub(crate) mod thread_probe;
pub(crate) mod tokio_bridge;
pub(crate) mod trampoline;
pub(crate) mod unwind;

/// The cores that this process may use, going by its affinity mask and its cgroup.
pub(crate) fn cores() -> usize {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// How many ways to split a structure that every thread uses, so that few threads share a part.
pub(crate) fn shards() -> usize {
    (cores() * 4).min(256)
}

/// A waker that unparks `thread`.
pub(crate) fn unparker(thread: std::thread::Thread) -> std::task::Waker {
    struct Unpark(std::thread::Thread);

    impl std::task::Wake for Unpark {
        fn wake(self: std::sync::Arc<Self>) {
            self.0.unpark();
        }
    }

    std::sync::Arc::new(Unpark(thread)).into()
}
