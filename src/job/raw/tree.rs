//! Linking nodes into the tree, reading it, and unlinking them when they finish.

use std::mem::ManuallyDrop;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::node::{Guarded, Header, Node};
use crate::job::{CancelCause, Env, Flags};
use crate::platform::sync::{MutexGuard, Ordering};
use crate::platform::tally;

impl Guarded {
    fn view(&self, child: NonNull<Header>) -> ManuallyDrop<Node> {
        // SAFETY: N2 and N3; callers pass a linked child, and use the view under this lock.
        unsafe { Node::borrowed(child) }
    }

    fn is_bare(&self) -> bool {
        self.children.is_empty() && self.watchers.is_empty()
    }

    pub(super) fn holds(&self) -> impl Iterator<Item = ManuallyDrop<Node>> {
        let children = self.children.iter().map(|child| self.view(child));
        children.take_while(|child| child.flags().contains(Flags::HOLD))
    }

    /// # Safety
    /// `child` must be in no list, and count a reference for the tree.
    #[inline]
    pub(super) unsafe fn link(&mut self, child: &Node) {
        // SAFETY: L1, by N2.
        unsafe {
            if child.flags().contains(Flags::HOLD) {
                self.children.push_front(child.pointer());
            } else {
                self.children.push_back(child.pointer());
            }
        }
    }
}

impl Node {
    /// Links a new node under `parent`, and returns whether it waits to be started.
    ///
    /// If `parent` has finished, or is any root, the node goes under the root of its own
    /// environment, or of `fallback`'s if it has none. In the first case it is born cancelled.
    ///
    /// # Safety
    /// No other thread can reach this node, and it counts a reference for the tree.
    #[inline]
    pub(super) unsafe fn attach(&self, parent: &Node, fallback: fn() -> Arc<Env>) -> bool {
        let parent = Some(parent).filter(|parent| !parent.flags().contains(Flags::ROOT));
        // SAFETY: the caller's promise.
        unsafe {
            let attached = parent.and_then(|parent| self.try_attach(parent));
            attached.unwrap_or_else(|| self.attach_to_root(parent.is_some(), fallback))
        }
    }

    /// # Safety
    /// As for `attach`.
    #[cold]
    unsafe fn attach_to_root(&self, too_late: bool, fallback: fn() -> Arc<Env>) -> bool {
        if !self.flags().contains(Flags::OWNS_ENV) {
            self.header().env.set(Arc::into_raw(fallback()));
        }
        if too_late {
            self.state().clear(Flags::ATOMIC | Flags::UNSTARTED);
        }
        // SAFETY: N5; it has a count of its own.
        let binds = if unsafe { self.env() }.binds { Flags::BINDS } else { Flags::empty() };
        self.state()
            .initialise(Flags::OWNS_ENV | binds, too_late.then_some(CancelCause::ScopeFinished));
        // SAFETY: N5, as it now owns its environment; and the caller's promise.
        unsafe { self.try_attach(self.env().host.root().shard()) }.expect("a root never finishes")
    }

    /// # Safety
    /// As for `attach`.
    #[inline]
    unsafe fn try_attach(&self, parent: &Node) -> Option<bool> {
        let (header, own) = (self.header(), self.flags());
        let mut siblings = parent.lock();
        let above = parent.state().make_busy();
        let borrows_env = !own.contains(Flags::OWNS_ENV);
        if above.contains(Flags::FINISHED) {
            return None;
        }

        let mut inherited = Flags::empty();
        if borrows_env {
            header.env.set(parent.header().env.get());
            // SAFETY: N5; by S3 the parent cannot finish while we have its lock.
            let env = unsafe { parent.env() };
            inherited.set(Flags::BINDS, env.binds);
            if env.is_named && own.contains(Flags::JOB) {
                // SAFETY: N5. With a count of its own, a finished job still knows its name.
                unsafe { Arc::increment_strong_count(header.env.get()) };
                inherited |= Flags::OWNS_ENV;
            }
        }
        inherited.set(Flags::AT_ROOT, above.contains(Flags::ROOT));
        let mut cause = None;
        if !own.contains(Flags::SHIELD) {
            if let Some(own) = self.own_deadline() {
                // SAFETY: by S3 the parent cannot finish while we have its lock.
                let earliest = own.min(unsafe { parent.deadline() });
                self.frame_part().deadline.store(earliest, Ordering::Relaxed);
            } else {
                debug_assert!(
                    !above.contains(Flags::TASK),
                    "a task takes its deadline from a frame"
                );
            }
            if above.intersects(Flags::CANCELLED | Flags::REFUSES) {
                let cancelled = above.contains(Flags::CANCELLED);
                cause = Some(if cancelled { above.cause() } else { CancelCause::Shutdown });
                self.state().clear(Flags::UNSTARTED);
                if let Some(reason) = siblings.watchers.reason() {
                    self.with_extra(|extra| extra.reason = Some(reason));
                }
            }
        }
        header.state.initialise(inherited, cause);
        header.parent.store(parent.pointer().as_ptr(), Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { siblings.link(self) };
        drop(siblings);

        let lazy = own.contains(Flags::UNSTARTED) && cause.is_none();
        if lazy && parent.set(Flags::HAS_LAZY).contains(Flags::DRAINING) {
            parent.wake();
        }
        Some(lazy)
    }

    /// # Safety
    /// The node must be linked, and its parent stable (N4), whenever the result is used.
    #[inline]
    pub(super) unsafe fn parent(&self) -> ManuallyDrop<Node> {
        let parent = self.header().parent.load(Ordering::Acquire);
        // SAFETY: N2, by the caller's promise.
        unsafe { Node::borrowed(NonNull::new_unchecked(parent)) }
    }

    /// The parent of an unfinished node that is not a hold.
    pub(in crate::job) fn fixed_parent(&self) -> Node {
        let _cannot_finish = self.lock();
        let flags = self.state().make_busy();
        assert!(!flags.intersects(Flags::HOLD | Flags::FINISHED | Flags::ROOT));
        // SAFETY: N2 and N4, by the assertion.
        Node::clone(&*unsafe { self.parent() })
    }

    /// Calls `visit` under this node's lock.
    pub(in crate::job) fn for_each_child(&self, mut visit: impl FnMut(&Node)) {
        let guarded = self.lock();
        guarded.children.iter().for_each(|child| visit(&guarded.view(child)));
    }

    pub(crate) fn children(&self) -> Vec<Node> {
        let mut children = Vec::new();
        if self.flags().contains(Flags::BUSY) {
            self.for_each_child(|child| children.push(child.clone()));
        }
        children
    }

    /// Like `children`, oldest first, but it never keeps the lock for long. A child that comes or
    /// goes meanwhile may be missed.
    pub(crate) fn children_gradually(&self) -> Vec<Node> {
        const AT_ONCE: usize = if cfg!(coscope_loom) { 1 } else { 1024 };
        if !self.flags().contains(Flags::BUSY) {
            return Vec::new();
        }
        let mut guarded = self.lock();
        let mut children: Vec<_> = guarded.holds().map(|hold| Node::clone(&hold)).collect();
        children.reverse();
        let holds = children.len();
        loop {
            // Only a hold can leave this list without finishing (N4), and finishing comes first.
            let anchor = children[holds..].iter().rfind(|child| !child.is_finished());
            // SAFETY: N3; we have the lock, and the anchor is therefore still in the list.
            let rest = unsafe { guarded.children.iter_after(anchor.map(Node::pointer)) };
            let rest = rest.map(|child| guarded.view(child));
            let before = children.len();
            let others =
                rest.filter(|child| !child.flags().intersects(Flags::HOLD | Flags::FINISHED));
            children.extend(others.take(AT_ONCE).map(|child| Node::clone(&child)));
            drop(guarded);
            if children.len() - before < AT_ONCE {
                return children;
            }
            children.reserve(AT_ONCE);
            guarded = self.lock();
        }
    }

    /// If that child has finished, this waits for it to leave, since its callbacks may be running.
    /// It cannot spin instead: an unconfined caller runs on the stack of the call that will unlink it.
    pub(in crate::job) fn poll_last_started_child(&self, cx: &Context<'_>) -> Poll<Option<Node>> {
        let waker = cx.waker().clone();
        let mut guarded = self.lock();
        let children = guarded.children.iter_backwards().map(|child| guarded.view(child));
        let last = { children }.find(|child| !child.flags().contains(Flags::UNSTARTED));
        if last.as_ref().is_some_and(|child| child.is_finished()) {
            guarded.watchers.extra().departure_wakers.push(waker);
            return Poll::Pending;
        }
        Poll::Ready(last.map(|child| Node::clone(&child)))
    }

    #[inline]
    pub(crate) fn has_holds(&self) -> bool {
        self.flags().contains(Flags::BUSY) && self.lock().holds().next().is_some()
    }

    /// All the holds, unless one `matches`.
    pub(in crate::job) fn holds_unless(&self, matches: fn(&Node) -> bool) -> Option<Vec<Node>> {
        let guarded = self.lock();
        if guarded.holds().any(|hold| matches(&hold)) {
            return None;
        }
        Some(guarded.holds().map(|hold| Node::clone(&hold)).collect())
    }

    /// Finishes a frame if it has no children; otherwise the last to leave wakes it. Only its
    /// owner calls this, after [`move_under`](Self::move_under) in the same poll.
    #[inline]
    pub(in crate::job) fn try_finish_frame(&self) -> bool {
        // SAFETY: the owner counts a reference; by N4 the parent is stable.
        unsafe { self.finish_unshared(true) || self.finish_or(Flags::DRAINING) }
    }

    /// Leaves the node to finish with its last child, which may be now.
    ///
    /// # Safety
    /// Only its owner calls this, once, on a node that is not a hold. If `self` is a borrowed
    /// view, it is dangling afterwards.
    #[inline]
    pub(super) unsafe fn end_body(&self) {
        // SAFETY: the caller's promise; N4.
        unsafe { _ = self.finish_unshared(false) || self.finish_or(Flags::BODY_DONE) };
    }

    /// Finishes a node that nobody else knows of, with no atomic operation but its parent's lock.
    ///
    /// # Safety
    /// As for `finish_or`. With `is_counted`, `self` counts a reference.
    #[inline]
    unsafe fn finish_unshared(&self, is_counted: bool) -> bool {
        let (references, before) = (1 + u64::from(is_counted), self.flags());
        // One that has not yet waited for its children is likely to have some.
        if before & (Flags::BUSY | Flags::DRAINING) == Flags::BUSY || !before.has_only(references) {
            return false;
        }
        // SAFETY: the caller's promise.
        let parent = unsafe { self.parent() };
        let siblings = parent.lock();
        // A child can reach it too, so none may come or go while the references are counted.
        let guarded = before.contains(Flags::BUSY).then(|| self.lock());
        let seen = self.flags();
        let is_bare = guarded.map_or(!seen.contains(Flags::BUSY), |guarded| guarded.is_bare());
        if !(is_bare && seen.has_only(references)) {
            return false;
        }
        self.state().finish_unshared(seen);
        // SAFETY: S5; the one reference that is left is the caller's, or else the tree's.
        unsafe {
            let own = (!is_counted).then(|| Node::from_raw(self.pointer()));
            Node::unlink(Node::depart(self.pointer(), own, &parent, siblings));
        }
        true
    }

    /// # Safety
    /// Only its owner calls this, on an unfinished node whose parent is stable.
    #[inline]
    unsafe fn finish_or(&self, waiting: Flags) -> bool {
        if !self.state().finish_if_plain() {
            let mut guarded = self.lock();
            while guarded.holds().next().is_some() {
                drop(guarded);
                self.evict_holds();
                guarded = self.lock();
            }
            if !guarded.children.is_empty() {
                if !self.flags().contains(waiting) {
                    self.set(waiting);
                }
                return false;
            }
            self.state().finish();
            let watchers = guarded.watchers.take_all();
            drop(guarded);
            // SAFETY: N5; it is still linked.
            watchers.notify(self, unsafe { self.env() });
        }
        // SAFETY: N2; we finished it, so the tree's reference is ours to give up.
        unsafe { Node::unlink(Some(Node::from_raw(self.pointer()))) };
        true
    }

    /// Unlinks a finished node, and then each ancestor that was waiting only for it.
    ///
    /// # Safety
    /// `finished` must be the tree's reference, and its parent stable.
    #[inline]
    unsafe fn unlink(mut finished: Option<Self>) {
        while let Some(node) = finished {
            // SAFETY: the caller's promise, or N4 for an ancestor, which is no hold.
            finished = unsafe {
                let parent = node.parent();
                Self::depart(node.pointer(), Some(node), &parent, parent.lock())
            };
        }
    }

    /// Takes a finished `child` out of `siblings`, and drops the tree's `reference` to it. Gives the
    /// tree's reference to `parent`, if that has now finished too.
    ///
    /// # Safety
    /// `child` must be linked to `parent`. That view is not used after unlocking, when a sibling may
    /// finish the parent.
    #[inline(always)]
    unsafe fn depart(
        child: NonNull<Header>,
        reference: Option<Self>,
        parent: &Self,
        siblings: MutexGuard<'_, Guarded>,
    ) -> Option<Self> {
        // Declared first, so that it wakes after the unlocking.
        let _departure;
        let mut siblings = siblings;
        // SAFETY: N2 and N3, by the caller's promise.
        unsafe {
            if Self::borrowed(child).flags().contains(Flags::JOB) {
                tally::add(-1);
            }
            siblings.children.remove(child);
        }
        let flags = parent.flags();
        _departure = flags.contains(Flags::HAS_LAZY).then(|| siblings.watchers.departure());
        if !siblings.children.is_empty() || !flags.intersects(Flags::BODY_DONE | Flags::DRAINING) {
            return None;
        }
        if !flags.contains(Flags::BODY_DONE) {
            if parent.state().wake() {
                let wakers = parent.take_wakers();
                drop(siblings);
                drop(reference);
                wakers.wake();
            }
            return None;
        }
        parent.state().finish();
        let watchers = siblings.watchers.take_all();
        drop(siblings);
        drop(reference);
        // SAFETY: N2; we finished it, so the tree's reference is ours.
        let parent = unsafe { Self::from_raw(parent.pointer()) };
        // SAFETY: N5; it is still linked.
        watchers.notify(&parent, unsafe { parent.env() });
        Some(parent)
    }
}
