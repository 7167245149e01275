//! Holds that change parent.
//!
//! A future can be polled in one frame and later in another, outlive the frame that first polled
//! it, or be dropped anywhere. Its node follows it. All of that is rare, so one lock (N4) serves.

use std::sync::Arc;

use super::{Node, provisional};
use crate::job::Flags;
use crate::platform::sync::{Mutex, MutexGuard, Ordering, lazy};

lazy! {
    static MOVES: Mutex<()> = Mutex::new(());
}

type Moving = MutexGuard<'static, ()>;

/// What a move leaves to do once `MOVES` is unlocked.
#[must_use]
struct Moved {
    node: Node,
    from: Node,
    to: Node,
}

impl Moved {
    fn announce(self) {
        // The old parent may have been waiting for this hold.
        if self.from.is_cancelled() {
            self.from.wake();
        }
        if self.to.is_cancelled() {
            if !self.node.flags().contains(Flags::SHIELD) {
                self.node.cancel_from_above(self.to.cancellation());
            }
            self.to.wake();
        }
    }
}

impl Node {
    /// Whether `poller`, the current node, is this hold's parent, which is then stable (N4).
    #[inline]
    fn is_under(&self, poller: Option<&Node>) -> bool {
        match poller {
            Some(poller) => {
                self.header().parent.load(Ordering::Acquire) == poller.pointer().as_ptr()
            }
            None => self.flags().contains(Flags::AT_ROOT),
        }
    }

    /// Makes this hold a child of `poller`, the current node, or else of a root.
    #[inline]
    pub(in crate::job) fn move_under(&self, poller: Option<&Node>) {
        if !self.is_under(poller) {
            self.move_now(poller);
        }
    }

    #[cold]
    fn move_now(&self, to: Option<&Node>) {
        let moved = self.relink(to, &MOVES.lock());
        moved.announce();
    }

    /// Moves an unfinished hold under the unfinished `to`; under a root if there is none, or if
    /// that would make it its own ancestor.
    fn relink(&self, to: Option<&Node>, moving: &Moving) -> Moved {
        assert_eq!(self.flags() & (Flags::HOLD | Flags::FINISHED), Flags::HOLD);
        // Only the root of its own environment is sure to outlive it.
        let to = to.filter(|to| !to.flags().contains(Flags::ROOT));
        let to = to.filter(|to| to.search_upwards(|node| node == self, moving).is_none());
        // SAFETY: N5 and N4; it is linked, and we have `MOVES`.
        let (env, from) = unsafe { (self.env(), Node::clone(&self.parent())) };
        let to = to.unwrap_or_else(|| env.host.root().shard()).clone();
        if !self.flags().contains(Flags::OWNS_ENV) {
            // SAFETY: N5.
            unsafe { Arc::increment_strong_count(self.header().env.get()) };
            self.set(Flags::OWNS_ENV);
        }
        // SAFETY: N3; it is that parent's child.
        unsafe { from.lock().children.remove(self.pointer()) };
        self.state().clear(Flags::AT_ROOT | Flags::WATCHED | Flags::OWED);
        let mut siblings = to.lock();
        let above = to.state().make_busy();
        // SAFETY: it is in no list, and still counts the tree's reference.
        unsafe { siblings.link(self) };
        // Last, because either tells the hold's owner that its parent is stable.
        let no_reader = self.lock();
        self.header().parent.store(to.pointer().as_ptr(), Ordering::Release);
        drop(no_reader);
        if above.contains(Flags::ROOT) {
            self.set(Flags::AT_ROOT);
        }
        drop(siblings);
        Moved { node: self.clone(), from, to }
    }

    /// Passes on the holds that outlived this node's body: to the frame that polls this one, if
    /// there is one, and otherwise to a root until they are next polled.
    #[cold]
    pub(super) fn evict_holds(&self) {
        let moving = MOVES.lock();
        let holds: Vec<_> = self.lock().holds().map(|hold| Node::clone(&hold)).collect();
        let inline = self.flags().contains(Flags::HOLD);
        // SAFETY: N4; this node is unfinished, and we have `MOVES`.
        let heir = inline.then(|| unsafe { self.parent() });
        let moves: Vec<_> = holds.iter().map(|h| h.relink(heir.as_deref(), &moving)).collect();
        drop(moving);
        moves.into_iter().for_each(Moved::announce);
    }

    /// Turns a hold into a child that its parent waits for, and gives that parent. One under a
    /// root is first adopted by the current node, if `adopt` and there is one.
    fn release_hold(&self, adopt: bool) -> Node {
        provisional::with_frame(|poller| {
            let poller = poller.filter(|_| adopt);
            let moving = (!self.is_under(poller)).then(|| MOVES.lock());
            let rootless = self.flags().contains(Flags::AT_ROOT);
            let moved = moving.as_ref().filter(|_| rootless).map(|lock| self.relink(poller, lock));
            // SAFETY: N4; we have `MOVES` unless the parent is stable without it.
            let parent = Node::clone(&*unsafe { self.parent() });
            let mut siblings = parent.lock();
            self.state().clear(Flags::HOLD);
            // SAFETY: N3; it is that parent's child, and goes back behind the holds.
            unsafe {
                siblings.children.remove(self.pointer());
                siblings.link(self);
            }
            drop(siblings);
            let from_elsewhere = moving.is_some();
            drop(moving);
            if let Some(moved) = moved {
                moved.announce();
            }
            if from_elsewhere && parent.is_cancelled() {
                parent.wake();
            }
            parent
        })
    }

    /// Tells the tree that this frame's owner will not poll it again. Only the owner calls this,
    /// once. `before` is called with the parent, which cannot finish meanwhile.
    pub(in crate::job) fn disown(&self, adopt: bool, before: impl FnOnce(&Node)) {
        let flags = self.flags();
        assert!(!flags.intersects(Flags::TASK | Flags::BODY_DONE | Flags::FINISHED));
        let is_hold = flags.contains(Flags::HOLD);
        before(&if is_hold { self.release_hold(adopt) } else { self.fixed_parent() });
        // SAFETY: it is no hold any more, and `self` is counted.
        unsafe { self.end_body() };
    }

    /// This node and its ancestors below the root, unless it has finished. If one moves or finishes
    /// meanwhile, the rest may be those that it had before, or be missing.
    pub(crate) fn lineage(&self) -> impl Iterator<Item = Node> + use<> {
        let is_live = |node: &Node| !node.flags().intersects(Flags::FINISHED | Flags::ROOT);
        let parent = move |node: &Node| {
            let cannot_finish = node.lock();
            let has_parent = !node.state().make_busy().contains(Flags::FINISHED);
            // SAFETY: N4; by S3 it cannot finish while we have its lock.
            let parent = has_parent.then(|| Node::clone(&*unsafe { node.parent() }));
            drop(cannot_finish);
            parent.filter(is_live)
        };
        std::iter::successors(Some(self.clone()).filter(is_live), parent)
    }

    /// The nearest of this node and its ancestors that `matches`, unless this one has finished.
    pub(crate) fn find_upwards(&self, matches: impl Fn(&Node) -> bool) -> Option<Node> {
        if !self.is_finished() && matches(self) {
            return Some(self.clone());
        }
        self.lineage().find(matches)
    }

    fn search_upwards(&self, matches: impl Fn(&Node) -> bool, _: &Moving) -> Option<Node> {
        let _cannot_finish = self.lock();
        if self.state().make_busy().contains(Flags::FINISHED) {
            return None;
        }
        // SAFETY: N1.
        let mut node = unsafe { Node::borrowed(self.pointer()) };
        while !node.flags().contains(Flags::ROOT) {
            if matches(&node) {
                return Some(Node::clone(&node));
            }
            // SAFETY: N2 and N4; by S3 the first node cannot finish, and we have `MOVES`.
            node = unsafe { node.parent() };
        }
        None
    }
}
