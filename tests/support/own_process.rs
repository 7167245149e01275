//! Running the calling test again in a new process, for state that a process has only once.

use std::process::{Child, Output, Stdio};

use super::{runner, within_time_limit};

const CASE: &str = "COSCOPE_TEST_CASE";

/// Starts a process that calls `test`, with `variables` set and its standard streams piped. Gives
/// `None` inside that process. A test may call this once for each set of variables.
pub(crate) fn start(
    variables: &[(&str, &str)],
    test: impl FnOnce() + Send + 'static,
) -> Option<Child> {
    let case = format!("{variables:?}");
    if let Ok(running) = std::env::var(CASE) {
        if running == case {
            within_time_limit(test);
        }
        return None;
    }
    let mut command = runner::command(std::env::current_exe().unwrap());
    if cfg!(panic = "abort") {
        // Otherwise the harness starts yet another process, and has no thread with the test's name.
        command.args(["-Zunstable-options", "--force-run-in-process"]);
    }
    command.args([std::thread::current().name().unwrap(), "--exact", "--nocapture"]);
    command.env_remove("COSCOPE_CPU_THREADS").env_remove("COSCOPE_IO_THREADS");
    // Printing a backtrace can take long enough to be warned of, and hangs without address space.
    command.env("RUST_BACKTRACE", "0");
    command.env(CASE, case).envs(variables.iter().copied());
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    Some(command.spawn().unwrap())
}

/// Checks that the process exits, with its standard input still open, and that its test passed.
/// Gives its standard error.
pub(crate) fn finish(mut child: Child) -> String {
    let _open = child.stdin.take();
    let output = within_time_limit(|| child.wait_with_output().unwrap());
    let report = String::from_utf8_lossy(&output.stdout);
    let errors = errors_of(&output);
    let passed = output.status.success() && report.contains(" 1 passed");
    assert!(passed, "{}{report}{errors}", output.status);
    eprint!("{errors}");
    errors
}

/// Its standard error, without what Wine may add when a process exits with threads still running.
pub(crate) fn errors_of(output: &Output) -> String {
    let errors = String::from_utf8_lossy(&output.stderr);
    errors.split_inclusive('\n').filter(|line| !line.starts_with("wine client error")).collect()
}

pub(crate) fn run_with(
    variables: &[(&str, &str)],
    test: impl FnOnce() + Send + 'static,
) -> Option<String> {
    start(variables, test).map(finish)
}

pub(crate) fn run(test: impl FnOnce() + Send + 'static) {
    run_with(&[], test);
}
