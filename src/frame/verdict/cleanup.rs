//! Verdicts above cleanup that has to wait.
//!
//! That cleanup may be waiting for the very sibling that waits for a verdict, so it closes those that were passed
//! above it. If it has been cancelled, no failure will poll it again to do that. So none is passed there until
//! it ends.

use std::any::Any;

use smallvec::SmallVec;

use super::{PASSED, Passed, Verdict};
use crate::frame::FrameState;
use crate::frame::active::Active;
use crate::job::{JobId, Kind, Node};
use crate::sys::sync::Ordering;

/// Beyond this many ancestors, the siblings' patience runs out instead.
const FURTHEST: usize = 64;

/// Keeps verdicts from being passed to the nodes above a cancelled cleanup, while that waits.
pub(in crate::frame) struct WaitingCleanup {
    nearest: JobId,
    refusing: SmallVec<[Node; 4]>,
}

impl WaitingCleanup {
    fn under(nearest: &Node) -> Self {
        // An owned scope is passed none, but has to know for `refuse_above`.
        let refuses = |node: &Node| matches!(node.kind(), Kind::Block | Kind::Hop | Kind::Owned);
        let above = nearest.lineage().take(FURTHEST).filter(refuses);
        let refusing = above.inspect(|node| close(node, node.refuse_passed())).collect();
        Self { nearest: nearest.id(), refusing }
    }
}

fn close(node: &Node, passed: Vec<Box<dyn Any + Send>>) {
    Passed::among(passed).for_each(|open| open.0.fail_in(node));
}

impl Drop for WaitingCleanup {
    fn drop(&mut self) {
        self.refusing.iter().for_each(Node::accept_passed);
    }
}

impl Verdict {
    /// For a node that a foreign drop has moved. Cleanup that waits inside it does not know its new ancestors.
    pub(in crate::frame) fn refuse_above(moved: &Node) {
        if moved.refuses_passed() {
            let waiting = WaitingCleanup::under(moved);
            moved.call_when_finished(Box::new(|_| drop(waiting)));
        }
    }
}

impl Active<'_> {
    /// For cleanup or a shield that suspends. Unless it is cancelled already, it is polled again after a failure
    /// has passed verdicts on, since that cancels the code around it.
    #[inline]
    pub(in crate::frame) fn close_passed_verdicts(&self) {
        let nodes = || self.and_owners().filter_map(Active::node);
        let Some(nearest) = nodes().next() else { return self.frame.accept_passed_verdicts() };
        if nodes().any(|node| node.is_cancelled() || node.is_orphan()) {
            return self.refuse_passed_verdicts(nearest);
        }
        self.frame.accept_passed_verdicts();
        if PASSED.load(Ordering::Relaxed) > 0 {
            nearest.lineage().take(FURTHEST).for_each(|node| close(&node, node.take_passed()));
        }
    }

    #[cold]
    fn refuse_passed_verdicts(&self, nearest: &Node) {
        let earlier = self.frame.with_rare(|it| it.waiting_cleanup.as_ref().map(|it| it.nearest));
        // Its future may have moved since it last suspended.
        if earlier != Some(nearest.id()) {
            let waiting = WaitingCleanup::under(nearest);
            drop(self.frame.with_rare(|it| it.waiting_cleanup.replace(waiting)));
            // The short way through a poll would not end that.
            self.frame.is_simple.set(false);
        }
    }
}

impl FrameState {
    /// For a frame that has ended, or leaves its place in the tree.
    #[inline]
    pub(in crate::frame) fn accept_passed_verdicts(&self) {
        drop(self.extras.rare.get().and_then(|rare| rare.borrow_mut().waiting_cleanup.take()));
    }
}
