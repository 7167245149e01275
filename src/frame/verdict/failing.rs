//! Failures that have yet to reach the code that may handle them.
//!
//! A handle that others outlive says that its owner failed only while that failure is on its way. A scope or a task
//! shows this by its node. Any other block keeps the verdicts until it is dropped, and then leaves them to its caller.

use std::mem;
use std::sync::Arc;

use super::{Open, Shared};
use crate::frame::active::{Active, innermost};
use crate::job::Node;

/// The frequent verdicts from inside a block that has failed.
#[derive(Default)]
pub(in crate::frame) struct Failing(Vec<Arc<Shared>>);

impl Drop for Failing {
    #[inline]
    fn drop(&mut self) {
        if !self.0.is_empty() {
            innermost(|caller| caller.map(|caller| caller.receive(mem::take(&mut self.0))));
        }
    }
}

impl Shared {
    /// For one that `scope` will not keep open. If it has failed, that is on its way until the scope ends.
    pub(super) fn fail_in(&self, scope: &Node) {
        let mut state = self.state.lock();
        let _earlier =
            (self.is_frequent && state.has_failed).then(|| state.node.replace(scope.clone()));
        drop(state);
    }
}

impl Active<'_> {
    /// For a frame that has failed. A branch's failure goes on in its group.
    pub(super) fn keep_failing(&self, verdicts: Vec<Arc<Shared>>) {
        let block = self.and_owners().find(|it| !it.frame.role.is_part());
        if let Some(block) = block.filter(|it| it.task.is_none() && !it.frame.role.has_node()) {
            block.frame.with_rare(|rare| rare.failing.0.extend(verdicts));
        }
    }

    #[cold]
    fn receive(&self, verdicts: Vec<Arc<Shared>>) {
        if self.is_cancelled() {
            return self.keep_failing(verdicts);
        }
        for verdict in verdicts {
            verdict.state.lock().may_be_handled = true;
            self.keep_open(Open(verdict));
        }
    }
}
