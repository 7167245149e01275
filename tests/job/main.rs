//! Jobs: their states, cancellation, failures and context.

#[path = "../support/mod.rs"]
mod support;

mod cancellation;
mod context;
mod failures;
mod jobs;
