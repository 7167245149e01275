//! Timeouts, shields and resources, and what blocks cost.

#[path = "../support/mod.rs"]
mod support;

mod allocations;
mod dropped_handlers;
mod resources;
mod shields;
mod sizes;
mod timeouts;
