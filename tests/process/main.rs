//! What belongs to the whole process. Each test runs in a process of its own.

#[path = "../support/mod.rs"]
mod support;

mod default_handler;
mod root;

/// Runs the calling test again in a new process, where this calls `test`. Gives that process's
/// standard error, or `None` inside it.
fn in_own_process(test: impl Future<Output = ()> + Send + 'static) -> Option<String> {
    support::own_process::run_with(&[], || coscope::run_blocking(test))
}
