//! Ways in and out: callbacks, blocking calls, signals and tokens.

#[path = "../support/mod.rs"]
mod support;

mod blocking_calls;
mod continuations;
#[cfg(feature = "signal")]
mod signals;
#[cfg(feature = "tokio-util")]
mod tokens;
