//! Locks, limits and the single-flight cache.

#[path = "../support/heap.rs"]
mod heap;
#[path = "../support/siblings.rs"]
mod siblings;
#[path = "../support/mod.rs"]
mod support;

mod failing_holders;
mod locks;
mod rate_limiter;
mod rw_lock;
mod single_flight;
