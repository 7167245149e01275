//! Joins, races and fan-out.

#[path = "../support/mod.rs"]
mod support;

mod branches;
mod fan_out;
