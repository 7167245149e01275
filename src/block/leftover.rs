//! Work that must go on after a foreign drop, in a task of its own.

use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use crate::frame::{Frame, Role, spawn_cleanup, spawn_local_cleanup};
use crate::job::{Body, Env, Finished, Split, unread_error};
use crate::sys::send::Send;

/// Finds the error in an output that no caller is left to receive.
pub(super) type Salvage<R> = fn(R) -> Split<()>;

/// For an output whose type says nothing of errors.
pub(super) fn as_value<R>(output: R) -> Split<()> {
    unread_error(&output).map_or(Ok(()), Err)
}

pub(super) struct Leftover<F, R> {
    env: Arc<Env>,
    work: Work<F>,
    frame: Frame,
    value: Option<()>,
    salvage: Salvage<R>,
}

struct Work<F> {
    /// What the drop left behind further in, which ends first.
    inner: Option<Finished>,
    block: Option<Pin<Box<F>>>,
}

impl<F: Future<Output = R> + 'static, R: 'static> Leftover<F, R> {
    /// A block that is under way in `frame`, and takes that along.
    pub(super) fn of(frame: &mut Frame, block: Pin<Box<F>>, salvage: Salvage<R>) -> Self {
        let (env, site) = (frame.detach(), frame.site());
        let frame = std::mem::replace(frame, Frame::new(Role::Shield, site));
        Self { env, work: Work { inner: None, block: Some(block) }, frame, value: None, salvage }
    }

    /// A cleanup that starts once the work from the body of `frame`, which has been abandoned, has ended.
    pub(super) fn after(frame: &mut Frame, cleanup: F, salvage: Salvage<R>) -> Self {
        let (env, inner) = (frame.detach(), frame.hand_over().map(Finished::new));
        let work = Work { inner, block: Some(Box::pin(cleanup)) };
        Self { env, work, frame: Frame::new(Role::Cleanup, frame.site()), value: None, salvage }
    }

    pub(super) fn spawn(mut self)
    where
        F: Send,
    {
        spawn_cleanup(self.frame.site(), &self.env.clone(), self);
    }

    pub(super) fn spawn_local(mut self) {
        spawn_local_cleanup(self.frame.site(), &self.env.clone(), self);
    }
}

impl<F: Future> Body for Work<F> {
    type Output = F::Output;

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<F::Output> {
        if let Some(inner) = &mut self.inner {
            ready!(Pin::new(inner).poll(cx));
        }
        Pin::new(&mut self.block).poll(cx)
    }

    fn discard(&mut self) {
        self.block = None;
    }
}

impl<F: Future<Output = R>, R> Future for Leftover<F, R> {
    type Output = Split<()>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Split<()>> {
        let Self { work, frame, value, salvage, .. } = self.get_mut();
        // Dropping its ending reports a failure.
        frame.poll(cx, work, value, *salvage).map(|_| Ok(()))
    }
}

impl<F, R> Drop for Leftover<F, R> {
    fn drop(&mut self) {
        if self.frame.is_under_way() {
            self.frame.abandon(|| self.work.block = None);
        }
    }
}
