//! Where coroutines run: the shared pool, views, threads of one's own and the UI thread.

#[path = "../support/mod.rs"]
mod support;

mod endings;
mod fixtures;
mod inheritance;
mod main_loop;
mod own_threads;
mod pool_sizes;
#[cfg(target_os = "linux")]
mod pool_threads;
#[cfg(feature = "tracing")]
mod spans;
mod unconfined;
mod views;

use support::own_process;
