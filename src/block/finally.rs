//! Cleanup that can await.

use std::fmt::Debug;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use super::leftover::Leftover;
use super::{raise, resume};
use crate::dispatch::LocalHome;
use crate::frame::{Cancellation, Frame, Role, current};
use crate::job::{CancelCause, Ended, Outcome, Split, Undelivered, erase, is_err};
use crate::sys::send::Send;

/// Runs `body`, and then `cleanup`: exactly once, after a value, an error, a panic or cancellation.
///
/// The cleanup cannot be cancelled, and may use [`with_timeout`](crate::with_timeout) to limit
/// itself. It is owed from this call on, so it runs even if the body is never polled. Nested cleanups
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
/// returned, or the cleanup fails, that is returned instead. If other code drops this future, the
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

/// Like [`finally`], for a cleanup that is told how the body ended. A body that returns an `Err` has
/// [`Failed`](Outcome::Failed).
///
/// ```
/// use coscope::cleanup::finally_with_outcome;
/// use coscope::{Outcome, channel};
///
/// # coscope::test::run_test(async {
/// let (audit, entries) = channel::unbounded();
/// let transfer = async { Err::<(), _>("no funds") };
/// let audited = finally_with_outcome(transfer, async move |outcome| {
///     let _ = audit.send(outcome).await;
/// });
/// assert_eq!(audited.await, Err("no funds"));
/// assert_eq!(entries.recv().await, Ok(Outcome::Failed(())));
/// # });
/// ```
///
/// # Cancellation
/// As for `finally`.
#[track_caller]
#[inline]
pub fn finally_with_outcome<T, V, C: CleanupOutput<T, Value = V>, Fut>(
    body: impl Future<Output = T>,
    cleanup: impl FnOnce(Outcome) -> Fut + Send + 'static,
) -> impl Future<Output = T>
where
    Fut: Future<Output = C> + Send + 'static,
{
    Finally::new(body, move |outcome| async move { cleanup(outcome).await })
}

/// Like [`finally`], for a cleanup that is not `Send`. If other code drops this future, the cleanup
/// runs in this thread's loop.
///
/// # Panics
/// Where [`launch_local`](crate::Spawner::launch_local) does.
///
/// # Cancellation
/// As for `finally`.
#[track_caller]
pub fn finally_local<T, V, C: CleanupOutput<T, Value = V>>(
    body: impl Future<Output = T>,
    cleanup: impl Future<Output = C> + 'static,
) -> impl Future<Output = T> {
    Finally::local(body, |_| cleanup)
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
    /// Whether the body's `Err` is still in its `Value`.
    #[doc(hidden)]
    const KEEPS_ERRORS: bool = false;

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
            const KEEPS_ERRORS: bool = true;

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
    M: FnOnce(Outcome) -> G,
    G: Future<Output = C> + 'static,
    C: CleanupOutput<T, Value = V>,
{
    /// `make_cleanup` must not panic; user code belongs in the future that it makes.
    #[track_caller]
    #[inline(always)]
    pub(crate) fn new(body: F, make_cleanup: M) -> Self
    where
        G: Send,
    {
        Self::passing_on(body, make_cleanup, |this| {
            this.leftover().into_iter().for_each(Leftover::spawn)
        })
    }

    /// Like `new`, for a cleanup that stays on this thread, which must have a loop.
    #[track_caller]
    pub(crate) fn local(body: F, make_cleanup: M) -> Self {
        drop(LocalHome::here());
        Self::passing_on(body, make_cleanup, |this| {
            this.leftover().into_iter().for_each(Leftover::spawn_local)
        })
    }

    #[track_caller]
    #[inline(always)]
    fn passing_on(body: F, make_cleanup: M, pass_on: fn(Pin<&mut Self>)) -> Self {
        Self {
            body: Some(body),
            frame: Frame::new(Role::Guarded, Location::caller()),
            value: None,
            make_cleanup: Some(make_cleanup),
            ended: None,
            cancellation: None,
            cleanup: None,
            pass_on,
        }
    }

    /// What is still to do after a foreign drop.
    fn leftover(self: Pin<&mut Self>) -> Option<Leftover<G, C>> {
        let mut this = self.project();
        let frame = this.frame;
        if let Some(cleanup) = this.cleanup.take() {
            let leftover = Leftover::of(frame, cleanup, C::split);
            let value = this.ended.take().and_then(Result::ok);
            current::report_panic(frame.site(), || current::drop_unread(frame.site(), value));
            return Some(leftover);
        }
        let make = this.make_cleanup.take()?;
        frame.abandon_with(this.value, || this.body.set(None));
        let why = frame.cancellation().unwrap_or(CancelCause::OwnerDropped.into());
        Some(Leftover::after(frame, make(Outcome::Cancelled(why)), C::split))
    }
}

impl<F, T, V, M, G, C> Future for Finally<F, V, M, G>
where
    F: Future<Output = T>,
    M: FnOnce(Outcome) -> G,
    G: Future<Output = C>,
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
                Some(Ok(value)) if C::KEEPS_ERRORS && is_err(value) => Outcome::Failed(()),
                Some(Ok(_)) => Outcome::Completed(()),
                Some(Err(failure)) => failure.seen_from_outside(),
                None => frame.cancellation().map_or(Outcome::Completed(()), Outcome::Cancelled),
            };
            *this.cancellation = frame.restart(Role::Cleanup);
            *this.cleanup = this.make_cleanup.take().map(|make| Box::pin(make(outcome)));
        }
        // If the end of a runtime came in the middle of this poll, the cleanup must not use its timers.
        let ended_runtime = this.cancellation.and_then(|_| current::ended_runtime());
        let _side_runtime = ended_runtime.as_ref().map(|runtime| runtime.enter());
        let cleaned = ready!(frame.poll(cx, &mut Pin::new(this.cleanup), &mut None, C::split));
        match (this.ended.take(), cleaned) {
            (Some(Err(first)), _) => Poll::Ready(C::deliver(Err(first))),
            (value, Some(Err(first))) => {
                current::drop_unread(frame.site(), value.and_then(Result::ok));
                Poll::Ready(C::deliver(Err(first)))
            }
            (Some(value), _) => Poll::Ready(C::deliver(value)),
            (None, _) => frame.unwound_by(*this.cancellation, cx),
        }
    }
}
