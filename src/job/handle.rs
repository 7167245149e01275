//! The public handle to a job.

use std::cell::Cell;
use std::fmt;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use super::watch::Extra;
use super::{CancelCause, Cancelled, Name, Node, Outcome, Site};
use crate::sys::send::{self, Send};
use crate::sys::sync::const_thread_local;

/// Tells jobs apart. No two in a process share one.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct JobId(pub(super) u64);

impl JobId {
    /// Threads take ids in blocks, so that launching touches no process-wide counter.
    #[inline]
    pub(crate) fn next() -> Self {
        const BLOCK: u64 = 4096;
        static BLOCKS: AtomicU64 = AtomicU64::new(0);
        const_thread_local! {
            static NEXT: Cell<u64> = Cell::new(0);
        }
        NEXT.with(|next| {
            if next.get().is_multiple_of(BLOCK) {
                next.set(BLOCKS.fetch_add(1, Ordering::Relaxed) * BLOCK + 1);
            }
            Self(next.replace(next.get() + 1))
        })
    }

    pub(crate) fn new(number: u64) -> Option<Self> {
        (number != 0).then_some(Self(number))
    }

    /// Its low half, which is never zero.
    #[inline]
    pub(crate) fn short(self) -> u32 {
        self.0 as u32
    }

    /// The number that it displays as, and that a dump's JSON has.
    #[inline]
    pub fn get(self) -> u64 {
        self.0
    }
}

impl fmt::Display for JobId {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(&self.0, f)
    }
}

/// Where a job is in its life.
///
/// | State | `is_active` | `is_finished` | `is_cancelled` |
/// |---|---|---|---|
/// | `New` | | | |
/// | `Active`, `Completing` | yes | | |
/// | `Cancelling` | | | yes |
/// | `Cancelled`, `Failed` | | yes | yes |
/// | `Completed` | | yes | |
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum JobState {
    /// It is lazy, and nobody has started it.
    New,
    /// Its body is queued, running or suspended.
    Active,
    /// Its body has returned, and it waits for the cleanup of futures that it dropped.
    Completing,
    /// It was cancelled or has failed, and is unwinding.
    Cancelling,
    /// It was cancelled, and has finished.
    Cancelled,
    /// It returned an error or panicked, and has finished.
    Failed,
    /// It returned a value, and has finished.
    Completed,
}

/// A handle to a coroutine, for watching and cancelling it.
///
/// The coroutine belongs to its scope, so dropping a handle does not stop it. The exception is a
/// [lazy](crate::Start::Lazy) job that never started, which is cancelled with its last handle.
#[derive(PartialEq, Eq)]
pub struct Job(pub(crate) Node);

impl Job {
    /// The job's id.
    pub fn id(&self) -> JobId {
        self.0.id()
    }

    /// The name in the job's context.
    pub fn name(&self) -> Option<Name> {
        self.0.shared_env()?.context.get().cloned()
    }

    /// Where the job was launched.
    pub fn launch_site(&self) -> &'static Location<'static> {
        self.0.site()
    }

    /// The job's state at this moment.
    pub fn state(&self) -> JobState {
        let state = self.0.state();
        match (state.is_finished(), state.is_cancelled()) {
            (true, _) if state.has_failed() => JobState::Failed,
            (true, true) => JobState::Cancelled,
            (true, false) => JobState::Completed,
            (false, true) => JobState::Cancelling,
            (false, false) if state.is_unstarted() => JobState::New,
            (false, false) if state.is_detached() || state.is_draining() => JobState::Completing,
            (false, false) => JobState::Active,
        }
    }

    /// Whether it has started, and is neither cancelled nor finished.
    pub fn is_active(&self) -> bool {
        matches!(self.state(), JobState::Active | JobState::Completing)
    }

    /// Whether it and all its descendants have ended, in whatever way.
    #[doc(alias = "isCompleted")]
    pub fn is_finished(&self) -> bool {
        self.0.is_finished()
    }

    /// Whether it was cancelled or has failed. It may still be unwinding.
    pub fn is_cancelled(&self) -> bool {
        self.0.is_cancelled()
    }

    /// How it ended, if it has finished.
    #[doc(alias = "getCompletionExceptionOrNull")]
    pub fn try_outcome(&self) -> Option<Outcome> {
        self.is_finished().then(|| self.0.outcome())
    }

    /// The job whose scope launched this one. A finished job has none.
    pub fn parent(&self) -> Option<Self> {
        self.0.lineage().skip(1).find(is_job).map(Self)
    }

    /// The unfinished jobs that were launched in this job's scopes.
    pub fn children(&self) -> Vec<Self> {
        Self::nearest(self.0.children())
    }

    /// The topmost unfinished jobs among `nodes` and their descendants.
    pub(crate) fn nearest(nodes: Vec<Node>) -> Vec<Self> {
        let mut jobs = Vec::new();
        Node::walk(nodes, |node| {
            if is_job(node) && !node.is_finished() {
                jobs.push(Self::of(node.clone()));
            }
            !is_job(node)
        });
        jobs
    }

    /// Starts a [lazy](crate::Start::Lazy) job. Returns whether this call did.
    pub fn start(&self) -> bool {
        self.0.start()
    }

    /// Cancels the job and its descendants, and does not wait for them.
    ///
    /// They all read as cancelled when this returns, unless they are in the [background](crate::Spawner::launch_background)
    /// or another thread is still in the middle of cancelling them. Each stops at its next suspension outside cleanup and `non_cancellable`
    /// blocks, and then runs its cleanup. The job's parent and siblings are not affected. A
    /// lazy job that never started has finished when this returns, unless it is borrowed, or local
    /// to another thread: only its own scope or thread can drop that.
    pub fn cancel(&self) {
        self.0.cancel_promptly(CancelCause::Requested.into());
    }

    /// Like [`cancel`](Self::cancel), with a reason that [`Cancelled::reason`] shows. The first
    /// cancellation is the one that counts.
    pub fn cancel_with(&self, reason: impl Into<Arc<str>>) {
        let reason = Some(reason.into());
        self.0.cancel_promptly(Cancelled { cause: CancelCause::Requested, reason });
    }

    /// Cancels the job's [`children`](Self::children) that are not in cleanup or a
    /// `non_cancellable` block. The job stays active, and can launch more.
    pub fn cancel_children(&self) {
        self.0.cancel_child_jobs();
    }

    /// Calls `callback` once, when the job has finished; at once if it already has.
    ///
    /// Callbacks run in order of registration, on whichever thread finishes the job, and should
    /// not block. One that panics is reported to the failure handler and changes nothing else.
    #[doc(alias = "invokeOnCompletion")]
    pub fn on_completion(
        &self,
        callback: impl FnOnce(Outcome) + Send + 'static,
    ) -> CompletionCallback {
        let key = self.0.call_when_finished(send::boxed_once(callback));
        CompletionCallback { node: self.0.clone(), key }
    }
}

fn is_job(node: &Node) -> bool {
    node.kind().is_job()
}

impl Job {
    /// Another handle to `node`.
    #[inline]
    pub(crate) fn of(node: Node) -> Self {
        if node.state().is_unstarted() {
            node.with_extra(|extra| extra.more_handles += 1);
        }
        Self(node)
    }
}

impl Clone for Job {
    fn clone(&self) -> Self {
        Self::of(self.0.clone())
    }
}

impl Drop for Job {
    #[inline]
    fn drop(&mut self) {
        let was_last = |extra: &mut Extra| {
            extra.more_handles -= 1;
            extra.more_handles < 0
        };
        if self.0.state().is_unstarted() && self.0.with_extra(was_last) {
            self.0.cancel_if_unstarted();
        }
    }
}

pub(crate) fn describe(
    f: &mut fmt::Formatter<'_>,
    name: Option<&Name>,
    id: JobId,
    site: Site,
) -> fmt::Result {
    let name = name.map_or("coroutine", Name::as_str).escape_debug();
    write!(f, "{name}#{id} (launched at {site})")
}

impl fmt::Display for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        describe(f, self.name().as_ref(), self.id(), self.launch_site())
    }
}

impl fmt::Debug for Job {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{self}: {:?}", self.state())
    }
}

/// A callback that [`Job::on_completion`] registered. Dropping this leaves it registered.
#[doc(alias = "DisposableHandle")]
pub struct CompletionCallback {
    node: Node,
    key: Option<u64>,
}

impl CompletionCallback {
    /// Drops the callback without calling it, unless the job has already finished.
    #[doc(alias = "dispose")]
    pub fn remove(self) {
        self.node.unwatch(self.key);
    }
}

impl fmt::Debug for CompletionCallback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CompletionCallback").field("job", &self.node.id()).finish()
    }
}
