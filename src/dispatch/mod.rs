//! The executors behind dispatchers, and the runtime that ties them to tokio and a clock.

#[cfg(target_family = "wasm")]
mod browser;
#[cfg(not(target_family = "wasm"))]
mod census;
mod custom;
#[cfg(not(target_family = "wasm"))]
mod ending;
mod event_loop;
#[cfg(not(target_family = "wasm"))]
mod exit;
#[cfg(not(target_family = "wasm"))]
mod hosted;
mod local;
#[cfg(not(target_family = "wasm"))]
mod local_set;
#[cfg(not(target_family = "wasm"))]
mod lone_wait;
#[cfg(not(target_family = "wasm"))]
mod main_loop;
#[cfg(not(target_family = "wasm"))]
mod next_task;
#[cfg(not(target_family = "wasm"))]
mod pool;
#[cfg(not(target_family = "wasm"))]
mod runner;
mod runtime;
#[cfg(not(target_family = "wasm"))]
mod thread_pool;
mod unconfined;
mod view;

#[cfg(target_family = "wasm")]
pub(crate) use browser::*;
pub use custom::{Executor, Task};
pub(crate) use event_loop::{EventLoop, Idle, Park, Queued};
pub(crate) use local::LocalHome;
pub(crate) use runtime::{default_env, default_now, standalone};

crate::sys::with_threads! {
    pub(crate) use ending::keep_open;
    use ending::look_for_end;
    pub(crate) use exit::as_possible_main;
    use hosted::env as hosted_env;
    pub(crate) use hosted::queued_in_tokio;
    use local_set::local_home;
    pub use main_loop::{InstallError, MainLoop};
    pub use pool::{PoolBuilder, PoolError};
    pub(crate) use pool::{beside_caller, load as pool_load};
    pub use thread_pool::ThreadPool;
}

/// What waits for the shared pool, and how busy that is.
#[derive(Default)]
pub(crate) struct Load {
    pub(crate) queued: usize,
    pub(crate) threads: usize,
    pub(crate) idle_threads: usize,
    pub(crate) io_running: usize,
    pub(crate) io_queued: usize,
}

/// Lets other threads have the work that was waiting for this one, which is about to block.
#[cfg(not(target_family = "wasm"))]
pub(crate) fn prepare_to_block() {
    pool::without_slot();
    runner::release_next_task();
}
