//! Locks and the single-flight cache.

#[path = "../support/heap.rs"]
mod heap;
#[path = "../support/mod.rs"]
mod support;

mod locks;
mod single_flight;
