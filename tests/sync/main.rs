//! Locks and the single-flight cache.

#[path = "../support/mod.rs"]
mod support;

mod locks;
mod single_flight;
