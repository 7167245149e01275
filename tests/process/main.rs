//! What belongs to the whole process. Each test runs in a process of its own.

#[path = "../support/mod.rs"]
mod support;

mod default_handler;
mod root;

use std::process::Command;

/// Runs the calling test again in a new process, where this calls `test`. Gives that process's
/// standard error, or `None` inside it.
fn in_own_process(test: impl Future<Output = ()> + Send + 'static) -> Option<String> {
    const INSIDE: &str = "COSCOPE_TEST_OWN_PROCESS";
    if std::env::var_os(INSIDE).is_some() {
        support::within_time_limit(|| coscope::run_blocking(test));
        return None;
    }
    let thread = std::thread::current();
    let output = Command::new(std::env::current_exe().unwrap())
        .args([thread.name().expect("a test's thread has its name"), "--exact", "--nocapture"])
        .env(INSIDE, "1")
        .output()
        .unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|s| String::from_utf8(s).unwrap());
    assert!(output.status.success() && stdout.contains(" 1 passed"), "{stdout}{stderr}");
    Some(stderr)
}
