//! One result for many awaiters.

use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use super::deferred::{outcome, supervised_outcome};
use super::job::poll_job;
use super::{Deferred, SupervisedDeferred};
use crate::frame::Verdict;
use crate::job::{Ended, Finished, Job, Outcome, Output};
use crate::sys::sync::Mutex;

/// A handle that can be cloned and awaited any number of times. Each await starts a lazy child, and
/// gives a clone of its [`Outcome`]; a panic comes with its message only. If every clone is dropped
/// with a supervised failure unread, the failure handler gets it.
///
/// ```
/// # coscope::test::run_test(async {
/// coscope::scope(async |s| {
///     let config = s.spawn(async { "debug = true" }).shared();
///     for _ in 0..3 {
///         let config = config.clone();
///         s.launch(async { assert_eq!(config.await.ok(), Some("debug = true")) });
///     }
/// })
/// .await;
/// # });
/// ```
///
/// # Cancellation
/// Neither the child nor the other awaiters are affected.
pub struct SharedDeferred<T, E = ()> {
    shared: Arc<Shared<T, E>>,
    finished: Option<Finished>,
    has_paused: bool,
}

pub(super) enum Source<T> {
    Task(Output<T>),
    /// What a `CompletableDeferred` was given.
    Given(Ended<T>),
}

struct Shared<T, E> {
    job: Job,
    source: Mutex<Source<T>>,
    read: fn(Ended<T>, &Job) -> Outcome<T, E>,
    outcome: OnceLock<Outcome<T, E>>,
    /// Of the drop that left a `CompletableDeferred` with no result.
    verdict: OnceLock<Verdict>,
}

impl<T, E> SharedDeferred<T, E> {
    pub(super) fn new(
        job: Job,
        source: Source<T>,
        read: fn(Ended<T>, &Job) -> Outcome<T, E>,
    ) -> Self {
        let (source, outcome, verdict) = (Mutex::new(source), OnceLock::new(), OnceLock::new());
        let shared = Arc::new(Shared { job, source, read, outcome, verdict });
        Self { shared, finished: None, has_paused: false }
    }

    /// For the last handle that could have given it a result.
    pub(super) fn note_drop(&self) {
        Verdict::on_drop().map(|verdict| self.shared.verdict.get_or_init(|| verdict));
    }

    /// Only once, before its job finishes.
    pub(super) fn give(&self, ended: Ended<T>) {
        *self.shared.source.lock() = Source::Given(ended);
    }

    /// The outcome, if the child has finished.
    #[doc(alias = "getCompleted")]
    pub fn get(&self) -> Option<&Outcome<T, E>> {
        let Shared { job, source, read, outcome, .. } = &*self.shared;
        let take = || match &mut *source.lock() {
            Source::Task(output) => output.take(),
            Source::Given(ended) => ended.take(),
        };
        job.is_finished().then(|| outcome.get_or_init(|| read(take(), job)))
    }
}

impl<T> Deferred<T> {
    /// A handle for many awaiters.
    pub fn shared(self) -> SharedDeferred<T> {
        SharedDeferred::new(Job::clone(&self), Source::Task(self.output), outcome)
    }
}

impl<T, E: 'static> SupervisedDeferred<T, E> {
    /// A handle for many awaiters.
    pub fn shared(self) -> SharedDeferred<T, E> {
        SharedDeferred::new(
            Job::clone(&self),
            Source::Task(self.into_inner().output),
            supervised_outcome,
        )
    }
}

impl<T: Clone, E: Clone> Future for SharedDeferred<T, E> {
    type Output = Outcome<T, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        let job = &this.shared.job.0;
        ready!(poll_job(this.finished.get_or_insert_with(|| Finished::new(job.clone())), cx));
        if let Some(verdict) = this.shared.verdict.get() {
            ready!(verdict.poll_may_go_on(&mut this.has_paused, cx));
        }
        Poll::Ready(this.get().expect("it has finished").clone())
    }
}

impl<T, E> Clone for SharedDeferred<T, E> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), finished: None, has_paused: false }
    }
}

impl<T, E> Deref for SharedDeferred<T, E> {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.shared.job
    }
}

impl<T, E> fmt::Debug for SharedDeferred<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}
