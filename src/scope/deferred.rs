//! Handles to children that return a value.

use std::fmt;
use std::future::poll_fn;
use std::marker::PhantomData;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::job::note_wait;
use crate::frame::{current, park};
use crate::job::{Ended, Job, Outcome, Output, Undelivered, is_err};

/// A [`Job`] with a value, in a [`scope`](crate::scope) or a [`try_scope`](crate::try_scope).
///
/// Awaiting it starts a lazy child and gives the plain value: if the child fails, so does the
/// scope, and the awaiter is cancelled.
///
/// # Panics
/// Awaiting panics if there is no value and the awaiter is not being cancelled: the child was
/// cancelled alone, or the awaiter is in cleanup, in `non_cancellable` or outside the scope. Use
/// [`outcome`](Self::outcome) there.
///
/// # Cancellation
/// Dropping the handle, or cancelling its awaiter, does not affect the child. Await `&mut deferred`
/// to keep the handle. If the value is an `Err` that nobody reads, the failure handler is told.
pub struct Deferred<T> {
    pub(super) output: Output<T>,
}

impl<T> Unpin for Deferred<T> {}

impl<T> Deferred<T> {
    #[inline]
    pub(super) fn new(output: Output<T>) -> Self {
        Self { output }
    }

    /// Waits for the child, and tells how it ended. An error or a panic's payload has gone to the
    /// scope.
    ///
    /// # Cancellation
    /// The child is not affected.
    pub fn outcome(mut self) -> impl Future<Output = Outcome<T>> + Unpin {
        poll_fn(move |cx| self.poll_finished(cx).map(|()| outcome(self.output.take(), &self)))
    }

    #[inline]
    pub(crate) fn poll_finished(&mut self, cx: &Context<'_>) -> Poll<()> {
        self.0.start();
        note_wait(self.output.poll_finished(cx), &self.0, cx)
    }

    #[cold]
    fn no_value(&self, cx: &Context<'_>) -> Poll<T> {
        let ending = match valueless::<T, _>(self, || ()) {
            Outcome::Cancelled(cancelled) => format!("was {cancelled}"),
            _ => "failed".to_owned(),
        };
        assert!(
            current::is_about_to_be_dropped(),
            "{} has no value, because it {ending}. Await its `outcome()` to handle that",
            **self,
        );
        park(cx)
    }
}

/// A cancelled child's value does not count, even if its body returned one.
#[inline]
fn counted<T>(ended: Ended<T>, job: &Job) -> Ended<T> {
    let ended = ended.filter(|result| result.is_err() || !job.is_cancelled());
    if matches!(&ended, Some(Ok(value)) if is_err(value)) {
        job.0.take_unread().into_iter().for_each(Undelivered::dismiss);
    }
    ended
}

/// How `job` ended, given what it left for its handle.
pub(super) fn outcome<T>(ended: Ended<T>, job: &Job) -> Outcome<T> {
    match counted(ended, job) {
        Some(Ok(value)) => Outcome::Completed(value),
        _ => valueless(job, || ()),
    }
}

/// Like [`outcome`], for a job whose failure was kept for its handle.
pub(super) fn supervised_outcome<T, E: 'static>(ended: Ended<T>, job: &Job) -> Outcome<T, E> {
    match counted(ended, job) {
        Some(Ok(value)) => Outcome::Completed(value),
        Some(Err(failure)) => failure.receive().map_or_else(Outcome::Panicked, Outcome::Failed),
        None => valueless(job, || already_taken(job)),
    }
}

#[cold]
fn valueless<T, E>(job: &Job, error: impl FnOnce() -> E) -> Outcome<T, E> {
    match job.0.outcome() {
        Outcome::Completed(()) => already_taken(job),
        Outcome::Failed(()) => Outcome::Failed(error()),
        Outcome::Panicked(panic) => Outcome::Panicked(panic),
        Outcome::Cancelled(cancelled) => Outcome::Cancelled(cancelled),
    }
}

fn already_taken(job: &Job) -> ! {
    panic!("the result of {job} was already taken")
}

impl<T> Future for Deferred<T> {
    type Output = T;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let this = self.get_mut();
        ready!(this.poll_finished(cx));
        match counted(this.output.take(), this) {
            Some(Ok(value)) => Poll::Ready(value),
            _ => this.no_value(cx),
        }
    }
}

impl<T> Deref for Deferred<T> {
    type Target = Job;

    #[inline]
    fn deref(&self) -> &Job {
        self.output.job()
    }
}

impl<T> fmt::Debug for Deferred<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&**self, f)
    }
}

/// A [`Job`] with a result, under a supervisor. Awaiting it starts a lazy child, and gives its
/// [`Outcome`]. If the handle is dropped with a failure unread, the failure handler gets it.
///
/// # Cancellation
/// Dropping the handle, or cancelling its awaiter, does not affect the child. Await `&mut deferred`
/// to keep the handle.
pub struct SupervisedDeferred<T, E> {
    deferred: Deferred<T>,
    error: PhantomData<fn() -> E>,
}

impl<T, E> SupervisedDeferred<T, E> {
    pub(crate) fn new(deferred: Deferred<T>) -> Self {
        Self { deferred, error: PhantomData }
    }

    pub(crate) fn into_inner(self) -> Deferred<T> {
        self.deferred
    }
}

impl<T, E: 'static> Future for SupervisedDeferred<T, E> {
    type Output = Outcome<T, E>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let deferred = &mut self.get_mut().deferred;
        deferred.poll_finished(cx).map(|()| supervised_outcome(deferred.output.take(), deferred))
    }
}

impl<T, E> Deref for SupervisedDeferred<T, E> {
    type Target = Job;

    fn deref(&self) -> &Job {
        &self.deferred
    }
}

impl<T, E> fmt::Debug for SupervisedDeferred<T, E> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.deferred, f)
    }
}
