//! One branch of a join, a race or a select.

use std::marker::PhantomData;
use std::pin::Pin;
use std::task::{Context, Poll};

use pin_project_lite::pin_project;

use super::Part;
use crate::block::{Framed, only_borrows};
use crate::frame::{Enclosing, Frame, Role, current};
use crate::job::budget::FairShare;
use crate::job::{Body, CancelCause, Site, is_err};
use crate::scope::policy::Spawns;

/// Receives the output of a branch that is dropped while it waits for the work that it has adopted.
pub(crate) type Unread<T> = Option<fn(T)>;

pin_project! {
    /// `P` says which outputs are errors.
    pub struct Branch<P, F, T> {
        #[pin]
        framed: Framed<F, T>,
        unread: Unread<T>,
        share: FairShare,
        policy: PhantomData<fn() -> P>,
    }

    impl<P, F, T> PinnedDrop for Branch<P, F, T> {
        fn drop(this: Pin<&mut Self>) {
            let this = this.project();
            let (_, frame, value) = this.framed.parts();
            if let Some((receive, value)) = this.unread.and_then(|it| Some((it, value.take()?))) {
                frame.abandon(|| receive(value));
            }
        }
    }
}

impl<P, F, T> Branch<P, F, T> {
    #[inline]
    pub(crate) fn new(future: F, site: Site, unread: Unread<T>) -> Self {
        let frame = Frame::new(if only_borrows::<F>() { Role::Lent } else { Role::Branch }, site);
        Self {
            framed: Framed { body: Some(future), frame, value: None },
            unread,
            share: FairShare::default(),
            policy: PhantomData,
        }
    }
}

/// For a borrowed future with no group around it.
impl<P, F: Future<Output = T>, T> Branch<P, F, T> {
    #[inline]
    pub(crate) fn poll_in_caller(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        let this = self.project();
        let Some(body) = this.framed.parts().0.as_pin_mut() else { return Poll::Pending };
        let polled = this.share.poll(|| body.poll(cx));
        if polled.is_pending() {
            current::keep_wait();
        }
        polled
    }

    #[cold]
    pub(crate) fn unwind_in_caller(mut self: Pin<&mut Self>, cx: &mut Context<'_>) {
        if let Poll::Ready(output) = self.as_mut().poll_in_caller(cx) {
            let (mut body, frame, _) = self.project().framed.parts();
            body.set(None);
            current::drop_unread(frame.site(), Some(output));
        }
    }
}

impl<P, F, T> Part for Branch<P, F, T> {
    fn frame(self: Pin<&mut Self>) -> &mut Frame {
        self.project().framed.frame()
    }
}

/// A future that the group only borrows, and so polls in its caller's frame.
struct Lent<'a, B>(B, Enclosing<'a>);

impl<B: Body> Body for Lent<'_, B> {
    type Output = B::Output;

    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<B::Output> {
        self.1.run(|| self.0.poll(cx))
    }

    fn discard(&mut self) {
        self.0.discard();
    }
}

/// Gives `None` if it was cancelled, has failed its group, or has given its value before.
impl<P: Spawns<F::Output, Value = T>, F: Future, T> Future for Branch<P, F, T> {
    type Output = Option<T>;

    #[inline]
    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Option<T>> {
        let this = self.project();
        let (mut body, frame, value) = this.framed.parts();
        let polled = this.share.poll(|| {
            if only_borrows::<F>() {
                Enclosing::with(|group| {
                    if group.was_stopped() {
                        frame.cancel(CancelCause::LostRace);
                    }
                    frame.poll(cx, &mut Lent(body, group.outer()), value, P::split)
                })
            } else {
                frame.poll(cx, &mut body, value, P::split)
            }
        });
        polled.map(|ended| {
            let value = ended?.map_err(current::fail).ok()?;
            // It has gone on in a shield, and its group may never end with a value.
            if is_err(&value) && current::is_cancelled() {
                current::report_for(frame.site(), &value)
                    .into_iter()
                    .for_each(current::keep_unread);
            }
            Some(value)
        })
    }
}
