//! Children that borrow, and so run inside their scope's own future.
//!
//! - B1: a scope's future owns one `BorrowedChildren`, whose `'env` is that of the scope's handles,
//!   and closes it if the scope is dropped unfinished. A finished scope has no child, and accepts
//!   none. That is F2.
#![allow(unsafe_code)]

use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};

use futures_util::stream::{FuturesUnordered, StreamExt};
use pin_project_lite::pin_project;

use super::Spawner;
use super::deferred::Mailbox;
use super::policy::{Split, sealed::Policy};
use crate::dispatch::base_env;
use crate::job::{BorrowedChild, Flags, Frame, Inbox, Job, Node};
use crate::platform::unwind;

pub(super) struct BorrowedChildren<'env> {
    inbox: Inbox<'env>,
    running: Option<Box<FuturesUnordered<BorrowedChild<'env>>>>,
}

impl<'env> BorrowedChildren<'env> {
    #[inline]
    pub(super) fn new() -> Self {
        // SAFETY: B1.
        Self { inbox: unsafe { Inbox::new() }, running: None }
    }

    #[inline]
    pub(super) fn inbox(&self) -> Inbox<'env> {
        self.inbox
    }

    #[inline]
    pub(super) fn poll(&mut self, scope: &Node, cx: &mut Context<'_>) {
        let arrivals = self.inbox.take(scope);
        if !arrivals.is_empty() {
            self.running.get_or_insert_default().extend(arrivals);
        }
        if let Some(running) = &mut self.running {
            while let Poll::Ready(Some(())) = running.poll_next_unpin(cx) {}
        }
    }

    pub(super) fn close(&mut self, scope: &Node) {
        drop(self.inbox.close(scope));
        self.running = None;
    }
}

pin_project! {
    struct Child<F, R, T> {
        #[pin]
        body: Option<F>,
        frame: Frame,
        split: fn(R) -> Split<T>,
        mailbox: Option<Mailbox<T>>,
    }

    impl<F, R, T> PinnedDrop for Child<F, R, T> {
        fn drop(this: Pin<&mut Self>) {
            let mut this = this.project();
            if this.body.is_some() {
                this.frame.abandon(|| this.body.set(None));
            }
        }
    }
}

impl<F: Future<Output = R>, R, T> Future for Child<F, R, T> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.project();
        this.frame.poll(cx, |frame, cx| {
            if frame.node().flags().contains(Flags::UNSTARTED) {
                return Poll::Pending;
            }
            if this.body.is_some() {
                let ended = ready!(frame.poll_job(cx, this.body, *this.split));
                let mailbox = this.mailbox.take();
                frame.node().discard(|| match &mailbox {
                    Some(mailbox) => *mailbox.lock() = ended,
                    None => drop(ended),
                });
                frame.node().discard(|| drop(mailbox));
            }
            frame.poll_close(cx, &mut None::<()>).map(drop)
        })
    }
}

impl<P: Policy> Spawner<P> {
    /// `mailbox` is for a child whose output is kept.
    #[track_caller]
    pub(super) fn launch_into<'env, R: 'env, T: Send + 'env>(
        &self,
        inbox: Inbox<'env>,
        body: impl Future<Output = R> + Send + 'env,
        split: fn(R) -> Split<T>,
        mailbox: Option<Mailbox<T>>,
    ) -> Job {
        assert!(
            !self.chooses_dispatcher(),
            "a borrowed child runs inside its scope's task, so it cannot take a dispatcher: use \
             `launch` or `spawn`, or `with_dispatcher` inside the child"
        );
        let birth = self.birth(if mailbox.is_some() { Flags::HANDLE } else { Flags::empty() });
        let frame = Frame::open(&self.node, birth, base_env);
        let job = Job(frame.node().clone());
        let mut child = Box::pin(Child { body: Some(body), frame, split, mailbox });
        let too_late = job.0.flags().contains(Flags::AT_ROOT);
        if too_late
            || (self.starts_undispatched()
                && child.as_mut().poll(&mut Context::from_waker(Waker::noop())).is_ready())
        {
            return job;
        }
        match inbox.push(&self.node, child) {
            None => self.node.wake(),
            Some(refused) => unwind::contain(|| drop(refused)),
        }
        job
    }
}
