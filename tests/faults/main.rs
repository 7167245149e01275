//! What happens when the system, the host runtime or user code fails underneath a coroutine.

#[path = "../support/mod.rs"]
mod support;

mod blocked_workers;
mod exit;
mod lost_runtime;
#[cfg(target_os = "linux")]
mod one_cpu;
#[cfg(target_os = "linux")]
mod refused_threads;
mod wakers;
