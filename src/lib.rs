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
//! | Give a component background work | [`OwnedScope`], [`Spawner::launch_background`] |
//! | Take results as they finish, or restart a child that fails | [`children`] |
//! | Try again, or hedge a slow call | [`retry::Backoff`] |
//! | Run a few futures side by side | [`join`], [`try_join`], [`race`], [`race_ok`] |
//! | Work through a list, a few at a time | [`fan_out`], [`in_parallel`] |
//! | Pass values between coroutines | [`channel`], [`select`], [`Spawner::produce`], [`Spawner::actor`] |
//! | Transform values over time | [`flow`], [`flow::MutableSharedFlow`], [`flow::MutableStateFlow`] |
//! | Share state | [`sync::Mutex`], [`sync::RwLock`], [`sync::Semaphore`], [`sync::RateLimiter`], [`sync::SingleFlight`] |
//! | Wait, or limit time | [`delay`], [`with_timeout`], [`time::Ticker`] |
//! | Clean up | [`finally`], [`using`], [`cleanup`], [`shutdown`] |
//! | Keep a stored future going across timeouts | [`resumable`] |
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
//! Only `serde` is on by default.
//!
//! | Feature | Adds |
//! |---|---|
//! | `serde` | The JSON and HTML views of a dump, and `Serialize` for it |
//! | `signal` | `shutdown_signal`, for Ctrl-C and `SIGTERM`, and `debug::dump_on_signal` |
//! | `test-util` | In [tests](mod@test), tokio's timers follow the virtual clock and its tasks take part |
//! | `tokio-util` | `until_token` and `with_token`, for `CancellationToken` |
//! | `tower` | `ScopeLayer`, `UnwindOnDropLayer` and `debug::DumpService` |
//! | `tracing` | Children inherit the current span, unless their context has `NoSpan` |

mod block;
pub mod channel;
pub mod children;
mod combine;
pub mod debug;
mod dispatch;
pub mod flow;
mod frame;
mod inspect;
mod interop;
mod job;
pub mod retry;
mod scope;
pub mod select;
pub mod sync;
mod sys;
pub mod test;
pub mod time;
mod timer;
mod wait;

/// More kinds of cleanup, beside [`finally`] and [`using`].
pub mod cleanup {
    pub use crate::block::{finally_local, finally_with_outcome, using_pooled};
}

pub use block::{
    CleanupOutput, Lease, Resumable, TimedOut, UnwindOnDrop, blocking, defer_cancellation,
    ensure_active, finally, in_parallel, is_active, non_cancellable, resumable, unwind_on_drop,
    using, with_context, with_dispatcher, with_timeout, yield_now,
};
pub use combine::{
    FanOut, JoinBranches, RaceBranches, fan_out, fan_out_stream, join, race, race_ok, try_join,
};
pub use coscope_macros::{main, test, traced};
pub use dispatch::{Executor, InstallError, MainLoop, PoolBuilder, PoolError, Task, ThreadPool};
#[cfg(feature = "signal")]
pub use interop::shutdown_signal;
pub use interop::{
    CancelHook, Continuation, Interrupt, Interrupted, NeverResumed, abandon_on_cancel,
    interruptible, suspend_cancellable,
};
#[cfg(feature = "tower")]
pub use interop::{ScopeLayer, ScopeService, UnwindOnDropLayer, UnwindOnDropService};
#[cfg(feature = "tokio-util")]
pub use interop::{until_token, with_token};
#[cfg(feature = "tracing")]
pub use job::NoSpan;
pub use job::{
    CancelCause, Cancelled, CompletionCallback, Context, Dispatcher, Failure, FailureHandler, Job,
    JobId, JobState, Name, Outcome, Panic, Start, ThreadBound,
};
pub use scope::{
    AwaitAll, CompletableDeferred, CompletableJob, Deferred, OwnedScope, Scope, SharedDeferred,
    Spawner, Stragglers, SupervisedDeferred, SupervisorScope, TryScope, Unstructured, await_all,
    draining, global_scope, policy, run_blocking, scope, shutdown, supervisor_scope, try_scope,
    try_supervisor_scope,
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
        tutorial: "docs/tutorial.md",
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
