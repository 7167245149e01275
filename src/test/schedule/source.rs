//! Finding the line of a test's own code in a backtrace, which stable Rust gives only as text.

use std::backtrace::Backtrace;

/// The innermost line that is not in coscope, the standard library or a published crate. `None` in a build
/// with no debug information.
pub(super) fn users_line(backtrace: &Backtrace) -> Option<String> {
    let text = backtrace.to_string().replace('\\', "/");
    let mut lines = text
        .lines()
        .filter_map(|line| line.trim_start().strip_prefix("at "))
        .filter(|line| line.contains(".rs:"))
        .peekable();
    // It was captured in this folder, which shows where coscope's source is.
    let own = lines.peek()?.split_once("test/schedule/").map(|(own, _)| own);
    let is_library = |line: &str| {
        own.is_some_and(|own| line.starts_with(own))
            || ["/rustc/", "/rustlib/", "/registry/src/"].iter().any(|part| line.contains(part))
    };
    lines.find(|line| !is_library(line)).map(|line| line.trim_start_matches("./").to_owned())
}
