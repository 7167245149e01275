//! The executors behind dispatchers, and the runtime that ties them to tokio and a clock.

mod event_loop;
mod hosted;
mod pool;
mod runtime;

pub(crate) use event_loop::{EventLoop, Idle, Park, new_local_task};
pub(crate) use pool::without_slot;
pub(crate) use runtime::{Runtime, base_env, with_current_env};
