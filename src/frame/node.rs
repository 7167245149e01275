//! A frame's node in the job tree. Most frames never have one. One is made:
//!
//! - for a scope, whose children hang under it;
//! - for a frame that can cancel, when a scope or a hop inside it must hear of that without a poll;
//! - for a timeout whose body asks `is_active`, for the same reason;
//! - to wait for the work that a foreign drop leaves;
//! - to show in dumps a frame that no coroutine is around, or that is slow to unwind.
//!
//! The node is a subscriber of the nearest one around it. Each poll checks that this is still so.

use std::task::{Context, Poll};

use super::active::{Active, Link};
use super::{FrameState, Phase, Role, adopt};
use crate::job::{Edge, Group, Kind, Node, NodeOptions};
use crate::timer::{NEVER, Timer};

/// Where a new subscriber goes, if not under a root, and whether a shield lies between.
pub(super) type Parent<'a> = (Option<&'a Node>, bool);

impl FrameState {
    pub(super) fn take_node(&mut self) -> Option<Group> {
        self.extras.timer.take();
        self.has_seen_to_deadline.set(false);
        self.extras.node.take()
    }

    /// Deals with a mark that came from a frame which is no longer around this one. A holder's children
    /// are gone, so it is cancelled. Any other frame is unharmed, and gives up the node.
    #[inline]
    pub(super) fn take_stale_node(&mut self, owner: Option<&Active<'_>>) -> Option<Group> {
        let node = self.group()?.node();
        let mark = node.state();
        if !mark.is_cancelled() || mark.is_origin_of_cancellation() || self.is_cancelled() {
            return None;
        }
        if owner.is_some_and(|owner| owner.up_to_shield().any(Active::is_cancelled)) {
            return None;
        }
        if self.is_held() {
            let site = node.parent().map_or(self.site, |parent| parent.site());
            self.set_cancellation(mark.cause(), false, site);
            return None;
        }
        self.take_node()
    }
}

impl<'a> Active<'a> {
    /// The parent for a scope or a hop that this frame's body starts.
    pub(super) fn parent_for_inside(&self) -> Parent<'a> {
        let mut is_shielded = false;
        for active in self.and_owners() {
            let role = active.frame.role;
            if (!is_shielded && (role.can_cancel() || active.link == Link::Unproven))
                || role == Role::Apart
            {
                let had_node = active.node().is_some();
                active.open_node();
                let frame = active.frame;
                let needs_timer =
                    frame.deadline != NEVER && !frame.has_seen_to_deadline.replace(true);
                if needs_timer {
                    active.arm_node();
                }
                if needs_timer || !had_node {
                    self.inherit_from(active);
                }
            }
            if let Some(node) = active.node() {
                return (Some(node), is_shielded);
            }
            is_shielded |= active.is_shielded();
        }
        (None, false)
    }

    fn parent(&self) -> Parent<'a> {
        let owner = self.owner.filter(|_| !matches!(self.frame.role, Role::Apart | Role::Main));
        let (parent, is_shielded) = owner.map_or((None, false), Self::parent_for_inside);
        (parent, parent.is_some() && (is_shielded || self.is_shielded()))
    }

    /// Its node, which is made if it has none.
    #[inline]
    pub(super) fn open_node(&self) -> &'a Node {
        self.node().unwrap_or_else(|| self.new_node())
    }

    /// Its node, for work that a foreign drop leaves to it.
    pub(super) fn adopter(&self) -> &'a Node {
        self.frame.has_adopted.set(true);
        self.open_node()
    }

    fn new_node(&self) -> &'a Node {
        let ((parent, is_shielded), frame) = (self.parent(), self.frame);
        let kind = if frame.role == Role::Main { Kind::Main } else { Kind::Block };
        let options =
            NodeOptions::new(kind, Edge::subscriber(is_shielded), frame.site, Some(self.env()));
        let group = Group::new(parent, &NodeOptions { deadline: self.deadline(), ..options });
        let node = frame.extras_to_fill().node.get_or_init(|| group).node();
        if frame.phase.get() == Phase::Running {
            node.record_running();
        }
        self.inherit();
        match self.is_cancelled().then(|| self.origin_of_cancellation()).flatten() {
            Some(origin) if std::ptr::eq(origin, self) => node.cancel(origin.why_cancelled()),
            Some(origin) if !node.is_cancelled() => node.cancel_from_above(origin.why_cancelled()),
            _ => {}
        }
        node
    }

    /// Gives its node a timer, unless one around it is earlier.
    fn arm_node(&self) {
        let (frame, at) = (self.frame, self.frame.deadline);
        if at < self.owner.filter(|_| !self.is_shielded()).map_or(NEVER, Self::deadline) {
            let mut timer = Box::pin(Timer::new(0));
            let canceller = self.open_node().clone().into_canceller();
            self.runtime_env().runtime.clock.arm(timer.as_mut(), at, canceller);
            frame.extras_to_fill().timer.get_or_init(|| timer);
        }
    }

    /// Begins the poll of a frame that has a node, needs one, or has just given up a `stale` one.
    pub(super) fn place_node(&self, stale: Option<Group>) {
        if let Some(group) = self.frame.group() {
            group.begin_poll();
            let (parent, is_shielded) = self.parent();
            if group.node().subscribe_to(parent, is_shielded) {
                group.set_deadline(self.deadline());
            }
            if self.frame.phase.get() == Phase::Running {
                group.node().record_running();
            }
        } else if self.frame.role.has_node() {
            self.open_node();
        }
        // It may have adopted work, which this frame still waits for.
        stale.inspect(adopt);
    }

    /// For a frame whose body has ended: finishes its node once that awaits no child.
    pub(super) fn poll_children(&self, group: &Group, cx: &mut Context<'_>) -> Poll<()> {
        if group.try_finish() {
            return Poll::Ready(());
        }
        if group.node().state().has_dependents() {
            // Taken out, because cancelling a child may run user code.
            let mut children = self.frame.with_rare(|rare| std::mem::take(&mut rare.children));
            let _ = children.poll_cancel_dependents(group.node(), cx);
            self.frame.with_rare(|rare| rare.children = children);
        }
        Poll::Pending
    }
}
