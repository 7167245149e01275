//! Jobs that have no body, and end when they are told to.

use std::convert::Infallible;
use std::fmt::{self, Debug};
use std::ops::Deref;
use std::panic::Location;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::task::Wake;

use super::SharedDeferred;
use super::deferred::supervised_outcome;
use super::shared::Source;
use crate::frame::current;
use crate::job::{Edge, Group, Job, Kind, Node, NodeOptions, OnFailure, Undelivered};
use crate::sys::send::Send;

/// A [`Job`] whose result is supplied from outside, on any thread. The first of
/// [`complete`](Self::complete), [`fail`](Self::fail) and [`cancel`](Job::cancel) wins.
///
/// It has no parent. When its last clone is dropped it is cancelled, so that its awaiters, who hold
/// a [`deferred`](Self::deferred), never wait for a result that cannot come.
///
/// ```
/// use coscope::CompletableDeferred;
///
/// # coscope::run_blocking(async {
/// let answer = CompletableDeferred::new();
/// let waiting = answer.deferred();
/// std::thread::spawn(move || answer.complete(42));
/// assert_eq!(waiting.await.ok(), Some(42));
/// # });
/// ```
pub struct CompletableDeferred<T, E = Infallible> {
    gate: Arc<Gate>,
    deferred: SharedDeferred<T, E>,
}

/// A [`CompletableDeferred`] without a value, for signalling that something is done.
pub type CompletableJob<E = Infallible> = CompletableDeferred<(), E>;

/// Lets one party finish the job. It is also the job's waker, so the last completer must break that cycle.
struct Gate {
    group: Group,
    claimed: AtomicBool,
    completers: AtomicUsize,
}

impl Gate {
    fn claim(&self) -> bool {
        !self.claimed.swap(true, Ordering::SeqCst)
    }
}

impl Wake for Gate {
    /// Nothing polls the job, so its cancellation has to finish it.
    fn wake(self: Arc<Self>) {
        if self.claim() {
            self.group.try_finish();
        }
    }
}

impl<T> CompletableDeferred<T> {
    /// One that cannot fail.
    #[track_caller]
    pub fn new() -> Self {
        Self::fallible()
    }
}

impl<T, E: Debug + Send + 'static> CompletableDeferred<T, E> {
    /// One that can [`fail`](Self::fail) with an `E`.
    #[track_caller]
    pub fn fallible() -> Self {
        let site = Location::caller();
        let group = current::with_env(|env| {
            let options = NodeOptions::new(Kind::Owned, Edge::subscriber(false), site, Some(env));
            Group::new(None, &NodeOptions { on_failure: OnFailure::KeepForHandle, ..options })
        });
        let job = Job(group.node().clone());
        let gate = Arc::new(Gate { group, claimed: false.into(), completers: 1.into() });
        gate.group.suspend(&gate.clone().into());
        Self { gate, deferred: SharedDeferred::new(job, Source::Given(None), supervised_outcome) }
    }

    /// Finishes it with `value`. Returns whether this call decided how it ends.
    pub fn complete(&self, value: T) -> bool {
        self.settle(|_| Ok(value)) && !self.is_cancelled()
    }

    /// Finishes it with `error`, which goes to the failure handler if nobody reads it. Returns
    /// whether this call decided how it ends.
    #[doc(alias = "completeExceptionally")]
    pub fn fail(&self, error: E) -> bool {
        self.settle(|node| {
            Err(Undelivered::error(Box::new(error), node.origin(node.shared_env().as_deref())))
        })
    }

    fn settle(&self, result: impl FnOnce(&Node) -> Result<T, Undelivered>) -> bool {
        let (won, group) = (self.gate.claim(), &self.gate.group);
        if won {
            self.deferred.give(group.node().route(Some(result(group.node()))));
            group.try_finish();
        }
        won
    }

    /// A handle for awaiting the result.
    pub fn deferred(&self) -> SharedDeferred<T, E> {
        self.deferred.clone()
    }
}

impl<T> Default for CompletableDeferred<T> {
    #[track_caller]
    fn default() -> Self {
        Self::new()
    }
}

impl<T, E> Clone for CompletableDeferred<T, E> {
    fn clone(&self) -> Self {
        self.gate.completers.fetch_add(1, Ordering::SeqCst);
        Self { gate: self.gate.clone(), deferred: self.deferred.clone() }
    }
}

impl<T, E> Drop for CompletableDeferred<T, E> {
    fn drop(&mut self) {
        if self.gate.completers.fetch_sub(1, Ordering::SeqCst) > 1 {
            return;
        }
        if !self.is_finished() {
            self.deferred.note_drop();
            self.gate.group.close();
        }
        self.gate.group.discard_mail();
    }
}

impl<T, E> Deref for CompletableDeferred<T, E> {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.deferred
    }
}

impl<T, E> Debug for CompletableDeferred<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        Debug::fmt(&self.deferred, f)
    }
}
