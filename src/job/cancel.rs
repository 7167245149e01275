//! Spreading cancellation down the tree, without recursion.
//!
//! A node is marked before its children are read, and a child is attached under the lock that
//! they are read under. So a new child is either seen here, or sees the mark and is born cancelled.
//!
//! It passes over a background child, which the cleanup of the others may need. A scope's frame cancels that
//! when it has nothing else left to wait for. Where no frame will, the last of the others does.

use smallvec::SmallVec;

use super::dependents::cancel_background_after_others;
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
        let mut frameless = Vec::new();
        while let Some(node) = self.to_visit.pop() {
            node.for_each_child(|child| {
                if !child.state().is_shielded() && !child.state().goes_last() {
                    self.mark(child, Reach::Descendant);
                }
            });
            if node.kind() == Kind::Owned {
                frameless.push(node);
            }
        }
        for scheduled in self.to_schedule {
            scheduled.dispatch(WakeReason::Wake);
        }
        frameless.iter().for_each(Node::cancel_background_last);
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

    /// Cancels `nodes` and their descendants, and the background ones when the others have finished.
    pub(crate) fn cancel_all(nodes: Vec<Node>, cause: CancelCause) {
        let mut sweep = Sweep::new(cause.into());
        let first = nodes.iter().filter(|node| !node.state().goes_last());
        first.for_each(|node| sweep.mark(node, Reach::Origin));
        sweep.finish();
        cancel_background_after_others(nodes, move |node| node.cancel(cause));
    }

    /// Cancels the nearest jobs below this node, and leaves the blocks between alone.
    pub(crate) fn cancel_child_jobs(&self) {
        let mut jobs = Vec::new();
        Node::walk(self.children(), |node| {
            let state = node.state();
            if state.kind().is_job() && !state.is_shielded() {
                jobs.push(node.clone());
            }
            state.kind() == Kind::Block && !state.is_shielded()
        });
        Self::cancel_all(jobs, CancelCause::Requested);
    }

    /// This node if it is cancelled, or else an ancestor whose cancellation will reach it.
    pub(crate) fn nearest_cancelled(&self) -> Option<Node> {
        let decides = |node: &Node| node.is_cancelled() || node.state().is_shielded();
        let own = self.is_cancelled().then(|| self.clone());
        own.or_else(|| self.lineage().find(decides).filter(Node::is_cancelled))
    }

    /// Whether this node is cancelled, or a sweep that will reach it has begun.
    ///
    /// Its caller has met an effect of that sweep, and will stop. So a background child that it is in has
    /// nothing more to offer the others, and is cancelled now.
    pub(crate) fn is_being_cancelled(&self) -> bool {
        let Some(above) = self.nearest_cancelled() else { return false };
        let between = self.lineage().take_while(|node| *node != above);
        for background in between.filter(|node| node.state().is_background()) {
            background.cancel_from_above(above.cancellation());
        }
        true
    }

    /// Whether it is cleanup, or is inside that or another shield.
    pub(crate) fn is_behind_shield(&self) -> bool {
        self.lineage().any(|above| above.state().is_shielded() || above.kind() == Kind::Orphan)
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
