//! Waiting for many handles.

use std::mem;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::stream::{FuturesUnordered, StreamExt};

use super::{Deferred, SupervisedDeferred};
use crate::job::{Job, Outcome};

/// Starts any lazy children among `handles`, and waits for all their values, in the order given.
///
/// For [`Deferred`]s it gives a `Vec`, and panics where awaiting one would. For
/// [`SupervisedDeferred`]s it gives an [`Outcome`]: the `Vec`, or at once the first ending that is
/// not a value, while the other children go on. To get every outcome, use [`join`](crate::join).
///
/// # Cancellation
/// The children are not affected.
#[doc(alias = "awaitAll")]
#[must_use = "futures do nothing unless awaited"]
pub fn await_all<H: AwaitAll>(handles: impl IntoIterator<Item = H>) -> H::Future {
    let handles: Vec<_> = handles.into_iter().collect();
    for handle in &handles {
        handle.start();
    }
    H::await_all(handles)
}

/// The handles that [`await_all`] takes.
pub trait AwaitAll: Deref<Target = Job> + Sized {
    /// What `await_all` returns.
    type Future: Future;

    #[doc(hidden)]
    fn await_all(handles: Vec<Self>) -> Self::Future;
}

impl<T> AwaitAll for Deferred<T> {
    type Future = InOrder<T>;

    fn await_all(handles: Vec<Self>) -> InOrder<T> {
        InOrder { values: Vec::with_capacity(handles.len()), handles }
    }
}

pub struct InOrder<T> {
    handles: Vec<Deferred<T>>,
    values: Vec<T>,
}

impl<T> Unpin for InOrder<T> {}

impl<T> Future for InOrder<T> {
    type Output = Vec<T>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Vec<T>> {
        let Self { handles, values } = self.get_mut();
        // The last tends to finish last, so waiting for it first saves a wake for each of the rest.
        if let Some(last) = handles.last_mut() {
            ready!(last.poll_finished(cx));
        }
        while let Some(next) = handles.get_mut(values.len()) {
            values.push(ready!(Pin::new(next).poll(cx)));
        }
        handles.clear();
        Poll::Ready(mem::take(values))
    }
}

impl<T, E: 'static> AwaitAll for SupervisedDeferred<T, E> {
    type Future = UntilFailure<T, E>;

    fn await_all(handles: Vec<Self>) -> UntilFailure<T, E> {
        let values = handles.iter().map(|_| None).collect();
        let numbered = handles.into_iter().enumerate().map(|(i, handle)| Numbered(i, handle));
        UntilFailure { pending: numbered.collect(), values }
    }
}

struct Numbered<T, E>(usize, SupervisedDeferred<T, E>);

impl<T, E: 'static> Future for Numbered<T, E> {
    type Output = (usize, Outcome<T, E>);

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        Pin::new(&mut self.1).poll(cx).map(|outcome| (self.0, outcome))
    }
}

pub struct UntilFailure<T, E> {
    pending: FuturesUnordered<Numbered<T, E>>,
    values: Vec<Option<T>>,
}

impl<T, E> Unpin for UntilFailure<T, E> {}

impl<T, E: 'static> Future for UntilFailure<T, E> {
    type Output = Outcome<Vec<T>, E>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        while let Some((index, outcome)) = ready!(self.pending.poll_next_unpin(cx)) {
            match outcome {
                Outcome::Completed(value) => self.values[index] = Some(value),
                Outcome::Failed(error) => return Poll::Ready(Outcome::Failed(error)),
                Outcome::Panicked(panic) => return Poll::Ready(Outcome::Panicked(panic)),
                Outcome::Cancelled(why) => return Poll::Ready(Outcome::Cancelled(why)),
            }
        }
        Poll::Ready(Outcome::Completed(self.values.drain(..).flatten().collect()))
    }
}
