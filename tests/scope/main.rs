//! Scopes, their children, and their owners.

#[path = "../support/mod.rs"]
mod support;

mod background;
mod child_sets;
mod completable;
mod lifetimes;
mod owners;
mod restarts;
mod scopes;
mod shutdown;
mod starting;
mod supervision;
mod threads;
