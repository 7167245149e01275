//! A future and its frame: what most blocks are made of.

use std::pin::Pin;
use std::task::{Context, Poll, ready};

use pin_project_lite::pin_project;

use crate::frame::{Frame, current};
use crate::job::{Ended, Split, Undelivered};

/// Whether `F` is a future that can own no holder, such as `&mut future` or `stream.next()`. Every holder
/// has a destructor, so whatever such a future polls is somebody else's, and must not be cancelled.
#[inline]
pub(crate) const fn only_borrows<F>() -> bool {
    !std::mem::needs_drop::<F>()
}

// The standard library promises only that `false` is right. That these are `false` is needed too.
const _: () = {
    type Owned = Pin<Box<dyn Future<Output = String>>>;
    type Next<'a> = futures_util::stream::Next<'a, futures_util::stream::FuturesUnordered<Owned>>;
    assert!(only_borrows::<&mut Owned>() && only_borrows::<Pin<&mut Owned>>());
    assert!(only_borrows::<Next<'_>>() && !only_borrows::<Owned>());
};

/// For a block whose only failure is a panic.
#[inline]
pub(crate) fn resume<T>(result: Result<T, Undelivered>) -> T {
    result.unwrap_or_else(|panic| received(panic).resume())
}

/// For a block whose errors have type `E`.
#[inline]
pub(crate) fn raise<T, E: 'static>(result: Result<T, Undelivered>) -> Result<T, E> {
    result.map_err(|failure| received(failure).raise())
}

#[cold]
fn received(failure: Undelivered) -> Undelivered {
    if failure.is_cause() {
        current::note_cause();
    }
    failure
}

pin_project! {
    pub(crate) struct Framed<F, T> {
        #[pin]
        pub(crate) body: Option<F>,
        pub(crate) frame: Frame,
        // The body's value, while the frame waits for the work that it has adopted.
        pub(crate) value: Option<T>,
    }

    impl<F, T> PinnedDrop for Framed<F, T> {
        #[inline]
        fn drop(this: Pin<&mut Self>) {
            if this.body.is_some() || this.value.is_some() {
                let (mut body, frame, value) = this.parts();
                if frame.is_under_way() {
                    frame.abandon_with(value, || body.set(None));
                }
            }
        }
    }
}

impl<F, T> Framed<F, T> {
    #[inline(always)]
    pub(crate) fn new(body: F, frame: Frame) -> Self {
        Self { body: Some(body), frame, value: None }
    }

    #[inline(always)]
    pub(crate) fn parts(self: Pin<&mut Self>) -> (Pin<&mut Option<F>>, &mut Frame, &mut Option<T>) {
        let this = self.project();
        (this.body, this.frame, this.value)
    }

    #[inline(always)]
    pub(crate) fn frame(self: Pin<&mut Self>) -> &mut Frame {
        self.project().frame
    }

    #[inline(always)]
    pub(crate) fn poll_split(
        self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        split: impl Fn(F::Output) -> Split<T>,
    ) -> Poll<Ended<T>>
    where
        F: Future,
    {
        let (mut body, frame, value) = self.parts();
        frame.poll(cx, &mut body, value, split)
    }

    /// Like `poll_split`, and once cancellation has emptied it, it waits to be dropped.
    #[inline(always)]
    pub(crate) fn poll_result(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        split: impl Fn(F::Output) -> Split<T>,
    ) -> Poll<Result<T, Undelivered>>
    where
        F: Future,
    {
        ready!(self.as_mut().poll_split(cx, split))
            .map_or_else(|| self.frame().unwound(cx), Poll::Ready)
    }
}

impl<F: Future<Output = T>, T> Future for Framed<F, T> {
    type Output = T;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        self.poll_result(cx, Ok).map(resume)
    }
}
