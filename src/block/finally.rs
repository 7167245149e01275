//! Cleanup that can await.

use std::fmt::Debug;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::{raise, resume, shield};
use crate::frame::{Cancellation, Frame, Role, spawn_cleanup};
use crate::job::{CancelCause, Ended, Finished, Outcome, Split, Undelivered, erase};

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
#[inline]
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
    fn deliver(result: Result<Self::Value, Undelivered>) -> T;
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

            fn deliver(result: Result<T, Undelivered>) -> T {
                resume(result)
            }
        }
    )*};
}

infallible_cleanup!((), Diverges);

pub trait Returns {
    type Output;
}

impl<T> Returns for fn() -> T {
    type Output = T;
}

/// The type of an `async` block that never returns, which stable Rust cannot name directly.
pub(crate) type Diverges = <fn() -> ! as Returns>::Output;

impl<T, E: Debug + Send + 'static> CleanupOutput<Result<T, E>> for Result<(), E> {
    type Value = T;

    fn split(self) -> Split<()> {
        erase(self)
    }

    fn split_body(output: Result<T, E>) -> Split<T> {
        erase(output)
    }

    fn deliver(result: Result<T, Undelivered>) -> Result<T, E> {
        raise(result)
    }
}

pin_project! {
    /// `M` makes the cleanup from how the body ended, and `V` is the body's value. One frame serves first
    /// the body and then the cleanup.
    pub(crate) struct Finally<F, V, M, G> {
        #[pin]
        body: Option<F>,
        frame: Frame,
        value: Option<V>,
        make_cleanup: Option<M>,
        // How the body ended, while the cleanup runs.
        ended: Ended<V>,
        cancellation: Option<Cancellation>,
        // Boxed, so that a foreign drop can pass it on as it is.
        cleanup: Option<Pin<Box<G>>>,
        // Made where the bounds are known; a type with those bounds is harder to prove `Send`.
        pass_on: fn(Pin<&mut Finally<F, V, M, G>>),
    }

    impl<F, V, M, G> PinnedDrop for Finally<F, V, M, G> {
        #[inline]
        fn drop(this: Pin<&mut Self>) {
            if this.make_cleanup.is_some() || this.cleanup.is_some() {
                (this.pass_on)(this);
            }
        }
    }
}

impl<F, T, V, M, G, C> Finally<F, V, M, G>
where
    F: Future<Output = T>,
    M: FnOnce(Outcome) -> G + Send + 'static,
    G: Future<Output = C> + Send + 'static,
    C: CleanupOutput<T, Value = V>,
{
    /// `make_cleanup` must not panic; user code belongs in the future that it makes.
    #[track_caller]
    #[inline(always)]
    pub(crate) fn new(body: F, make_cleanup: M) -> Self {
        Self {
            body: Some(body),
            frame: Frame::new(Role::Guarded, Location::caller()),
            value: None,
            make_cleanup: Some(make_cleanup),
            ended: None,
            cancellation: None,
            cleanup: None,
            pass_on: Self::pass_on,
        }
    }

    fn pass_on(self: Pin<&mut Self>) {
        let mut this = self.project();
        let frame = this.frame;
        if let Some(cleanup) = this.cleanup.take() {
            return shield::pass_on(frame, cleanup, C::split);
        }
        let Some(make) = this.make_cleanup.take() else { return };
        frame.abandon(|| (this.body.set(None), *this.value = None).0);
        let why = frame.cancellation().unwrap_or(CancelCause::OwnerDropped.into());
        let (env, inner_work) = (frame.detach(), frame.hand_over().map(Finished::new));
        let cleanup = Box::pin(make(Outcome::Cancelled(why)));
        spawn_cleanup(frame.site(), &env, async move {
            if let Some(inner_work) = inner_work {
                inner_work.await;
            }
            cleanup.await.split()
        });
    }
}

impl<F, T, V, M, G, C> Future for Finally<F, V, M, G>
where
    F: Future<Output = T>,
    M: FnOnce(Outcome) -> G + Send + 'static,
    G: Future<Output = C> + Send + 'static,
    C: CleanupOutput<T, Value = V>,
{
    type Output = T;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let mut this = self.project();
        let frame = this.frame;
        if this.make_cleanup.is_some() {
            *this.ended = ready!(frame.poll(cx, &mut this.body, this.value, C::split_body));
            let outcome = match this.ended {
                Some(Ok(_)) => Outcome::Completed(()),
                Some(Err(failure)) => failure.seen_from_outside(),
                None => frame.cancellation().map_or(Outcome::Completed(()), Outcome::Cancelled),
            };
            *this.cancellation = frame.restart(Role::Cleanup);
            *this.cleanup = this.make_cleanup.take().map(|make| Box::pin(make(outcome)));
        }
        let cleaned = ready!(frame.poll(cx, &mut Pin::new(this.cleanup), &mut None, C::split));
        match (this.ended.take(), cleaned) {
            (Some(Err(first)), _) | (_, Some(Err(first))) => Poll::Ready(C::deliver(Err(first))),
            (Some(value), _) => Poll::Ready(C::deliver(value)),
            (None, _) => frame.unwound_by(*this.cancellation, cx),
        }
    }
}
