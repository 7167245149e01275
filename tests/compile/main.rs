//! Everyday code that must compile in a `Send` task, with no turbofish and no `Box::pin`.

#[path = "../support/mod.rs"]
mod support;

mod auto_traits;
mod coordination;
mod everyday;
mod flows;
mod needs_threads;
