//! One result for many awaiters.

use std::fmt;
use std::ops::Deref;
use std::pin::Pin;
use std::sync::{Arc, OnceLock};
use std::task::{Context, Poll, ready};

use crate::job::{Job, Outcome, budget};
use crate::platform::sync::Mutex;
use crate::scope::{Deferred, SupervisedDeferred};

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
    place: Option<u64>,
}

struct Shared<T, E> {
    job: Job,
    source: Mutex<Deferred<T>>,
    read: fn(&mut Deferred<T>) -> Outcome<T, E>,
    outcome: OnceLock<Outcome<T, E>>,
}

impl<T, E> SharedDeferred<T, E> {
    fn new(source: Deferred<T>, read: fn(&mut Deferred<T>) -> Outcome<T, E>) -> Self {
        let (job, outcome) = (Job::clone(&source), OnceLock::new());
        Self {
            shared: Arc::new(Shared { job, source: Mutex::new(source), read, outcome }),
            place: None,
        }
    }

    /// The outcome, if the child has finished.
    #[doc(alias = "getCompleted")]
    pub fn get(&self) -> Option<&Outcome<T, E>> {
        let Shared { job, source, read, outcome } = &*self.shared;
        job.is_finished().then(|| outcome.get_or_init(|| read(&mut source.lock())))
    }
}

impl<T> Deferred<T> {
    /// A handle for many awaiters.
    pub fn shared(self) -> SharedDeferred<T> {
        SharedDeferred::new(self, Self::read_outcome)
    }
}

impl<T, E: 'static> SupervisedDeferred<T, E> {
    /// A handle for many awaiters.
    pub fn shared(self) -> SharedDeferred<T, E> {
        SharedDeferred::new(self.into_inner(), Deferred::read_supervised)
    }
}

impl<T: Clone, E: Clone> Future for SharedDeferred<T, E> {
    type Output = Outcome<T, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let this = self.get_mut();
        if this.is_finished() {
            ready!(budget::spend(cx));
        }
        this.start();
        ready!(this.shared.job.0.poll_finished(cx, &mut this.place));
        Poll::Ready(this.get().expect("it has finished").clone())
    }
}

impl<T, E> Clone for SharedDeferred<T, E> {
    fn clone(&self) -> Self {
        Self { shared: self.shared.clone(), place: None }
    }
}

impl<T, E> Deref for SharedDeferred<T, E> {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.shared.job
    }
}

impl<T, E> Drop for SharedDeferred<T, E> {
    fn drop(&mut self) {
        self.0.leave(self.place);
    }
}

impl<T, E> fmt::Debug for SharedDeferred<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}
