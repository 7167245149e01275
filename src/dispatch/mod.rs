//! The executors behind dispatchers, and the runtime that ties them to tokio and a clock.

mod carrier;
mod custom;
mod event_loop;
mod hosted;
mod main_loop;
mod pool;
mod runtime;
mod standby;
mod thread_pool;
mod unconfined;
mod view;

pub use custom::{Executor, Task};
pub(crate) use event_loop::{EventLoop, Idle, Park, new_local_task};
pub(crate) use hosted::queued_in_tokio;
pub use main_loop::{InstallError, MainLoop};
pub(crate) use pool::load as pool_load;
pub use pool::{PoolBuilder, PoolError};
pub(crate) use runtime::{Runtime, base_env, with_current_env};
pub use thread_pool::ThreadPool;

/// Lets other threads have the work that was waiting for this one, which is about to block.
pub(crate) fn prepare_to_block() {
    pool::without_slot();
    carrier::disembark();
}
