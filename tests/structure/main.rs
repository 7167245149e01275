//! The job tree: scopes, start modes, cancellation, time and context.

#[path = "../support/mod.rs"]
mod support;

mod branches;
mod cancellation;
mod context;
mod failures;
mod fixtures;
mod jobs;
mod owners;
mod scopes;
mod starting;
mod supervision;
mod threads;
mod timeouts;
mod timers;
