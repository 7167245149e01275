//! Structured concurrency for async Rust, on the model of Kotlin's coroutines.
//!
//! A scope owns its children: it does not return until they have ended, the first failure cancels
//! the rest and reaches the caller, and cleanup may await. It works unchanged inside a tokio
//! application, or on its own pool through [`run_blocking`].
//!
//! ```
//! use coscope::{delay, try_scope, with_timeout};
//! use std::{io, time::Duration};
//!
//! async fn fetch(what: &str) -> io::Result<String> {
//!     delay(Duration::from_millis(10)).await;
//!     Ok(what.to_uppercase())
//! }
//!
//! #[coscope::main]
//! async fn main() -> io::Result<()> {
//!     let both = try_scope(async |s| -> io::Result<_> {
//!         let stats = s.spawn(fetch("stats"));
//!         let alerts = s.spawn(fetch("alerts"));
//!         Ok((stats.await, alerts.await))
//!     });
//!     let (stats, alerts) = with_timeout(Duration::from_secs(2), both).await??;
//!     assert_eq!((&*stats, &*alerts), ("STATS", "ALERTS"));
//!     Ok(())
//! }
//! ```
//!
//! | To | Use |
//! |---|---|
//! | Run children and wait for them | [`scope`], [`try_scope`], [`supervisor_scope`], [`try_supervisor_scope`] |
//! | Give a component background work | [`OwnedScope`] |
//! | Run a few futures side by side | [`join`], [`try_join`], [`race`], [`race_ok`] |
//! | Work through a list, a few at a time | [`fan_out`], [`in_parallel`] |
//! | Pass values between coroutines | [`channel`], [`select`], [`Spawner::produce`], [`Spawner::actor`] |
//! | Transform values over time | [`flow`], [`flow::MutableSharedFlow`], [`flow::MutableStateFlow`] |
//! | Share state | [`sync::Mutex`], [`sync::Semaphore`], [`sync::SingleFlight`] |
//! | Wait, or limit time | [`delay`], [`with_timeout`], [`time::Ticker`] |
//! | Clean up | [`finally`], [`using`], [`shutdown`] |
//! | Put off cancellation | [`non_cancellable`], [`defer_cancellation`] |
//! | Notice cancellation in a computation | [`is_active`], [`ensure_active`], [`yield_now`] |
//! | Block, or compute elsewhere | [`blocking`], [`with_dispatcher`], [`interruptible`], [`abandon_on_cancel`] |
//! | Choose threads | [`Dispatcher`], [`ThreadPool`], [`MainLoop`], [`Executor`], [`PoolBuilder`] |
//! | Await a callback | [`suspend_cancellable`], [`CompletableDeferred`] |
//! | Survive a client's disconnect | [`unwind_on_drop`] |
//! | Stop a service | [`OwnedScope::shutdown`], [`draining`] |
//! | Pass values down | [`Context`], [`with_context`] |
//! | Test in virtual time | [`test::run_test`], [`test::explore_schedules`] |
//! | See what a process waits for | [`debug::dump`], [`traced`] |
//!
//! Cancelling a coroutine drops its future at its next suspension, after the scopes and cleanup
//! inside it have ended. It is not an error value, so nothing can swallow it.
//!
//! # Cargo features
//!
//! None is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `signal` | `shutdown_signal`, for Ctrl-C and `SIGTERM`, and `debug::dump_on_signal` |
//! | `tokio-util` | `until_token` and `with_token`, for `CancellationToken` |
//! | `tower` | `ScopeLayer`, `UnwindOnDropLayer` and `debug::DumpService` |
//! | `tracing` | Children inherit the current span, unless their context has `NoSpan` |

mod bridge;
pub mod channel;
mod context;
pub mod debug;
mod dispatch;
pub mod flow;
mod inspect;
mod job;
mod platform;
mod scope;
pub mod select;
pub mod sync;
pub mod test;
pub mod time;
mod timer;
mod wait;

#[cfg(feature = "signal")]
pub use bridge::shutdown_signal;
pub use bridge::{
    CancelHook, CompletableDeferred, CompletableJob, Continuation, Interrupt, Interrupted,
    NeverResumed, SharedDeferred, abandon_on_cancel, interruptible, suspend_cancellable,
};
#[cfg(feature = "tower")]
pub use bridge::{ScopeLayer, ScopeService, UnwindOnDropLayer, UnwindOnDropService};
#[cfg(feature = "tokio-util")]
pub use bridge::{until_token, with_token};
#[cfg(feature = "tracing")]
pub use context::NoSpan;
pub use context::{Context, Dispatcher, FailureHandler, Name, ThreadBound};
pub use coscope_macros::{main, test, traced};
pub use dispatch::{Executor, InstallError, MainLoop, PoolBuilder, PoolError, Task, ThreadPool};
pub use job::{
    CancelCause, Cancelled, CompletionCallback, Failure, Job, JobId, JobState, Outcome, Panic,
};
pub use scope::{
    AwaitAll, CleanupOutput, Deferred, FanOut, JoinBranches, Lease, OwnedScope, RaceBranches,
    Scope, Spawner, Start, Stragglers, SupervisedDeferred, SupervisorScope, TimedOut, TryScope,
    Unstructured, UnwindOnDrop, await_all, blocking, defer_cancellation, draining, ensure_active,
    fan_out, fan_out_stream, finally, global_scope, in_parallel, is_active, join, non_cancellable,
    policy, race, race_ok, run_blocking, scope, shutdown, supervisor_scope, try_join, try_scope,
    try_supervisor_scope, unwind_on_drop, using, with_context, with_dispatcher, with_timeout,
    yield_now,
};
#[doc(inline)]
pub use time::delay;

/// Runs the code in the README and the guide as tests.
#[cfg(all(doctest, feature = "signal", feature = "tower"))]
mod guide {
    macro_rules! pages {
        ($($page:ident: $path:literal,)*) => {$(
            #[doc = include_str!(concat!("../", $path))]
            mod $page {}
        )*};
    }

    pages! {
        readme: "README.md",
        scopes: "docs/scopes.md",
        cancellation: "docs/cancellation.md",
        dispatchers: "docs/dispatchers.md",
        channels: "docs/channels.md",
        flows: "docs/flows.md",
        testing: "docs/testing.md",
        diagnosis: "docs/diagnosis.md",
        compiler_errors: "docs/compiler-errors.md",
        from_tokio: "docs/from-tokio.md",
        from_kotlin: "docs/from-kotlin.md",
        rejected: "tests/compile/rejected.md",
    }
}
