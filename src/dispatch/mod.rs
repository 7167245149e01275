//! The executors behind dispatchers, and the runtime that ties them to tokio and a clock.

mod custom;
mod ending;
mod event_loop;
mod exit;
mod hosted;
mod local;
mod main_loop;
mod next_task;
mod pool;
mod runner;
mod runtime;
mod thread_pool;
mod unconfined;
mod view;

pub use custom::{Executor, Task};
pub(crate) use ending::keep_open;
pub(crate) use event_loop::{EventLoop, Idle, Park, Queued};
pub(crate) use exit::as_possible_main;
pub(crate) use hosted::queued_in_tokio;
pub(crate) use local::LocalHome;
pub use main_loop::{InstallError, MainLoop};
pub use pool::{PoolBuilder, PoolError};
pub(crate) use pool::{beside_caller, load as pool_load};
pub(crate) use runtime::{default_env, default_now, standalone};
pub use thread_pool::ThreadPool;

/// Lets other threads have the work that was waiting for this one, which is about to block.
pub(crate) fn prepare_to_block() {
    pool::without_slot();
    runner::release_next_task();
}
