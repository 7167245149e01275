//! Timeouts, shields and resources, and what blocks cost.

#[path = "../support/mod.rs"]
mod support;

mod allocations;
mod cleanup;
mod dropped_handlers;
mod resources;
mod shields;
mod sizes;
mod timeouts;
mod unread_errors;
