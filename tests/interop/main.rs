//! Ways in and out: callbacks, blocking calls, signals and tokens.

#[path = "../support/mod.rs"]
mod support;

mod blocking_calls;
mod continuations;
#[cfg(all(feature = "signal", unix))]
mod signals;
#[cfg(feature = "tokio-util")]
mod tokens;
