//! The scopes, and their handle.

use std::fmt::{self, Debug};
use std::ops::Deref;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context as TaskContext, Poll, ready};

use pin_project_lite::pin_project;

use super::block::{Block, Later, deliver, unwound};
use super::borrowed::BorrowedChildren;
use super::policy::{Launches, Plain, Spawns, Split, Supervised, Try, erase, sealed::Policy};
use super::{Deferred, Spawner, Start};
use crate::context::Context;
use crate::job::{Birth, Ended, Flags, Inbox, Job, Site, current};
use crate::platform::sync::Mutex;

/// Runs `body`, and returns its value when it and every child that it launched have ended.
///
/// Only a panic fails this scope: it cancels the rest, and is resumed here once they have unwound.
/// A child's `Err` is a value like any other; use [`try_scope`] to fail on it.
///
/// ```
/// use coscope::scope;
///
/// # coscope::run_blocking(async {
/// let words = vec!["structured", "concurrency"];
/// let total = scope(async |s| {
///     let parallel = s.spawn(async { (1..=10).sum::<usize>() });
///     let borrowing = s.spawn_borrowed(async { words.len() });
///     parallel.await + borrowing.await
/// })
/// .await;
/// assert_eq!(total, 57);
/// # });
/// ```
///
/// # Cancellation
/// The body and the children are cancelled, and the caller is not dropped until they have ended.
/// A cancelled scope never returns a value. If foreign code drops this future, the children are
/// cancelled and the enclosing job waits for them, or else [`shutdown`](crate::shutdown) does.
#[doc(alias = "coroutineScope")]
#[track_caller]
#[inline]
pub fn scope<'env, T, Fut>(body: impl FnOnce(Scope<'env>) -> Fut) -> impl Future<Output = T>
where
    Fut: Future<Output = T>,
{
    open(body, Ok, deliver)
}

/// Like [`scope`], for children that return `Result<_, E>`.
///
/// The first `Err` or panic, from the body or from any child, cancels the rest, and reaches the
/// caller unchanged once they have unwound. Later ones go to the
/// [`FailureHandler`](crate::FailureHandler).
///
/// ```
/// use coscope::{delay, try_scope};
/// use std::time::Duration;
///
/// # coscope::test::run_test(async {
/// let result = try_scope(async |s| -> Result<(), String> {
///     s.launch(async {
///         delay(Duration::MAX).await;
///         Ok(())
///     });
///     s.launch(async { Err("no route".to_owned()) });
///     Ok(())
/// });
/// assert_eq!(result.await, Err("no route".to_owned()));
/// # });
/// ```
///
/// # Cancellation
/// As for [`scope`], except that a scope that fails while it is being cancelled returns its `Err`.
#[track_caller]
#[inline]
pub fn try_scope<'env, T, E, Fut>(
    body: impl FnOnce(TryScope<'env, E>) -> Fut,
) -> impl Future<Output = Result<T, E>>
where
    E: Debug + Send + 'static,
    Fut: Future<Output = Result<T, E>>,
{
    open(body, erase, deliver_result)
}

/// Like [`scope`], but a child's failure does not touch its siblings or the scope.
///
/// A launched child's failure goes to the [`FailureHandler`](crate::FailureHandler); a spawned
/// child's goes to whoever awaits it. Only a panic in the body itself cancels the children; for a
/// body that uses `?`, use [`try_supervisor_scope`].
///
/// # Cancellation
/// As for [`scope`].
#[doc(alias = "supervisorScope")]
#[track_caller]
#[inline]
pub fn supervisor_scope<'env, T, Fut>(
    body: impl FnOnce(SupervisorScope<'env>) -> Fut,
) -> impl Future<Output = T>
where
    Fut: Future<Output = T>,
{
    open(body, Ok, deliver)
}

/// Like [`supervisor_scope`], for a body that returns a `Result`. The body's own `Err` cancels the
/// children, and is returned once they have unwound.
///
/// # Cancellation
/// As for [`try_scope`].
#[track_caller]
#[inline]
pub fn try_supervisor_scope<'env, T, E, Fut>(
    body: impl FnOnce(SupervisorScope<'env>) -> Fut,
) -> impl Future<Output = Result<T, E>>
where
    E: Debug + Send + 'static,
    Fut: Future<Output = Result<T, E>>,
{
    open(body, erase, deliver_result)
}

#[inline]
pub(super) fn deliver_result<T, E: 'static>(
    cx: &TaskContext<'_>,
    ended: Ended<T>,
) -> Poll<Result<T, E>> {
    match ended {
        Some(result) => Poll::Ready(result.map_err(|failure| failure.raise())),
        None => unwound(cx),
    }
}

#[track_caller]
#[inline]
fn open<'env, P: Policy, R, T, Fut: Future<Output = R>>(
    body: impl FnOnce(Scope<'env, P>) -> Fut,
    split: impl Fn(R) -> Split<T>,
    deliver: impl Fn(&TaskContext<'_>, Ended<T>) -> Poll<R>,
) -> impl Future<Output = R> {
    let borrowed = BorrowedChildren::new();
    let inbox = borrowed.inbox();
    let block = Block::new(Later::new(move || {
        let node = current::with(|node| node.cloned()).expect("a body runs inside its frame");
        body(Scope { spawner: Spawner::new(node), inbox })
    }));
    ScopeFuture { block, borrowed, site: Location::caller(), split, deliver }
}

pin_project! {
    struct ScopeFuture<'env, F, T, S, D> {
        #[pin]
        block: Block<F, T>,
        borrowed: BorrowedChildren<'env>,
        site: Site,
        split: S,
        deliver: D,
    }

    impl<'env, F, T, S, D> PinnedDrop for ScopeFuture<'env, F, T, S, D> {
        fn drop(this: Pin<&mut Self>) {
            let this = this.project();
            if let Some(node) = this.block.node().cloned() {
                this.block.abandon(|| this.borrowed.close(&node));
            }
        }
    }
}

impl<F, R, T, S, D> Future for ScopeFuture<'_, F, T, S, D>
where
    F: Future<Output = R>,
    S: Fn(R) -> Split<T>,
    D: Fn(&TaskContext<'_>, Ended<T>) -> Poll<R>,
{
    type Output = R;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut TaskContext<'_>) -> Poll<R> {
        let mut this = self.project();
        ready!(this.block.as_mut().poll_enter(cx, || Birth::new(Flags::BUSY, this.site)));
        let borrowed = |scope: &_, cx: &mut TaskContext<'_>| this.borrowed.poll(scope, cx);
        let (ended, flags) = ready!(this.block.poll_with(cx, &*this.split, borrowed));
        // Some children may not have done their work, so the body's value means nothing.
        let ended = ended.filter(|result| result.is_err() || !flags.contains(Flags::CANCELLED));
        (this.deliver)(cx, ended)
    }
}

/// The handle that a scope gives its body. It is a [`Spawner`], and can also launch children that
/// borrow anything that outlives the scope.
///
/// Borrowed children run concurrently inside the scope's own future, whatever the body is waiting
/// for, but never in parallel with it and never on another dispatcher. A future can be leaked, so
/// parallel borrowing could not be made sound.
#[doc(alias = "CoroutineScope")]
pub struct Scope<'env, P = Plain> {
    spawner: Spawner<P>,
    inbox: Inbox<'env>,
}

/// The handle of a [`try_scope`].
pub type TryScope<'env, E> = Scope<'env, Try<E>>;

/// The handle of a [`supervisor_scope`].
pub type SupervisorScope<'env> = Scope<'env, Supervised>;

impl<'env, P: Policy> Scope<'env, P> {
    /// A handle without the lifetime, for a child that launches siblings.
    pub fn spawner(&self) -> Spawner<P> {
        self.spawner.clone()
    }

    /// A handle whose children also get `context`; see [`Spawner::with`].
    #[must_use]
    pub fn with(&self, context: impl Into<Context>) -> Self {
        Self { spawner: self.spawner.with(context), inbox: self.inbox }
    }

    /// A handle whose children start as `start` says.
    #[must_use]
    pub fn starting(&self, start: Start) -> Self {
        Self { spawner: self.spawner.starting(start), inbox: self.inbox }
    }

    /// Starts a child that may borrow from outside the scope.
    ///
    /// It cannot borrow from the body, which may end first:
    ///
    /// ```compile_fail,E0373
    /// coscope::scope(async |s| {
    ///     let local = 1;
    ///     s.launch_borrowed(async { assert_eq!(local, 1) });
    /// });
    /// ```
    ///
    /// A child that runs in parallel cannot borrow at all:
    ///
    /// ```compile_fail,E0373
    /// fn parallel(s: coscope::Scope<'_>, outer: u32) {
    ///     s.launch(async { assert_eq!(outer, 1) });
    /// }
    /// ```
    ///
    /// # Panics
    /// If [`with`](Self::with) chose a dispatcher, which a borrowed child cannot move to.
    #[track_caller]
    pub fn launch_borrowed<R>(&self, child: impl Future<Output = R> + Send + 'env) -> Job
    where
        P: Launches<R>,
        R: 'env,
    {
        self.spawner.launch_into(self.inbox, child, P::split, None)
    }

    /// Like [`launch_borrowed`](Self::launch_borrowed), for a child that returns a value, which may
    /// borrow too.
    ///
    /// # Panics
    /// As `launch_borrowed` does.
    #[track_caller]
    pub fn spawn_borrowed<R>(&self, child: impl Future<Output = R> + Send + 'env) -> P::Handle
    where
        P: Spawns<R, Value: Send + 'env>,
        R: 'env,
    {
        let mailbox = Arc::new(Mutex::new(None));
        let job = self.spawner.launch_into(self.inbox, child, P::split, Some(mailbox.clone()));
        P::handle(Deferred::borrowed(job, mailbox))
    }
}

impl<P> Deref for Scope<'_, P> {
    type Target = Spawner<P>;

    #[inline]
    fn deref(&self) -> &Spawner<P> {
        &self.spawner
    }
}

impl<P> Clone for Scope<'_, P> {
    fn clone(&self) -> Self {
        Self { spawner: self.spawner.clone(), inbox: self.inbox }
    }
}

impl<P> Debug for Scope<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scope").field(&self.spawner).finish()
    }
}
