//! The test kit itself: its clock, its verdicts and its explorers.

#[path = "../support/mod.rs"]
mod support;

mod clock;
mod explorers;
mod flows;
mod races;
mod real_threads;
mod verdicts;
#[cfg(feature = "test-util")]
mod with_tokio;

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Duration;

const HOUR: Duration = Duration::from_secs(3600);

/// Checks that `test` panics, and that its message has each of `parts`. Gives the message.
#[track_caller]
fn assert_fails<T>(parts: &[&str], test: impl FnOnce() -> T) -> String {
    let payload = catch_unwind(AssertUnwindSafe(test)).err().expect("it should have failed");
    let text = payload.downcast_ref::<&str>().map(|text| text.to_string());
    let message: String = text.or_else(|| payload.downcast_ref().cloned()).unwrap();
    for part in parts {
        assert!(message.contains(part), "{part:?} is not in:\n{message}");
    }
    message
}
