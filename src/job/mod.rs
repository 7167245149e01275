//! The job tree and its cancel frames.
//!
//! Every coroutine, scope, timeout and shield is a [`Node`] in one tree, and there are two kinds:
//!
//! - a *task* owns its future and is polled by an executor;
//! - a [`Frame`] is owned by a future, and polled by whatever polls that future.
//!
//! Either kind wraps a future in a cancel frame ([`drive`]), and finishes only after its children.
//! A frame that is being polled from inside its parent is a *hold* on that parent.

mod activity;
pub(crate) mod budget;
mod cancel;
mod drive;
mod env;
mod failure;
mod frame;
mod frameless;
mod handle;
mod outcome;
mod raw;
mod root;
mod state;
mod vigil;
mod watch;

#[cfg(all(test, coscope_loom))]
mod models;

pub(crate) use activity::{Doing, Waiting, note_call};
pub(crate) use drive::{Body, Ended, park};
pub(crate) use env::{Env, Host, Times};
pub use failure::Failure;
pub(crate) use failure::{ErrorValue, Undelivered};
pub(crate) use frame::Frame;
pub(crate) use frameless::poll_frameless;
pub(crate) use handle::describe;
pub use handle::{CompletionCallback, Job, JobId, JobState};
pub use outcome::{CancelCause, Cancelled, Outcome, Panic};
pub(crate) use raw::{
    Birth, BorrowedChild, Inbox, Node, Output, Packed, Pigeonhole, Runnable, Site, Unpacked,
    current, new_local_task, new_task, provisional,
};
pub(crate) use root::Root;
pub(crate) use state::Flags;
pub(crate) use vigil::WILL_LOOK;
pub(crate) use watch::Finished;
