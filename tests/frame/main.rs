//! What cancellation waits for, what it spares, and what a foreign drop leaves.

#[path = "../support/mod.rs"]
mod support;

mod borrowing;
mod foreign_drop;
mod holds;
mod nested_block_on;
mod panics;
mod promises;
