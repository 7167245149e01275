//! Keeping a stored future or stream out of reach of the blocks that only poll it.

use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use futures_util::Stream;
use pin_project_lite::pin_project;

use super::Framed;
use crate::frame::{Enclosing, Frame, Role, current};
use crate::job::Body;

/// Marks a future or a stream that is kept between polls, so that the timeouts, races and jobs that poll
/// it do not cancel it.
///
/// None of them cancels what it is given as `&mut future`, `Pin<&mut _>` or `stream.next()`. But an `async`
/// block that polls a stored future looks just like one that owns it. If a scope, a `finally` or a `using`
/// is running in that future, cancelling the block cancels those too, and polling them again panics.
/// That is what this is for: a method that polls a field, or a future that is `shared()`.
///
/// ```
/// use coscope::{delay, finally, resumable, with_timeout};
/// use std::{pin::pin, time::Duration};
///
/// # coscope::test::run_test(async {
/// let upload = finally(delay(Duration::from_secs(5)), async { /* close the file */ });
/// let mut upload = pin!(resumable(upload));
/// let mut reminders = 0;
/// while with_timeout(Duration::from_secs(2), async { upload.as_mut().await }).await.is_err() {
///     reminders += 1;
/// }
/// assert_eq!(reminders, 2);
/// # });
/// ```
///
/// It runs in the context in which this was called.
///
/// # Cancellation
/// It belongs to the job that made it, or to the block that made it and lends it to blocks inside. While
/// that polls it, the two are cancelled together, and locals outlive its cleanup as usual. Anywhere else,
/// between two loans, and in another crate's set or `Shared`, only dropping it ends it, and its
/// cleanup then runs afterwards.
#[track_caller]
pub fn resumable<F>(future_or_stream: F) -> Resumable<F> {
    let frame = Frame::new(Role::Apart, Location::caller()).in_env(current::shared_env());
    let (maker, is_bound) = Enclosing::with(|maker| (maker.id(), maker.is_coroutine()));
    Resumable { inner: Framed::new(future_or_stream, frame), maker, is_bound }
}

pin_project! {
    /// What [`resumable`] returns: a future if `F` is one, and a stream if `F` is one.
    #[must_use = "futures and streams do nothing unless polled"]
    pub struct Resumable<F> {
        #[pin]
        inner: Framed<F, ()>,
        maker: u32,
        // A block that has only ever polled it directly may have made it in order to store it.
        is_bound: bool,
    }
}

/// A body that goes on after it has given an output.
struct Step<'a, F, P, T> {
    inner: Pin<&'a mut Option<F>>,
    poll: P,
    output: Option<T>,
}

impl<F, P: FnMut(Pin<&mut F>, &mut Context<'_>) -> Poll<T>, T> Body for Step<'_, F, P, T> {
    type Output = ();

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        if let Some(inner) = self.inner.as_mut().as_pin_mut().filter(|_| self.output.is_none()) {
            self.output = Some(ready!((self.poll)(inner, cx)));
        }
        Poll::Pending
    }

    fn discard(&mut self) {
        self.inner.set(None);
    }
}

impl<F> Resumable<F> {
    fn poll_with<T>(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        poll: impl FnMut(Pin<&mut F>, &mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let this = self.project();
        let (inner, frame, value) = this.inner.parts();
        let mut step = Step { inner, poll, output: None };
        let waker = cx.waker();
        current::forgetting_waits_if_ready(|| {
            let ended = Enclosing::find(*this.maker, waker, |maker| {
                *this.is_bound |= maker.is_some_and(|maker| !maker.is_current());
                let maker = maker.filter(|_| *this.is_bound);
                frame.set_role(if maker.is_some() { Role::Plain } else { Role::Apart });
                let mut poll = || frame.poll(cx, &mut step, value, Ok);
                // Once its maker is cancelled, the blocks between must wait for it too.
                match maker.filter(|maker| !maker.is_cancelled()) {
                    Some(maker) => maker.run(poll),
                    None => poll(),
                }
            });
            match (ended, step.output.take()) {
                (Poll::Ready(Some(Err(panic))), _) => panic.resume(),
                (_, Some(output)) => Poll::Ready(output),
                (Poll::Ready(_), None) => frame.unwound(cx),
                (Poll::Pending, None) => Poll::Pending,
            }
        })
    }
}

impl<F: Future> Future for Resumable<F> {
    type Output = F::Output;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<F::Output> {
        self.poll_with(cx, F::poll)
    }
}

impl<S: Stream> Stream for Resumable<S> {
    type Item = S::Item;

    fn poll_next(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<S::Item>> {
        self.poll_with(cx, S::poll_next)
    }

    fn size_hint(&self) -> (usize, Option<usize>) {
        self.inner.body.as_ref().map_or((0, Some(0)), S::size_hint)
    }
}

impl<F> fmt::Debug for Resumable<F> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Resumable").finish_non_exhaustive()
    }
}
