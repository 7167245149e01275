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
//! # The names that most programs need
//!
//! | Name | What it does |
//! |---|---|
//! | [`try_scope`] | Runs children, and waits for them. The first `Err` cancels the rest |
//! | [`scope`] | The same, for children that return no errors |
//! | [`spawn`](Spawner::spawn) | Starts a child, whose value you await |
//! | [`launch`](Spawner::launch) | Starts a child that has no value |
//! | [`Job`] | Cancels or joins a child |
//! | [`OwnedScope`] | Keeps a service's children, which fail alone, and shuts them down |
//! | [`draining`] | Returns when that shutdown begins |
//! | [`try_join`] | Waits for all of a few futures, or for the first error |
//! | [`race`] | Waits for the first of a few futures |
//! | [`fan_out`] | Works through a list, a few items at a time |
//! | [`delay`] | Sleeps |
//! | [`with_timeout`] | Cancels a future after a time, and waits for its cleanup |
//! | [`finally`] | Runs cleanup that may await, however its body ends |
//! | [`non_cancellable`] | Finishes a step that has begun |
//! | [`blocking`] | Makes a call that blocks its thread |
//! | [`channel::bounded`] | Passes values from many senders to many receivers |
//! | [`select::select`] | Waits for the first of several channels or futures |
//! | [`flow::Flow`] | Transforms values over time |
//! | [`retry::Backoff`] | Tries again |
//! | [`#[coscope::test]`](macro@test) | Runs a test in virtual time |
//!
//! A *coroutine* is a task of coscope's, and a `Job` is its handle. Cancelling one drops its future
//! at its next suspension, once the scopes and cleanup inside it have ended; it is then said to have
//! *unwound*. Cancellation is not an error value, so nothing can swallow it.
//!
//! # The rest, by purpose
//!
//! | To | Use |
//! |---|---|
//! | Let children fail alone | [`supervisor_scope`], [`try_supervisor_scope`], [`FailureHandler`] |
//! | Run a child that never ends by itself | [`Spawner::launch_background`] |
//! | Take results as they finish, or restart a child that fails | [`children`] |
//! | Run futures side by side | [`join`], [`race_ok`], [`in_parallel`] |
//! | Give a child one end of a channel | [`Spawner::produce`], [`Spawner::actor`] |
//! | Broadcast events or state | [`flow::MutableSharedFlow`], [`flow::MutableStateFlow`] |
//! | Lock, limit or cache | [`sync`] |
//! | Tick, or read the clock and the deadline | [`time`] |
//! | Release a resource, or clean up in other ways | [`using`], [`cleanup`], [`defer_cancellation`] |
//! | Clean up in order when hyper or tokio drops a future | [`unwind_on_drop`], [`shutdown`] |
//! | Keep a stored future going across timeouts | [`resumable`] |
//! | Notice cancellation in a computation | [`is_active`], [`ensure_active`], [`yield_now`] |
//! | Compute elsewhere, or stop a blocking call | [`with_dispatcher`], [`interruptible`], [`abandon_on_cancel`] |
//! | Choose threads | [`Dispatcher`], [`ThreadPool`], [`MainLoop`], [`Executor`], [`PoolBuilder`] |
//! | Await a callback | [`suspend_cancellable`], [`CompletableDeferred`] |
//! | Pass values down | [`Context`], [`with_context`] |
//! | Search for races | [`test::explore_schedules`] |
//! | See what a process waits for | [`debug::dump`], [`traced`] |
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

// What serves only threads is compiled for the browser too, and left to the linker, so that it needs no `cfg`.
#![cfg_attr(target_family = "wasm", allow(unused, unreachable_pub))]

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
    CleanupOutput, Lease, Resumable, TimedOut, UnwindOnDrop, defer_cancellation, ensure_active,
    finally, in_parallel, is_active, non_cancellable, resumable, unwind_on_drop, using,
    with_context, with_dispatcher, with_timeout, yield_now,
};
pub use combine::{
    FanOut, JoinBranches, RaceBranches, fan_out, fan_out_stream, join, race, race_ok, try_join,
};
pub use coscope_macros::{test, traced};
pub use dispatch::{Executor, Task};
pub use interop::{Continuation, NeverResumed, suspend_cancellable};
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
    draining, global_scope, policy, scope, shutdown, supervisor_scope, try_scope,
    try_supervisor_scope,
};
#[doc(inline)]
pub use time::delay;

sys::with_threads! {
    pub use block::blocking;
    pub use coscope_macros::main;
    pub use dispatch::{InstallError, MainLoop, PoolBuilder, PoolError, ThreadPool};
    #[cfg(feature = "signal")]
    pub use interop::shutdown_signal;
    pub use interop::{CancelHook, Interrupt, Interrupted, abandon_on_cancel, interruptible};
    pub use scope::run_blocking;
}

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
        retries: "docs/retries.md",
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
