//! Starting a program that was built for the same target as the test.

use std::ffi::OsStr;
use std::process::Command;

/// It goes through the emulator that `COSCOPE_TEST_RUNNER` names, if any.
pub(crate) fn command(program: impl AsRef<OsStr>) -> Command {
    let Some(runner) = std::env::var_os("COSCOPE_TEST_RUNNER") else {
        return Command::new(program);
    };
    let mut command = Command::new(runner);
    command.arg(program);
    command
}
