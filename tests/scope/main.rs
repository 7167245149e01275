//! Scopes, their children, and their owners.

#[path = "../support/mod.rs"]
mod support;

mod completable;
mod lifetimes;
mod owners;
mod scopes;
mod shutdown;
mod starting;
mod supervision;
mod threads;
