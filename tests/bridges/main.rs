//! Ways in and out: callbacks, blocking calls, tokens, foreign drops and shutdown.

#[path = "../support/mod.rs"]
mod support;

mod blocking_calls;
mod completable;
mod continuations;
mod dropped_handlers;
mod shutdown;
#[cfg(all(feature = "signal", unix))]
mod signals;
#[cfg(feature = "tokio-util")]
mod tokens;

use support::own_process;
