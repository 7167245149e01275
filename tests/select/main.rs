//! Selecting among channels and futures.

#[path = "../support/mod.rs"]
mod support;

mod channels;
mod futures;
