//! The retry policy, on calls. Flows have theirs in `tests/flow`.

#[path = "../support/mod.rs"]
mod support;

mod calls;
mod hedging;
