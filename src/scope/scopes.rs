//! The scopes, and their handle.

use std::fmt::{self, Debug};
use std::marker::PhantomData;
use std::ops::Deref;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context as TaskContext, Poll, ready};

use pin_project_lite::pin_project;

use super::borrowed::{BorrowedChildren, Borrows};
use super::policy::{Launches, Plain, Spawns, Supervised, Try, sealed::Policy};
use super::{Deferred, Spawner};
use crate::block::{raise, resume};
use crate::frame::{Frame, Role, current};
use crate::job::{Body, Context, Job, Joiner, Node, Split, Start, Undelivered, erase};
use crate::sys::send::Send;
use crate::sys::shallow_send::shallow_send;

/// Runs `body`, and returns its value when it and every child that it launched have ended.
///
/// Only a panic fails this scope: it cancels the rest, and is resumed here once they have unwound.
/// A child's `Err` is only a value, for whoever awaits it; use [`try_scope`] to fail on it.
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
/// A cancelled scope never returns a value; if that was an `Err`, the failure handler is told. If other code
/// drops this future, the children are cancelled and the enclosing job waits for them, or else
/// [`shutdown`](crate::shutdown) does.
#[doc(alias = "coroutineScope")]
#[track_caller]
#[inline]
pub fn scope<'env, T, Fut>(body: impl FnOnce(Scope<'env>) -> Fut) -> impl Future<Output = T>
where
    Fut: Future<Output = T>,
{
    open(body, Ok, resume)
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
    open(body, erase, raise)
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
    open(body, Ok, resume)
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
    open(body, erase, raise)
}

#[track_caller]
#[inline(always)]
fn open<'env, P: Policy, R, T, M: FnOnce(Scope<'env, P>) -> F, F: Future<Output = R>>(
    make: M,
    split: fn(R) -> Split<T>,
    deliver: fn(Result<T, Undelivered>) -> R,
) -> ScopeFuture<'env, P, M, F, T, R> {
    let (frame, children) = (Frame::new(Role::Scope, Location::caller()), BorrowedChildren::new());
    let (make, policy) = (Some(make), PhantomData);
    ScopeFuture { make, body: None, value: None, children, frame, split, deliver, policy }
}

pin_project! {
    // It is flat, because each level of fields counts against the compiler's recursion limit.
    struct ScopeFuture<'env, P, M, F, T, R> {
        // It makes the body in the first poll, and so inside the frame that will catch its panic.
        make: Option<M>,
        #[pin]
        body: Option<F>,
        value: Option<T>,
        children: BorrowedChildren<'env>,
        frame: Frame,
        split: fn(R) -> Split<T>,
        deliver: fn(Result<T, Undelivered>) -> R,
        policy: PhantomData<fn() -> P>,
    }

    impl<'env, P, M, F, T, R> PinnedDrop for ScopeFuture<'env, P, M, F, T, R> {
        #[inline]
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if this.frame.is_under_way() {
                this.frame.abandon(|| this.body.set(None));
                this.frame.abandon_with(this.value, || {});
                this.frame.abandon(|| with_own_node(|scope| this.children.abandon(scope)));
            }
        }
    }
}

shallow_send!(impl['env, P, M: Send, F: Send, T: Send, R] ScopeFuture['env, P, M, F, T, R] {
    make, body, value, children, frame, split, deliver, policy
});

#[inline]
fn with_own_node<T>(f: impl FnOnce(&Node) -> T) -> T {
    current::with_own_node(|node| f(node.expect("a scope runs inside its frame")))
}

struct Inside<'a, 'env, P, M, F> {
    make: &'a mut Option<M>,
    body: Pin<&'a mut Option<F>>,
    children: &'a mut BorrowedChildren<'env>,
    has_polled_children: bool,
    policy: PhantomData<P>,
}

impl<'env, P: Policy, M: FnOnce(Scope<'env, P>) -> F, F: Future> Body
    for Inside<'_, 'env, P, M, F>
{
    type Output = F::Output;

    /// The children go first, so that the body finds the values that it has been waiting for.
    #[inline]
    fn poll(&mut self, cx: &mut TaskContext<'_>) -> Poll<F::Output> {
        with_own_node(|scope| {
            match self.make.take() {
                Some(make) => {
                    let spawner =
                        Spawner::new(Some(scope.clone()), current::with_env(|env| env.binds));
                    self.body.set(Some(make(Scope { spawner, borrows: self.children.borrows })));
                }
                None => self.children.poll_all(scope, cx),
            }
            self.has_polled_children = true;
            let polled = self.children.share.poll(|| Body::poll(&mut self.body, cx));
            if polled.is_pending() {
                self.children.poll_posted(scope, cx);
            }
            polled
        })
    }

    #[inline]
    fn discard(&mut self) {
        *self.make = None;
        self.body.set(None);
    }

    #[inline]
    fn poll_remainder(&mut self, cx: &mut TaskContext<'_>) {
        with_own_node(|scope| match self.has_polled_children {
            true => self.children.poll_posted(scope, cx),
            false => self.children.poll_all(scope, cx),
        });
    }
}

impl<'env, P: Policy, M, F, T, R> Future for ScopeFuture<'env, P, M, F, T, R>
where
    M: FnOnce(Scope<'env, P>) -> F,
    F: Future<Output = R>,
{
    type Output = R;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut TaskContext<'_>) -> Poll<R> {
        let this = self.project();
        let (make, body, children, policy) =
            (this.make, this.body, this.children, PhantomData::<P>);
        let mut inside = Inside { make, body, children, has_polled_children: false, policy };
        let ended = ready!(this.frame.poll(cx, &mut inside, this.value, *this.split));
        // Some children may not have done their work, so the body's value means nothing.
        match ended {
            Some(Ok(value)) if this.frame.is_cancelled() => {
                current::drop_unread(this.frame.site(), Some(value));
            }
            Some(result) => return Poll::Ready((this.deliver)(result)),
            None => {}
        }
        this.frame.unwound(cx)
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
    borrows: Borrows<'env>,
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
        Self { spawner: self.spawner.with(context), borrows: self.borrows }
    }

    /// A handle whose children start as `start` says.
    #[must_use]
    pub fn starting(&self, start: Start) -> Self {
        Self { spawner: self.spawner.starting(start), borrows: self.borrows }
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
        self.spawner.launch_borrowing::<(), _, _>(self.borrows, child, P::split).into_job()
    }

    /// Like [`launch_background`](Spawner::launch_background), for a child that may borrow from outside the
    /// scope.
    ///
    /// # Panics
    /// As [`launch_borrowed`](Self::launch_borrowed) does.
    #[track_caller]
    pub fn launch_background_borrowed<R>(&self, child: impl Future<Output = R> + Send + 'env) -> Job
    where
        P: Launches<R>,
        R: 'env,
    {
        Self { spawner: self.spawner.in_background(), borrows: self.borrows }.launch_borrowed(child)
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
        let output = self.spawner.launch_borrowing::<Joiner, _, _>(self.borrows, child, P::split);
        P::handle(Deferred::new(output))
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
        Self { spawner: self.spawner.clone(), borrows: self.borrows }
    }
}

impl<P> Debug for Scope<'_, P> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Scope").field(&self.spawner).finish()
    }
}
