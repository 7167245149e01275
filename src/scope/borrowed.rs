//! Children that borrow, and so are polled by their scope's own future.
//!
//! - *One lifetime*: a scope's future has a `BorrowedChildren<'env>`, and its handles a `Borrows<'env>`
//!   with the same invariant lifetime. Only such a handle gives that scope's node a borrowed child.
//! - *Passed once*: a child's launcher is its poller until it has posted it to the scope, and from then
//!   on the scope's future is. A wake posts only a child that the scope has claimed.
//!
//! So no borrowed future is touched after `'env`. If the scope's future is leaked, so are its children.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::marker::PhantomData;
use std::task::{Context, Poll, Waker};

use smallvec::SmallVec;

use super::Spawner;
use super::policy::sealed::Policy;
use crate::frame::InFrame;
use crate::job::budget::{FairShare, Turn};
use crate::job::{Inbox, Kind, MaybeJoiner, Node, Output, Split, Start};
use crate::sys::coop;
use crate::sys::send::Send;

/// So many children share the scope's waker, and are polled whenever it is. That spares them the trip
/// through its inbox, and lets them share a timer.
const FEW: usize = 4;

#[derive(Clone, Copy)]
pub(super) struct Borrows<'env>(PhantomData<fn(&'env ()) -> &'env ()>);

pub(super) struct BorrowedChildren<'env> {
    pub(super) borrows: Borrows<'env>,
    few: SmallVec<[Node; FEW]>,
    /// Those of the others that have been woken.
    woken: VecDeque<Node>,
    /// For each child, and for the body.
    pub(super) share: FairShare,
}

impl BorrowedChildren<'_> {
    #[inline]
    pub(super) fn new() -> Self {
        let (few, woken, share) = Default::default();
        Self { borrows: Borrows(PhantomData), few, woken, share }
    }

    /// With no `waker`, it is dropped.
    #[inline]
    fn poll_child(child: &Node, waker: Option<&Waker>) -> Poll<()> {
        child.claim_borrowed();
        // SAFETY: passed once, so we are its poller; one lifetime, so `self` keeps its borrows alive.
        unsafe { child.poll_borrowed(waker) }
    }

    /// Polls the children that it has. `scope` is its own scope's node, here and below.
    #[inline]
    pub(super) fn poll_all(&mut self, scope: &Node, cx: &Context<'_>) {
        if !self.few.is_empty() {
            self.few.retain(|child| {
                self.share.poll(|| Self::poll_child(child, Some(cx.waker()))).is_pending()
            });
        }
        self.poll_posted(scope, cx);
    }

    /// Polls those that are new, or have been woken.
    #[inline]
    pub(super) fn poll_posted(&mut self, scope: &Node, cx: &Context<'_>) {
        if scope.has_mail() || !self.woken.is_empty() {
            self.poll_each(scope.take_inbox(), cx);
        }
    }

    fn poll_each(&mut self, posted: Inbox, cx: &Context<'_>) {
        for child in posted {
            if self.few.contains(&child) {
                // It may have been cancelled or started since it was polled.
                if Self::poll_child(&child, Some(cx.waker())).is_ready() {
                    self.few.retain(|other| *other != child);
                }
            } else if self.few.len() == FEW || !self.woken.is_empty() {
                self.woken.push_back(child);
            } else if Self::poll_child(&child, Some(cx.waker())).is_pending() {
                self.few.push(child);
            }
        }
        let turn = Turn::begin();
        while let Some(child) = self.woken.pop_front() {
            let _ = self.share.poll(|| child.with_waker(|own| Self::poll_child(&child, Some(own))));
            // Each of the rest might only ask to be polled again, which would take quadratic time.
            if turn.is_over() && !self.woken.is_empty() {
                return coop::wake_after_reactor(cx.waker());
            }
        }
    }

    /// Drops the children, for a scope that is being dropped.
    pub(super) fn abandon(&mut self, scope: &Node) {
        let posted = scope.close_inbox();
        // One that is not claimed is in a list here, or else still its launcher's.
        let is_claimed = |it: &Node| it.kind() == Kind::Borrowed && !it.state().is_unclaimed();
        let claimed = scope.children().into_iter().filter(is_claimed);
        for child in claimed.chain(self.few.drain(..)).chain(self.woken.drain(..)).chain(posted) {
            let _ = Self::poll_child(&child, None);
        }
    }
}

impl<P: Policy> Spawner<P> {
    #[track_caller]
    #[inline]
    pub(super) fn launch_borrowing<'env, J: MaybeJoiner, R, T: Send + 'env>(
        &self,
        _: Borrows<'env>,
        body: impl Future<Output = R> + Send + 'env,
        split: impl Fn(R) -> Split<T> + Copy + Send,
    ) -> Output<T> {
        assert!(
            !self.chooses_dispatcher(),
            "a borrowed child runs inside its scope's task, so it cannot take a dispatcher: use \
             `launch` or `spawn`, or `with_dispatcher` inside the child"
        );
        let output =
            self.with_new_task::<J, _>(Kind::Borrowed, std::panic::Location::caller(), |task| {
                task.borrowed::<J, _, _>(body, InFrame(split))
            });
        let child = &output.job().0;
        self.report_if_refused(child);
        // SAFETY: passed once, and the scope does not have it; what it borrows outlives this call.
        let poll = |waker| unsafe { child.poll_borrowed(waker) };
        let scope = self.node.as_ref().filter(|_| !child.state().is_at_root());
        let has_ended = scope.is_some()
            && self.start == Start::Undispatched
            && poll(Some(Waker::noop())).is_ready();
        if !has_ended && scope.is_none_or(|scope| scope.post(child.clone()).is_some()) {
            let _ = poll(None);
        }
        output
    }
}
