//! A cancel frame that lives in a future: the common part of scopes, timeouts and shields.

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use super::drive::drive;
use super::{
    Birth, Body, CancelCause, Ended, ErrorValue, Finished, Flags, Node, Undelivered, budget,
    current, new_task, provisional,
};
use crate::context::Occasion;
use crate::platform::unwind;

/// The owner's end of a frame node. Dropping it before it has closed is a *foreign drop*: the node
/// is cancelled, and its parent waits for whatever is left in it.
pub(crate) struct Frame {
    node: Node,
    /// The addresses that identify the waker which the node was last given.
    registered: [usize; 2],
    /// A started child, which could yet start the lazy ones.
    starter: Option<Box<Finished>>,
    stays_put: bool,
}

impl Frame {
    pub(super) fn new(node: Node) -> Self {
        Self { node, registered: [0; 2], starter: None, stays_put: false }
    }

    #[inline]
    pub(crate) fn node(&self) -> &Node {
        &self.node
    }

    /// For a hold under a root: keeps it there, out of reach of whatever polls it.
    pub(crate) fn stay_put(&mut self, stays_put: bool) {
        assert!(!stays_put || self.node.flags().contains(Flags::AT_ROOT), "N4");
        self.stays_put = stays_put;
    }

    /// Promises that its owner polls it after each wake, whatever the waker.
    #[inline]
    pub(crate) fn tended(self) -> Self {
        self.node.frame_part().mark_as_tended();
        self
    }

    /// Wraps each poll of the frame's owner, so that the node's wakes reach it.
    #[inline]
    pub(crate) fn poll<T>(
        &mut self,
        cx: &mut Context<'_>,
        inside: impl FnOnce(&mut Self, &mut Context<'_>) -> Poll<T>,
    ) -> Poll<T> {
        let flags = self.node.take(Flags::NOTIFIED | Flags::OWED);
        if self.stays_put {
            // From inside it, the frames around it could not be opened.
            provisional::open_frames();
        }
        let watched = flags.contains(Flags::HOLD) && !self.stays_put && self.follow_poller();
        // In normal running, wakes go straight to the owner. Once cancellation is under way they
        // pass through the node, which is how abandoned holders are found.
        let own_waker = (watched || flags.contains(Flags::CANCELLED)).then(|| self.node.waker());
        let polled = match &own_waker {
            Some(waker) => inside(self, &mut Context::from_waker(waker)),
            None => inside(self, cx),
        };
        if polled.is_pending() {
            self.suspend(cx.waker());
        }
        polled
    }

    #[inline]
    pub(super) fn suspend(&mut self, waker: &Waker) {
        let identity = [waker.data().addr(), std::ptr::from_ref(waker.vtable()).addr()];
        let part = self.node.frame_part();
        if std::mem::replace(&mut self.registered, identity) != identity || !part.has_owner() {
            part.set_owner(waker);
        }
        // A wake since this poll began may have found no waker.
        if self.node.flags().contains(Flags::NOTIFIED) {
            part.wake_owner();
        }
    }

    /// Makes this a hold on whichever node is polling it, and returns whether that is cancelled.
    #[inline]
    fn follow_poller(&self) -> bool {
        provisional::with_frame(|poller| {
            self.node.move_under(poller);
            let Some(parent) = poller else {
                budget::refill();
                return false;
            };
            let cancelled = parent.is_cancelled();
            if cancelled {
                parent.set(Flags::PROGRESS);
                if !self.node.set(Flags::WATCHED).contains(Flags::WATCHED) {
                    self.node.frame_part().report_wakes_to(parent);
                }
            }
            cancelled
        })
    }

    /// Polls `body` in this frame until it ends, and keeps its value in `value`. A failure fails
    /// the frame.
    #[inline]
    pub(crate) fn poll_body<F: Future, T>(
        &self,
        cx: &mut Context<'_>,
        body: Pin<&mut Option<F>>,
        value: &mut Option<T>,
        split: impl FnOnce(F::Output) -> Result<T, Box<dyn ErrorValue>>,
    ) -> Poll<()> {
        if body.is_some() { self.poll_inside(cx, body, value, split) } else { Poll::Ready(()) }
    }

    /// Like `poll_body`, for any [`Body`] that has not ended.
    #[inline]
    pub(crate) fn poll_inside<B: Body, T>(
        &self,
        cx: &mut Context<'_>,
        body: B,
        value: &mut Option<T>,
        split: impl FnOnce(B::Output) -> Result<T, Box<dyn ErrorValue>>,
    ) -> Poll<()> {
        match ready!(drive(&self.node, cx, body, split)) {
            Some(Ok(returned)) => *value = Some(returned),
            Some(Err(failure)) => self.node.fail_frame(failure),
            None => {}
        }
        Poll::Ready(())
    }

    /// Like `poll_body`, for a frame that is a job: a failure goes where the job's flags say.
    pub(crate) fn poll_job<F: Future, T>(
        &self,
        cx: &mut Context<'_>,
        body: Pin<&mut Option<F>>,
        split: impl FnOnce(F::Output) -> Result<T, Box<dyn ErrorValue>>,
    ) -> Poll<Ended<T>> {
        drive(&self.node, cx, body, split).map(|ended| self.node.route(ended))
    }

    /// Waits for the frame's children, finishes it, and gives its first failure or else `value`.
    #[inline]
    pub(crate) fn poll_close<T>(
        &mut self,
        cx: &mut Context<'_>,
        value: &mut Option<T>,
    ) -> Poll<Ended<T>> {
        if !self.node.try_finish_frame() {
            if self.node.flags().contains(Flags::HAS_LAZY) {
                let _ = self.node.poll_cancel_lazies(cx, &mut self.starter);
            }
            return Poll::Pending;
        }
        let failed = self.node.is_cancelled().then(|| self.node.frame_part().take_failure());
        Poll::Ready(match failed.flatten() {
            Some(failure) => {
                self.drop_inside(|| *value = None);
                Some(Err(failure))
            }
            None => value.take().map(Ok),
        })
    }

    /// Begins a foreign drop: cancels the frame, and runs `drop_body` inside it, so that the
    /// holders in the body pass their work to this node.
    pub(crate) fn abandon(&self, drop_body: impl FnOnce()) {
        if !self.node.is_finished() {
            self.node.cancel(CancelCause::OwnerDropped);
        }
        self.drop_inside(drop_body);
    }

    /// Ends a foreign drop by passing `work` to the frame's parent, as a task that cannot be
    /// cancelled. Its errors go to the handler.
    pub(crate) fn bequeath(
        self,
        work: impl Future<Output = Result<(), Box<dyn ErrorValue>>> + Send + 'static,
    ) {
        let mut birth = Birth::new(Flags::SHIELD, self.node.site());
        birth.env = self.node.shared_env();
        let mut heir = None;
        self.node.frame_part().close();
        self.node.disown(true, |parent| {
            let no_fallback =
                || unreachable!("the parent is unfinished, and the task has an `Env`");
            heir = new_task(parent, birth, no_fallback, work, |result| result).1;
        });
        if let Some(heir) = heir {
            heir.dispatch(Occasion::Launch);
        }
    }

    /// For a frame that nothing polls: `waker` is woken, once, inside the call that cancels it.
    pub(crate) fn on_wake(&self, waker: &Waker) {
        self.node.frame_part().set_owner(waker);
    }

    /// Makes every job that is launched from now on be born cancelled.
    pub(crate) fn refuse_new_jobs(&self) {
        self.node.set(Flags::REFUSES);
    }

    /// Lets the frame finish with its last child. It stays where it is, and is not cancelled.
    /// Called at most once.
    pub(crate) fn seal(&self) {
        self.node.disown(false, |_| {});
    }

    /// No caller is left to receive a panic from `drop_it`, so it goes to the handler.
    fn drop_inside(&self, drop_it: impl FnOnce()) {
        let caught = if self.node.is_finished() {
            unwind::catch(drop_it)
        } else {
            current::enter(&self.node, || unwind::catch(drop_it))
        };
        if let Err(payload) = caught {
            let env = self.node.shared_env().or_else(current::shared_env);
            drop(Undelivered::panic_in(payload, &self.node, env.as_deref()));
        }
    }
}

impl Drop for Frame {
    #[inline]
    fn drop(&mut self) {
        if !self.node.is_finished() {
            self.node.frame_part().close();
            if !self.node.flags().contains(Flags::BODY_DONE) {
                self.node.cancel(CancelCause::OwnerDropped);
                self.node.disown(true, |_| {});
            }
        }
    }
}

impl Node {
    /// Cancels the lazy children once no other child is left. `starter` is the one that it waits for.
    #[cold]
    pub(crate) fn poll_cancel_lazies(
        &self,
        cx: &mut Context<'_>,
        starter: &mut Option<Box<Finished>>,
    ) -> Poll<()> {
        loop {
            if let Some(starter) = starter {
                ready!(Pin::new(&mut **starter).poll(cx));
            }
            *starter = None;
            let Some(next) = ready!(self.poll_last_started_child(cx)) else { break };
            *starter = Some(Box::new(Finished::new(next)));
        }
        self.children().iter().for_each(Node::cancel_if_unstarted);
        Poll::Ready(())
    }
}
