//! Results in the order that they come.

use std::fmt;
use std::future::poll_fn;
use std::ops::Deref;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::stream::{FuturesUnordered, Stream};

use crate::frame::current;
use crate::job::{Job, Waiting, budget};
use crate::scope::{Deferred, SupervisedDeferred};

/// A growing set of handles to children, which gives their results as they finish, at a constant cost each.
/// It is also a [`Stream`] of them.
///
/// The children belong to their scope, so dropping the set does not affect them.
///
/// ```
/// use coscope::children::ChildSet;
/// use coscope::{delay, scope};
/// use std::time::Duration;
///
/// async fn visit(page: u64) -> u64 {
///     delay(Duration::from_millis(page)).await;
///     page
/// }
///
/// # coscope::test::run_test(scope(async |s| {
/// let mut visits: ChildSet<_> = [30, 10].map(|page| s.spawn(visit(page))).into_iter().collect();
/// let mut order = Vec::new();
/// while let Some(page) = visits.join_next().await {
///     if page == 10 {
///         visits.push(s.spawn(visit(5)));
///     }
///     order.push(page);
/// }
/// assert_eq!(order, [10, 5, 30]);
/// # }));
/// ```
#[doc(alias = "JoinSet", alias = "FuturesUnordered")]
pub struct ChildSet<H>(FuturesUnordered<Entry<H>>);

/// What a [`ChildSet`] holds: a [`Deferred`], which gives its child's value, or a [`SupervisedDeferred`], which
/// gives its [`Outcome`](crate::Outcome).
pub trait ChildHandle: Future + Deref<Target = Job> + Unpin {
    /// `None` for a child that has nothing to give.
    #[doc(hidden)]
    fn poll_result(&mut self, cx: &mut Context<'_>) -> Poll<Option<Self::Output>> {
        Pin::new(self).poll(cx).map(Some)
    }
}

impl<T, E: 'static> ChildHandle for SupervisedDeferred<T, E> {}

impl<T> ChildHandle for Deferred<T> {
    fn poll_result(&mut self, cx: &mut Context<'_>) -> Poll<Option<T>> {
        ready!(self.poll_finished(cx));
        if self.0.was_cancelled_alone() {
            Poll::Ready(None)
        } else {
            Pin::new(self).poll(cx).map(Some)
        }
    }
}

struct Entry<H>(H);

impl<H: ChildHandle> Future for Entry<H> {
    type Output = Option<H::Output>;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        self.0.poll_result(cx)
    }
}

impl<H: ChildHandle> ChildSet<H> {
    /// An empty set.
    pub fn new() -> Self {
        Self(FuturesUnordered::new())
    }

    /// Adds a child, and starts it if it is lazy.
    pub fn push(&mut self, child: H) {
        child.start();
        self.0.push(Entry(child));
    }

    /// Waits for the next child to finish, and gives what awaiting its handle would. `None` if the set is
    /// empty. A [`Deferred`] whose child was cancelled on its own has no value, and is passed over.
    ///
    /// # Cancellation
    /// No result is taken, and the children are not affected.
    pub fn join_next(&mut self) -> impl Future<Output = Option<H::Output>> + Unpin {
        poll_fn(|cx| Pin::new(&mut *self).poll_next(cx))
    }

    /// The children whose results have not been taken, in no order.
    pub fn jobs(&self) -> impl Iterator<Item = &Job> {
        self.0.iter().map(|entry| &*entry.0)
    }

    /// How many results have not been taken.
    pub fn len(&self) -> usize {
        self.0.len()
    }

    /// Whether every result has been taken.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl<H: ChildHandle> Stream for ChildSet<H> {
    type Item = H::Output;

    fn poll_next(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<H::Output>> {
        loop {
            ready!(budget::spend(cx));
            match Pin::new(&mut self.0).poll_next(cx) {
                Poll::Ready(Some(None)) => {}
                Poll::Ready(result) => return Poll::Ready(result.flatten()),
                // It waits for any of them, and not for the one that was polled last.
                Poll::Pending => return (current::note(Waiting::Select), Poll::Pending).1,
            }
        }
    }
}

impl<H: ChildHandle> Default for ChildSet<H> {
    fn default() -> Self {
        Self::new()
    }
}

impl<H: ChildHandle> Extend<H> for ChildSet<H> {
    fn extend<I: IntoIterator<Item = H>>(&mut self, children: I) {
        children.into_iter().for_each(|child| self.push(child));
    }
}

impl<H: ChildHandle> FromIterator<H> for ChildSet<H> {
    fn from_iter<I: IntoIterator<Item = H>>(children: I) -> Self {
        let mut set = Self::new();
        set.extend(children);
        set
    }
}

impl<H> fmt::Debug for ChildSet<H> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("ChildSet").field("len", &self.0.len()).finish()
    }
}
