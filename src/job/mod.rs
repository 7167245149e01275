//! The job tree, and the context that is inherited down it. This is the part that threads share.
//!
//! A [`Node`] is either a *task*, which owns its future, or a [`Group`], which some other value owns: a
//! scope, for example. A node finishes only after the children that it awaits, and cancelling it marks
//! everything below, down to the shields. What a mark does to a future is the `frame` layer's subject.

mod activity;
pub(crate) mod budget;
mod cancel;
mod context;
mod dependents;
mod env;
mod failure;
mod handle;
#[cfg(all(test, coscope_loom))]
mod models;
mod options;
mod outcome;
mod placement;
mod raw;
mod root;
mod runtime;
mod state;
#[cfg(feature = "serde")]
pub(crate) mod tape;
pub(crate) mod timing;
mod unread;
mod watch;
mod watchdog;

pub(crate) use activity::{Doing, Noted, Waiting};
#[cfg(feature = "tracing")]
pub use context::NoSpan;
pub use context::{Context, Dispatcher, FailureHandler, Name, ThreadBound};
pub(crate) use context::{Execute, Executor, Limit, Ref, WakeReason, is_in_span};
pub(crate) use dependents::Children;
pub(crate) use env::Env;
pub use failure::Failure;
pub(crate) use failure::{Ended, ErrorValue, Origin, Split, Undelivered, erase};
pub(crate) use handle::describe;
pub use handle::{CompletionCallback, Job, JobId, JobState};
pub use options::Start;
pub(crate) use options::{Edge, Kind, NodeOptions, OnFailure, Site};
pub use outcome::{CancelCause, Cancelled, Outcome, Panic};
pub(crate) use placement::Placement;
pub(crate) use raw::{
    Body, Drive, Group, Inbox, Joiner, MaybeJoiner, NewTask, Node, Output, Runnable, Running,
    dispatched,
};
pub(crate) use root::Root;
pub(crate) use runtime::{Ending, Runtime};
pub(crate) use state::Snapshot;
pub(crate) use unread::{is_err, unread_error};
pub(crate) use watch::Finished;
pub(crate) use watchdog::{WILL_LOOK, expect_late_cycles};
