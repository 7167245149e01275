//! What a dump says of one coroutine.

use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::time::Duration;

#[cfg(feature = "serde")]
use super::json;
use super::{Function, Timings, Wait};
use crate::job::Name;
use crate::job::{JobId, Site, describe};

/// One coroutine in a [`Dump`](crate::debug::Dump). It displays as its name, id and launch site.
///
/// Besides jobs there are two kinds of these: cleanup whose owner was dropped, and a scope or block
/// that a task of tokio's is running.
#[derive(Clone, Debug)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
pub struct Coroutine {
    #[cfg_attr(feature = "serde", serde(serialize_with = "json::number"))]
    pub(crate) id: JobId,
    #[cfg_attr(feature = "serde", serde(serialize_with = "json::optional_number"))]
    pub(crate) parent: Option<JobId>,
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(crate) depth: usize,
    #[cfg_attr(feature = "serde", serde(serialize_with = "json::optional_text"))]
    pub(crate) name: Option<Name>,
    #[cfg_attr(feature = "serde", serde(serialize_with = "json::text"))]
    pub(crate) launch_site: Site,
    #[cfg_attr(feature = "serde", serde(serialize_with = "json::text"))]
    pub(crate) dispatcher: Arc<str>,
    pub(crate) state: CoroutineState,
    pub(crate) cancelled: bool,
    #[cfg_attr(
        feature = "serde",
        serde(rename = "time_left_ms", serialize_with = "json::optional_millis")
    )]
    pub(crate) time_left: Option<Duration>,
    pub(crate) waits: Vec<Wait>,
    #[cfg_attr(feature = "serde", serde(serialize_with = "json::list"))]
    pub(crate) calls: Arc<[&'static Function]>,
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "json::is_default"))]
    pub(crate) background: bool,
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "json::is_default"))]
    pub(crate) restarts: u64,
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "json::is_default"))]
    pub(crate) last_failure: Option<String>,
    #[cfg_attr(feature = "serde", serde(skip_serializing_if = "Option::is_none"))]
    pub(crate) timings: Option<Timings>,
    /// The outermost of its own nodes that is cancelled.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) unwinding: Option<JobId>,
    /// Whether it is in a scope whose end its parent waits for.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) is_awaited: bool,
    /// A scope of its own, whose body has returned `Err` and whose children go on.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) failed_scope: Option<(JobId, Site)>,
    /// The coroutine whose task polls it, if it is borrowed.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) host: Option<JobId>,
    /// How many more wakers it and its borrowed children have given out than their waits account for. They
    /// are with futures that a dump cannot see, such as the other branches of another crate's `join!`.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) unseen_wakers: i64,
    /// Whether it is an `OwnedScope` or a `CompletableDeferred`.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) is_bodiless: bool,
    /// What polls it, if coscope does not.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) caller: Option<Caller>,
    /// The task on another dispatcher that is running its code.
    #[cfg_attr(feature = "serde", serde(skip))]
    pub(super) hop: Option<JobId>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Caller {
    /// One that is in `run_blocking`.
    Thread,
    TokioTask,
    /// Such as tokio's `block_on`.
    Other,
}

impl Coroutine {
    /// Its [`Job::id`](crate::Job::id).
    pub fn id(&self) -> JobId {
        self.id
    }

    /// The coroutine that launched it, if that is in the dump.
    pub fn parent(&self) -> Option<JobId> {
        self.parent
    }

    /// The name in its context.
    pub fn name(&self) -> Option<&str> {
        self.name.as_ref().map(Name::as_str)
    }

    /// Where it was launched.
    pub fn launch_site(&self) -> &'static Location<'static> {
        self.launch_site
    }

    /// The name of the dispatcher that runs it now, or `caller` if it runs in its caller's task or
    /// thread.
    pub fn dispatcher(&self) -> &str {
        &self.dispatcher
    }

    /// Whether it is running.
    pub fn state(&self) -> CoroutineState {
        self.state
    }

    /// Whether it was cancelled or has failed, and so is unwinding.
    pub fn is_cancelled(&self) -> bool {
        self.cancelled
    }

    /// Whether it is a background child, which its scope cancels once the others have ended.
    pub fn is_background(&self) -> bool {
        self.background
    }

    /// How often it has [restarted](crate::children::restarting) its work.
    pub fn restarts(&self) -> u64 {
        self.restarts
    }

    /// The report of the failure that last made it restart.
    pub fn last_failure(&self) -> Option<&str> {
        self.last_failure.as_deref()
    }

    /// How long until the earliest timeout around it, or inside it, expires.
    pub fn time_left(&self) -> Option<Duration> {
        self.time_left
    }

    /// Where its time has gone, including that on other dispatchers. `None` unless somebody
    /// [watches](crate::debug::watch).
    pub fn timings(&self) -> Option<Timings> {
        self.timings
    }

    /// What it is suspended on: one for each branch of a `join` or a `race`, up to eight.
    pub fn waits(&self) -> &[Wait] {
        &self.waits
    }

    /// The [`traced`](crate::traced) functions that it is in, from the outermost.
    pub fn calls(&self) -> &[&'static Function] {
        &self.calls
    }
}

impl fmt::Display for Coroutine {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(f, self.name.as_ref(), self.id, self.launch_site)
    }
}

/// Whether a [`Coroutine`] is running.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[cfg_attr(feature = "serde", derive(serde::Serialize))]
#[cfg_attr(feature = "serde", serde(rename_all = "snake_case"))]
pub enum CoroutineState {
    /// It has not taken its first step.
    #[doc(alias = "CREATED")]
    New,
    /// It waits for something to happen.
    Suspended,
    /// It has been woken, and waits for a thread.
    Ready,
    /// A thread is in its code: computing, or blocked.
    Running,
}

impl fmt::Display for CoroutineState {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::New => "new",
            Self::Suspended => "suspended",
            Self::Ready => "ready",
            Self::Running => "running",
        })
    }
}
