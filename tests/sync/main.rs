//! Locks, limits and the single-flight cache.

#[path = "../support/heap.rs"]
mod heap;
#[path = "../support/mod.rs"]
mod support;

mod locks;
mod rate_limiter;
mod rw_lock;
mod single_flight;
