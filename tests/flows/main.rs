//! Cold flows, in virtual time unless a test needs real threads.

#[path = "../support/mod.rs"]
mod support;

mod buffering;
mod clock;
mod contexts;
mod emitting;
mod endings;
mod executors;
mod fixtures;
mod handing_over;
mod joining;
mod reading;
mod several_at_once;
mod steps;
mod stopping_cleanly;
mod unwinding;
