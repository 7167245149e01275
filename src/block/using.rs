//! Acquire, use, release.

use std::fmt::{self, Debug};
use std::future::poll_fn;
use std::ops::{Deref, DerefMut};
use std::panic::Location;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use futures_util::TryFutureExt;

use super::shield::Shielded;
use super::{Diverges, Finally, raise};
use crate::frame::current;
use crate::job::{Outcome, Waiting, erase};
use crate::sys::send::Send;
use crate::sys::sync::Mutex;
use crate::sys::unwind;

/// Acquires a resource, lends it to `body`, and releases it, whatever happens in between.
///
/// `acquire` and `release` cannot be cancelled, so `release` runs exactly once if `acquire`
/// succeeded, and otherwise not at all. It is told how the body ended, and returns `()`, or a `Result` if it
/// may fail, as a commit does. The first error or panic is the result, and a later one goes to the failure handler.
///
/// ```
/// use coscope::using;
///
/// # struct Transaction;
/// # #[derive(Clone)] struct Pool;
/// # impl Pool { async fn begin(&self) -> Result<Transaction, String> { Ok(Transaction) } }
/// # impl Transaction {
/// #     async fn execute(&mut self, _: &str) -> Result<u64, String> { Ok(1) }
/// #     async fn commit(self) -> Result<(), String> { Ok(()) }
/// #     async fn rollback(self) -> Result<(), String> { Ok(()) }
/// # }
/// # coscope::test::run_test(async {
/// # let pool = &Pool;
/// let pool = pool.clone(); // `acquire` may outlive the caller, so it owns its data
/// let rows = using(
///     async move { pool.begin().await },
///     async |mut tx| tx.execute("DELETE FROM carts").await,
///     async |tx, outcome| if outcome.is_completed() { tx.commit().await } else { tx.rollback().await },
/// );
/// assert_eq!(rows.await, Ok(1));
/// # });
/// ```
///
/// # Panics
/// If the body succeeds while its [`Lease`] is still alive, for example in the value that it
/// returns. The release then runs when the lease is dropped. After an `Err` the release waits for the lease, so
/// that error must not own it, as the error of sending it to a closed channel would.
///
/// # Cancellation
/// A caller that is already cancelled acquires nothing. Otherwise it is as for
/// [`finally`](crate::finally), and the release waits until the lease has been dropped. For an `acquire` that
/// a timeout should cut short, use [`using_pooled`].
#[doc(alias = "use", alias = "bracket")]
#[track_caller]
pub fn using<R, T, E, Body, Release>(
    acquire: impl Future<Output = Result<R, E>> + Send + 'static,
    body: impl FnOnce(Lease<R>) -> Body,
    release: impl FnOnce(R, Outcome) -> Release + Send + 'static,
) -> impl Future<Output = Result<T, E>>
where
    R: Send + 'static,
    E: Debug + Send + 'static,
    Body: Future<Output = Result<T, E>>,
    Release: Future<Output: Released<E>> + Send + 'static,
{
    let cell = ResourceCell::new();
    let for_acquire = cell.clone();
    let acquire = acquire.map_ok(move |resource| for_acquire.fill(resource));
    let mut acquiring = Shielded::new(acquire, Location::caller(), erase);
    let acquired = poll_fn(move |cx| acquiring.poll(cx, erase).map(raise::<(), E>));
    lend(cell, acquired.map_ok(|()| None), body, release)
}

/// Like [`using`], for a resource that has to be waited for, such as a connection from a pool. A timeout can
/// cut that `wait` short, and it may borrow. Once it has given the resource, `release` is sure to run.
///
/// ```
/// use coscope::cleanup::using_pooled;
/// use coscope::{channel, with_timeout};
/// use std::time::Duration;
///
/// # coscope::test::run_test(async {
/// let (put_back, pool) = channel::bounded::<&str>(1);
/// let query = using_pooled(
///     pool.recv(),
///     async |connection| Ok(connection.len()),
///     async move |connection, _| put_back.send(connection).await.map_err(|refused| refused.closed),
/// );
/// assert!(with_timeout(Duration::from_secs(1), query).await.is_err()); // the pool is empty
/// # });
/// ```
///
/// For a step that must not be cut short, such as `BEGIN`, put a `using` in the body.
///
/// # Panics
/// As `using` does.
///
/// # Cancellation
/// `wait` is cancelled, and so must take nothing from the pool when it is. After it, as for `using`.
#[track_caller]
pub fn using_pooled<R, T, E, Body, Release>(
    wait: impl Future<Output = Result<R, E>>,
    body: impl FnOnce(Lease<R>) -> Body,
    release: impl FnOnce(R, Outcome) -> Release + Send + 'static,
) -> impl Future<Output = Result<T, E>>
where
    R: Send + 'static,
    E: Debug + Send + 'static,
    Body: Future<Output = Result<T, E>>,
    Release: Future<Output: Released<E>> + Send + 'static,
{
    lend(ResourceCell::new(), wait.map_ok(Some), body, release)
}

#[diagnostic::on_unimplemented(
    message = "this release must return `()` or `Result<(), {E}>`, and not `{Self}`"
)]
pub trait Released<E>: Sized {
    fn into_result(self) -> Result<(), E> {
        Ok(())
    }
}

impl<E> Released<E> for () {}

impl<E> Released<E> for Diverges {}

impl<E> Released<E> for Result<(), E> {
    fn into_result(self) -> Self {
        self
    }
}

/// `acquire` gives the resource, or leaves it in `cell`.
#[track_caller]
fn lend<R, T, E, Body, Release>(
    cell: Arc<ResourceCell<R>>,
    acquire: impl Future<Output = Result<Option<R>, E>>,
    body: impl FnOnce(Lease<R>) -> Body,
    release: impl FnOnce(R, Outcome) -> Release + Send + 'static,
) -> impl Future<Output = Result<T, E>>
where
    R: Send + 'static,
    E: Debug + Send + 'static,
    Body: Future<Output = Result<T, E>>,
    Release: Future<Output: Released<E>> + Send + 'static,
{
    let for_release = cell.clone();
    let work = acquire.and_then(|acquired| async move {
        let value = body(cell.lend(acquired)).await?;
        assert!(
            !cell.is_lent(),
            "the body of `using` returned while its `Lease` was still alive, so the resource \
             cannot be released: do not return the lease or store it outside"
        );
        Ok(value)
    });
    Finally::new(work, move |outcome| async move {
        match poll_fn(|cx| for_release.poll_returned(cx)).await {
            Some(resource) => release(resource, outcome).await.into_result(),
            None => Ok(()),
        }
    })
}

enum Place<R> {
    Nowhere,
    Here(R),
    /// With the waker of the release, if that waits.
    Lent(Option<Waker>),
}

/// Where the resource is kept when the body does not have it.
struct ResourceCell<R>(Mutex<Place<R>>);

impl<R> ResourceCell<R> {
    fn new() -> Arc<Self> {
        Arc::new(Self(Mutex::new(Place::Nowhere)))
    }

    fn replace(&self, place: Place<R>) -> Place<R> {
        std::mem::replace(&mut *self.0.lock(), place)
    }

    fn fill(&self, resource: R) {
        if let Place::Lent(Some(releaser)) = self.replace(Place::Here(resource)) {
            unwind::wake(releaser);
        }
    }

    fn lend(self: &Arc<Self>, acquired: Option<R>) -> Lease<R> {
        let resource = match self.replace(Place::Lent(None)) {
            Place::Here(resource) => Some(resource),
            _ => acquired,
        };
        Lease { resource, cell: self.clone() }
    }

    fn is_lent(&self) -> bool {
        matches!(*self.0.lock(), Place::Lent(_))
    }

    fn poll_returned(&self, cx: &Context<'_>) -> Poll<Option<R>> {
        // It is nearly always back already, and then no waker need be cloned.
        let mut found = self.replace(Place::Lent(None));
        if let Place::Lent(_) = found {
            found = self.replace(Place::Lent(Some(cx.waker().clone())));
        }
        match found {
            Place::Lent(_) => (current::note(Waiting::Callback.on(1)), Poll::Pending).1,
            Place::Here(resource) => Poll::Ready(Some(resource)),
            Place::Nowhere => Poll::Ready(None),
        }
    }
}

/// The body's access to the resource of [`using`]. It is owned, so it can move to a child or to a
/// blocking call. Dropping it gives the resource back for release.
pub struct Lease<R> {
    /// `None` only inside `drop`.
    resource: Option<R>,
    cell: Arc<ResourceCell<R>>,
}

impl<R> Deref for Lease<R> {
    type Target = R;

    fn deref(&self) -> &R {
        self.resource.as_ref().expect("a live lease has its resource")
    }
}

impl<R> DerefMut for Lease<R> {
    fn deref_mut(&mut self) -> &mut R {
        self.resource.as_mut().expect("a live lease has its resource")
    }
}

impl<R> Drop for Lease<R> {
    fn drop(&mut self) {
        self.resource.take().into_iter().for_each(|resource| self.cell.fill(resource));
    }
}

impl<R: Debug> Debug for Lease<R> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lease").field(&**self).finish()
    }
}
