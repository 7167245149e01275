//! Spreading cancellation down the tree, without recursion.
//!
//! A node is marked before its children are read, and a child is attached under the lock that
//! they are read under. So a new child is either seen here, or sees the mark and is born cancelled.

use smallvec::SmallVec;

use super::raw::Scheduled;
use super::state::Reach;
use super::{CancelCause, Cancelled, Kind, Node, WakeReason};

struct Sweep {
    why: Cancelled,
    to_visit: SmallVec<[Node; 4]>,
    to_schedule: SmallVec<[Scheduled; 4]>,
}

impl Sweep {
    fn new(why: Cancelled) -> Self {
        Self { why, to_visit: SmallVec::new(), to_schedule: SmallVec::new() }
    }

    fn mark(&mut self, node: &Node, reach: Reach) {
        let (scheduled, visit_children) = node.mark_cancelled(&self.why, reach);
        if reach != Reach::Descendant {
            node.may_get_stuck();
        }
        self.to_schedule.extend(scheduled);
        if visit_children {
            self.to_visit.push(node.clone());
        }
    }

    /// Marks the whole subtree first, so that nothing that is woken finds it half cancelled.
    fn finish(mut self) {
        while let Some(node) = self.to_visit.pop() {
            node.for_each_child(|child| {
                if !child.state().is_shielded() {
                    self.mark(child, Reach::Descendant);
                }
            });
        }
        for scheduled in self.to_schedule {
            scheduled.dispatch(WakeReason::Wake);
        }
    }
}

impl Node {
    /// Cancels this node and its descendants, down to the shields.
    pub(crate) fn cancel(&self, why: impl Into<Cancelled>) {
        let mut sweep = Sweep::new(why.into());
        sweep.mark(self, Reach::Origin);
        sweep.finish();
    }

    /// Passes on the cancellation of a parent whose sweep may have missed this node.
    pub(crate) fn cancel_from_above(&self, why: Cancelled) {
        let mut sweep = Sweep::new(why);
        sweep.mark(self, Reach::Descendant);
        sweep.finish();
    }

    /// Like `cancel`, but a lazy task that never started has finished when this returns.
    pub(super) fn cancel_promptly(&self, why: Cancelled) {
        let mut sweep = Sweep::new(why);
        sweep.mark(self, Reach::OriginIfUnstarted);
        if let Some(unstarted) = sweep.to_schedule.pop() {
            unstarted.run_if_possible();
        }
        sweep.mark(self, Reach::Origin);
        sweep.finish();
    }

    pub(crate) fn cancel_if_unstarted(&self) {
        let mut sweep = Sweep::new(CancelCause::NeverStarted.into());
        sweep.mark(self, Reach::OriginIfUnstarted);
        sweep.finish();
    }

    /// Cancels the nearest jobs below this node, and leaves the blocks between alone.
    pub(crate) fn cancel_child_jobs(&self) {
        let mut sweep = Sweep::new(CancelCause::Requested.into());
        Node::walk(self.children(), |node| {
            let state = node.state();
            if state.kind().is_job() && !state.is_shielded() {
                sweep.mark(node, Reach::Origin);
            }
            state.kind() == Kind::Block && !state.is_shielded()
        });
        sweep.finish();
    }

    /// Whether this node is cancelled, or a sweep that will reach it has begun.
    pub(crate) fn is_being_cancelled(&self) -> bool {
        let decides = |node: &Node| node.is_cancelled() || node.state().is_shielded();
        self.is_cancelled() || self.lineage().find(decides).is_some_and(|node| node.is_cancelled())
    }

    /// Lets the cancellation of a subscriber's parent reach it, also if that has come already.
    pub(crate) fn unshield(&self) {
        let Some(parent) = self.parent() else { return };
        // Under the lock that a sweep reads the edge under, so that it sees this or we see its mark.
        let siblings = parent.lock();
        self.word().unshield();
        drop(siblings);
        if parent.is_cancelled() {
            self.cancel_from_above(parent.cancellation());
        }
    }
}
