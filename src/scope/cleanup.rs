//! Cleanup that can await.

use std::fmt::Debug;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::block::{Block, deliver, open_hold, unwound};
use super::policy::{Never, Split, erase};
use super::scopes::deliver_result;
use super::shield::Shielded;
use crate::job::{Birth, Ended, Finished, Flags, Node, Outcome, Site, Undelivered};

/// Runs `body`, and then `cleanup`: exactly once, after a value, an error, a panic or cancellation.
///
/// The cleanup cannot be cancelled, and may use [`with_timeout`](crate::with_timeout) to limit
/// itself. It is armed by this call, so it runs even if the body is never polled. Nested cleanups
/// run from the inside out, and locals declared outside are dropped after them. The cleanup
/// may outlive the caller, so it owns its data: move clones into an `async move` block.
///
/// A cleanup returns `()`, or `Result<(), E>` if the body returns `Result<_, E>`. In that second
/// form the first error or panic is the result, and a later one goes to the failure handler. In the
/// first form the body's output is only a value, which a panic in the cleanup replaces.
///
/// ```
/// use coscope::{delay, finally, time, with_timeout};
/// use std::time::Duration;
///
/// # coscope::test::run_test(async {
/// let start = time::now();
/// let say_goodbye = async { delay(Duration::from_millis(200)).await };
/// let download = finally(delay(Duration::MAX), say_goodbye);
/// assert!(with_timeout(Duration::from_millis(700), download).await.is_err());
/// assert_eq!(time::now() - start, Duration::from_millis(900));
/// # });
/// ```
///
/// # Cancellation
/// The body is cancelled, the cleanup runs, and then the caller is dropped; if the body had already
/// returned, or the cleanup fails, that is returned instead. If foreign code drops this future, the
/// body is dropped at once, and the cleanup runs under the enclosing job, or else under
/// [`shutdown`](crate::shutdown).
#[track_caller]
pub fn finally<T, V, C: CleanupOutput<T, Value = V>>(
    body: impl Future<Output = T>,
    cleanup: impl Future<Output = C> + Send + 'static,
) -> impl Future<Output = T> {
    Finally::new(body, |_| cleanup)
}

/// What the cleanup of a [`finally`] whose body returns `T` may return: `()`, or `Result<(), E>`
/// if `T` is a `Result<_, E>`.
#[diagnostic::on_unimplemented(
    message = "a cleanup cannot return `{Self}` when its body returns `{T}`",
    note = "a cleanup returns `()`, or `Result<(), E>` if the body returns `Result<_, E>`"
)]
pub trait CleanupOutput<T>: Sized + 'static {
    #[doc(hidden)]
    type Value;

    #[doc(hidden)]
    fn split(self) -> Split<()>;

    #[doc(hidden)]
    fn split_body(output: T) -> Split<Self::Value>;

    #[doc(hidden)]
    fn deliver(cx: &Context<'_>, ended: Option<Result<Self::Value, Undelivered>>) -> Poll<T>;
}

macro_rules! infallible_cleanup {
    ($($output:ty),*) => {$(
        impl<T> CleanupOutput<T> for $output {
            type Value = T;

            fn split(self) -> Split<()> {
                Ok(())
            }

            fn split_body(output: T) -> Split<T> {
                Ok(output)
            }

            fn deliver(cx: &Context<'_>, ended: Ended<T>) -> Poll<T> {
                deliver(cx, ended)
            }
        }
    )*};
}

infallible_cleanup!((), Never);

impl<T, E: Debug + Send + 'static> CleanupOutput<Result<T, E>> for Result<(), E> {
    type Value = T;

    fn split(self) -> Split<()> {
        erase(self)
    }

    fn split_body(output: Result<T, E>) -> Split<T> {
        erase(output)
    }

    fn deliver(cx: &Context<'_>, ended: Ended<T>) -> Poll<Result<T, E>> {
        deliver_result(cx, ended)
    }
}

pin_project! {
    /// `M` makes the cleanup from how the body ended. `V` is the body's value, and `C` the
    /// cleanup's output.
    pub(crate) struct Finally<F, V, M, G, C> {
        #[pin]
        body: Block<F, V>,
        make_cleanup: Option<M>,
        ended: Ended<V>,
        cleanup: Option<Shielded<G, C, ()>>,
        site: Site,
        // Made where the bounds are known, as in `Shielded`.
        pass_on: fn(Pin<&mut Finally<F, V, M, G, C>>),
    }

    impl<F, V, M, G, C> PinnedDrop for Finally<F, V, M, G, C> {
        fn drop(this: Pin<&mut Self>) {
            if this.make_cleanup.is_some() {
                (this.pass_on)(this);
            }
        }
    }
}

impl<F, T, V, M, G, C> Finally<F, V, M, G, C>
where
    F: Future<Output = T>,
    M: FnOnce(Outcome) -> G + Send + 'static,
    G: Future<Output = C> + Send + 'static,
    C: CleanupOutput<T, Value = V>,
{
    /// `make_cleanup` must not panic; user code belongs in the future that it makes.
    #[track_caller]
    pub(crate) fn new(body: F, make_cleanup: M) -> Self {
        Self {
            body: Block::new(body),
            make_cleanup: Some(make_cleanup),
            ended: None,
            cleanup: None,
            site: Location::caller(),
            pass_on: Self::pass_on,
        }
    }

    /// Unlike other blocks it opens in a cancelled frame too, because its cleanup is already owed.
    fn open(self: Pin<&mut Self>) {
        let this = self.project();
        if this.body.is_new() {
            this.body.open(open_hold(Birth::new(Flags::empty(), this.site)));
        }
    }

    fn pass_on(mut self: Pin<&mut Self>) {
        self.as_mut().open();
        let this = self.project();
        if let (Some(frame), Some(make)) = (this.body.abandon(|| {}), this.make_cleanup.take()) {
            let inner_work = Finished::new(frame.node().clone());
            let cleanup = make(Outcome::Cancelled(frame.node().cancellation()));
            frame.bequeath(async move {
                inner_work.await;
                cleanup.await.split()
            });
        }
    }
}

impl<F, T, V, M, G, C> Future for Finally<F, V, M, G, C>
where
    F: Future<Output = T>,
    M: FnOnce(Outcome) -> G + Send + 'static,
    G: Future<Output = C> + Send + 'static,
    C: CleanupOutput<T, Value = V>,
{
    type Output = T;

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        self.as_mut().open();
        let this = self.project();
        if this.make_cleanup.is_some() {
            let mut cancellation = None;
            let note = |node: &Node, _: &mut Context<'_>| {
                cancellation = node.is_cancelled().then(|| node.cancellation());
            };
            *this.ended = ready!(this.body.poll_with(cx, C::split_body, note)).0;
            let outcome = match (&*this.ended, cancellation) {
                (Some(Err(failure)), _) => failure.seen_from_outside(),
                (None, Some(cancelled)) => Outcome::Cancelled(cancelled),
                _ => Outcome::Completed(()),
            };
            *this.cleanup = this
                .make_cleanup
                .take()
                .map(|make| Shielded::new(make(outcome), C::split, C::split).force_open(this.site));
        }
        let Some(cleanup) = this.cleanup else { return unwound(cx) };
        let cleaned = ready!(cleanup.poll(cx));
        *this.cleanup = None;
        let ended = match (this.ended.take(), cleaned) {
            (first @ Some(Err(_)), _) => first,
            (_, Some(Err(failure))) => Some(Err(failure)),
            (ended, _) => ended,
        };
        C::deliver(cx, ended)
    }
}
