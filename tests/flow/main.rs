//! Flows, in virtual time unless a test needs real threads.

#[path = "../support/siblings.rs"]
mod siblings;
#[path = "../support/mod.rs"]
mod support;

mod buffering;
mod clock;
mod combinations;
mod concurrent;
mod contexts;
mod emitting;
mod endings;
mod executors;
mod fixtures;
mod handing_over;
mod hot;
mod joining;
mod local;
mod losing_nothing;
mod reading;
mod several_at_once;
mod steps;
mod stopping_cleanly;
mod unwinding;
