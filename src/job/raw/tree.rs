//! Linking nodes into the tree, moving them, and unlinking them when they finish.

use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use super::node::{Guarded, Header, Node};
use crate::job::{CancelCause, Edge, Env, Kind, NodeOptions, Snapshot};
use crate::sys::sync::{MutexGuard, Ordering};
use crate::sys::{tally, unwind};

type Locked<'a> = MutexGuard<'a, Guarded>;

impl Guarded {
    #[inline]
    fn view(&self, child: NonNull<Header>) -> ManuallyDrop<Node> {
        // SAFETY: linked nodes live; callers pass one from this list, and use it under this lock.
        unsafe { Node::view(child) }
    }

    #[inline]
    fn has_awaited_children(&self) -> bool {
        self.children.last().is_some_and(|last| self.view(last).state().is_awaited())
    }

    /// Makes the list's order agree with `child`'s edge.
    ///
    /// # Safety
    /// `child` must be in no list, and count a reference for the tree.
    #[inline]
    unsafe fn link(&mut self, child: &Node) {
        // SAFETY: the tree's reference keeps it in place until it is removed.
        unsafe {
            if child.state().is_awaited() {
                self.children.push_back(child.pointer());
            } else {
                self.children.push_front(child.pointer());
            }
        }
    }

    /// The newest awaited children that `count`, newest first. It gives one more for each that it has had to
    /// pass over, so that waiting for them all takes linear time.
    pub(in crate::job) fn last_children(&self, count: fn(Snapshot) -> bool) -> Vec<Node> {
        let children = self.children.iter_backwards().map(|child| self.view(child));
        let (mut found, mut wanted) = (Vec::new(), 1);
        for child in children.take_while(|child| child.state().is_awaited()) {
            match count(child.state()) {
                true => found.push(Node::clone(&child)),
                false => wanted += 1,
            }
            if found.len() == wanted {
                break;
            }
        }
        found
    }
}

/// The tree's reference to a node that has finished, and must now leave its parent's list.
#[must_use]
struct Leaving {
    node: Node,
    may_have_subscribers: bool,
}

impl Node {
    /// Links a new node under `parent`, and returns whether it waits to be started.
    ///
    /// With no parent it goes under the root of its environment, or of `fallback`'s. So does one whose
    /// parent has finished, which is born cancelled.
    ///
    /// # Safety
    /// No other thread can reach this node, and it counts a reference for the tree.
    #[inline]
    pub(super) unsafe fn attach(
        &self,
        parent: Option<&Node>,
        options: &NodeOptions<'_>,
        fallback: impl FnOnce() -> Arc<Env>,
    ) -> bool {
        // SAFETY: the caller's promise; a failed attempt changes nothing.
        let under = |parent, env, born| unsafe { self.try_attach(parent, options, env, born) };
        if let Some(is_lazy) = parent.and_then(|parent| under(parent, options.env, None)) {
            return is_lazy;
        }
        let fallback = options.env.is_none().then(fallback);
        let env = options.env.or(fallback.as_deref()).expect("it has one or the other");
        let too_late = parent.map(|_| CancelCause::ScopeFinished);
        // SAFETY: as above.
        unsafe { self.try_attach(env.runtime.root.shard(), options, Some(env), too_late) }
            .expect("a root never finishes")
    }

    /// # Safety
    /// As for `attach`.
    #[inline(always)]
    unsafe fn try_attach(
        &self,
        parent: &Node,
        options: &NodeOptions<'_>,
        env: Option<&Env>,
        mut cancelled: Option<CancelCause>,
    ) -> Option<bool> {
        let mut siblings = parent.lock();
        let above = parent.word().observe();
        if above.is_finished() {
            return None;
        }
        // SAFETY: the parent is linked, and cannot finish under its lock. A root's children bring one.
        let inherited = || unsafe { parent.env() };
        if let Some(env) = env.filter(|_| above.kind() != Kind::Root) {
            env.runtime.note_parent(&inherited().runtime);
        }
        let env = env.unwrap_or_else(inherited);
        // A finished job still knows its name, and a retracted hop's `Runnable` its executor.
        let owns_env = !ptr::eq(env, parent.header().env.get())
            || (env.is_named && options.kind.is_job())
            || options.kind == Kind::Hop;
        self.header().env.set(if owns_env { Arc::into_raw(env.share()) } else { env.address() });

        if !options.edge.is_shielded && above.is_cancelled() {
            cancelled = Some(above.cause());
            if let Some(reason) = siblings.extra.as_ref().and_then(|it| it.reason.clone()) {
                self.lock().extra().reason = Some(reason);
            }
        }
        self.word().initialise((options.edge, above.kind() == Kind::Root), owns_env, cancelled);
        let is_lazy = self.state().is_unstarted();
        self.header().parent.store(parent.pointer().as_ptr(), Ordering::Relaxed);
        // SAFETY: the caller's promise.
        unsafe { siblings.link(self) };
        let is_dependent = is_lazy || options.is_background;
        if is_dependent {
            siblings.extra().has_new_dependents = true;
        }
        drop(siblings);

        if is_dependent && parent.word().add_dependent() {
            parent.wake();
        }
        Some(is_lazy)
    }

    /// # Safety
    /// The node must be linked, and its parent stable, whenever the result is used.
    #[inline]
    pub(super) unsafe fn parent_view(&self) -> ManuallyDrop<Node> {
        let parent = self.header().parent.load(Ordering::Acquire);
        // SAFETY: linked nodes live, and so do their parents.
        unsafe { Node::view(NonNull::new_unchecked(parent)) }
    }

    /// `None` if this node has finished, or its parent is a root.
    pub(crate) fn parent(&self) -> Option<Node> {
        let _cannot_finish_or_move = self.lock();
        let state = self.word().observe();
        // SAFETY: stable parent; we have the lock of an unfinished node.
        let parent = (!state.is_finished()).then(|| unsafe { self.parent_view() })?;
        (parent.kind() != Kind::Root).then(|| Node::clone(&parent))
    }

    pub(crate) fn awaits_children(&self) -> bool {
        self.lock().has_awaited_children()
    }

    /// Calls `visit` under this node's lock.
    pub(in crate::job) fn for_each_child(&self, mut visit: impl FnMut(&Node)) {
        let guarded = self.lock();
        guarded.children.iter().for_each(|child| visit(&guarded.view(child)));
    }

    /// The subscribers and then the awaited children, each oldest first. It never keeps the lock for
    /// long, so a child that comes or goes meanwhile may be missed.
    pub(crate) fn children(&self) -> Vec<Node> {
        const AT_ONCE: usize = if cfg!(coscope_loom) { 1 } else { 1024 };
        if !self.state().is_observed() {
            return Vec::new();
        }
        let mut guarded = self.lock();
        let all = guarded.children.iter().map(|child| guarded.view(child));
        let subscribers = all.take_while(|child| !child.state().is_awaited());
        let mut children: Vec<_> = subscribers.map(|child| Node::clone(&child)).collect();
        children.reverse();
        let subscribers = children.len();
        loop {
            let anchor = children[subscribers..].iter().rfind(|child| !child.is_finished());
            // SAFETY: an awaited child leaves this list only after it has finished, and under our lock.
            let rest = unsafe { guarded.children.iter_after(anchor.map(Node::pointer)) };
            let rest = rest.map(|child| guarded.view(child));
            let awaited = rest.filter(|child| child.state().is_awaited() && !child.is_finished());
            let before = children.len();
            children.extend(awaited.take(AT_ONCE).map(|child| Node::clone(&child)));
            drop(guarded);
            if children.len() - before < AT_ONCE {
                return children;
            }
            children.reserve(AT_ONCE);
            guarded = self.lock();
        }
    }

    /// Keeps a subscriber under `parent`, or else under a root. Any other node stays where it is.
    /// Returns whether it was elsewhere.
    #[inline]
    pub(crate) fn subscribe_to(&self, parent: Option<&Node>, is_shielded: bool) -> bool {
        let (state, own) = (self.state(), self.header().parent.load(Ordering::Relaxed));
        let is_there = parent.map_or(state.is_at_root(), |parent| parent.pointer().as_ptr() == own);
        let must_move = !is_there || state.is_shielded() != is_shielded;
        if must_move {
            self.move_under(parent, Edge::subscriber(is_shielded));
        }
        must_move
    }

    /// Makes `parent`, or else a root, wait for a subscriber whose owner has let go of it. A group
    /// then finishes with its last child.
    pub(crate) fn hand_over(&self, parent: Option<&Node>) {
        self.move_under(parent, Edge { is_awaited: true, is_shielded: parent.is_some() });
    }

    #[cold]
    fn move_under(&self, to: Option<&Node>, edge: Edge) {
        // A future can be moved into its own child.
        let to = to.filter(|to| to.lineage().all(|above| above != *self));
        let cannot_finish = self.lock();
        if !self.word().begin_move() {
            return;
        }
        drop(cannot_finish);
        // SAFETY: it is linked, with a stable parent. Before it is unlinked below, it counts its environment.
        let (env, from) = unsafe { (self.env(), Node::clone(&self.parent_view())) };
        if !self.state().owns_env() {
            // `set_edge` records this count.
            std::mem::forget(env.share());
        }
        to.and_then(Node::shared_env).inspect(|above| env.runtime.note_parent(&above.runtime));
        let mut siblings = from.lock();
        // SAFETY: lists are locked, and it is this parent's child.
        unsafe { siblings.children.remove(self.pointer()) };
        let emptied = from.child_has_left(siblings);

        let join = |parent: &Node| {
            let mut siblings = parent.lock();
            let above = parent.word().observe();
            (!above.is_finished()).then(|| {
                self.word().set_edge(edge, above.kind() == Kind::Root);
                // SAFETY: it was removed above, and still counts the tree's reference.
                unsafe { siblings.link(self) };
                self.header().parent.store(parent.pointer().as_ptr(), Ordering::Release);
            })
        };
        // Only the root of its own environment is sure to outlive it.
        to.and_then(join).or_else(|| join(env.runtime.root.shard()));
        Leaving::unlink(emptied);
        if let Some(to) = to.filter(|to| !edge.is_shielded && to.is_cancelled()) {
            self.cancel_from_above(to.cancellation());
        }

        // Whoever read the old parent under this lock is done with it before we drop `from`.
        let guarded = self.lock();
        self.word().end_move();
        if edge.is_awaited && self.header().vtable.task.is_none() {
            self.word().detach();
        }
        let is_due = self.state().is_detached() && !guarded.has_awaited_children();
        Leaving::unlink(is_due.then(|| self.finish(guarded)));
    }

    /// For a group's owner: finishes it if it awaits no child. Otherwise the last to leave wakes it.
    #[inline]
    pub(super) fn try_finish(&self) -> bool {
        let guarded = self.lock();
        let state = self.state();
        if state.has_body_ended() || state.is_moving() || guarded.has_awaited_children() {
            self.word().drain();
            return state.is_finished();
        }
        Leaving::unlink(Some(self.finish(guarded)));
        true
    }

    /// Leaves a task to finish with its last awaited child, which may be now.
    ///
    /// # Safety
    /// Only its poller calls this, once. If `self` is a view, it is dangling afterwards.
    #[inline]
    pub(super) unsafe fn end_body(&self) {
        if self.word().finish_if_unobserved() {
            return Leaving::unlink(Some(self.has_finished(false)));
        }
        let guarded = self.lock();
        if guarded.has_awaited_children() || self.state().is_moving() {
            return self.word().detach();
        }
        Leaving::unlink(Some(self.finish(guarded)));
    }

    /// For the one caller that has found an unfinished node with nothing left to wait for.
    #[inline]
    fn finish(&self, mut guarded: Locked<'_>) -> Leaving {
        self.word().finish();
        let has_subscribers = !guarded.children.is_empty();
        let watchers = guarded.extra.as_mut().map(|extra| extra.take_watchers());
        drop(guarded);
        if let Some(watchers) = watchers {
            // SAFETY: it is linked until we unlink it.
            watchers.notify(self, unsafe { self.env() });
        }
        self.has_finished(has_subscribers)
    }

    /// For the one caller that has just marked it as finished.
    #[inline]
    fn has_finished(&self, may_have_subscribers: bool) -> Leaving {
        if self.kind().is_job() {
            tally::add(-1);
        }
        self.wake_joiner();
        // SAFETY: whoever finishes a node gets the tree's reference to it.
        Leaving { node: unsafe { Self::from_raw(self.pointer()) }, may_have_subscribers }
    }

    /// For a job that has just been unlinked. Its handles may be kept for long, and must not keep a
    /// tracing span open.
    #[inline]
    fn release_bound_values(&self) {
        let state = self.state();
        // SAFETY: it owns a count, and we are the one caller that may replace it.
        let owned = (state.owns_env() && state.kind().is_job()).then(|| unsafe { self.env() });
        let Some(bare) = owned.filter(|env| env.binds).map(Env::without_bound_values) else {
            return;
        };
        let no_reader = self.lock();
        let earlier = self.header().env.replace(Arc::into_raw(bare));
        drop(no_reader);
        // SAFETY: that was its count. It has finished, so only `shared_env` reads it, under the lock.
        drop(unsafe { Arc::from_raw(earlier) });
    }

    /// Ends a removal from this node's list. Gives this node, if it must now leave too. Otherwise a
    /// sibling may free it once it is unlocked, so it is not used after that.
    #[inline(always)]
    fn child_has_left(&self, mut guarded: Locked<'_>) -> Option<Leaving> {
        let state = self.state();
        // Declared before the guard, so that it wakes after the unlocking.
        let _departure = state.has_dependents().then(|| guarded.extra().departure());
        let guarded = guarded;
        if state.is_finished() {
            let is_due = state.is_lingering() && guarded.children.is_empty();
            // SAFETY: the last subscriber of a lingering node gets the tree's reference to it.
            let node = is_due.then(|| unsafe { Self::from_raw(self.pointer()) })?;
            return Some(Leaving { node, may_have_subscribers: false });
        }
        if !(state.is_detached() || state.is_draining()) || guarded.has_awaited_children() {
            return None;
        }
        if state.is_detached() {
            return (!state.is_moving()).then(|| self.finish(guarded));
        }
        let owner = self.word().wake().then(|| self.take_owner_waker()).flatten();
        drop(guarded);
        owner.into_iter().for_each(unwind::wake);
        None
    }
}

impl Leaving {
    /// Unlinks a finished node, and then each ancestor that was waiting only for it.
    #[inline]
    fn unlink(mut next: Option<Self>) {
        while let Some(Self { node, may_have_subscribers }) = next {
            // SAFETY: stable parent, since a finished node never moves; and it is still linked.
            let parent = unsafe { node.parent_view() };
            let mut siblings = parent.lock();
            // SAFETY: lists are locked, and it is this parent's child.
            unsafe { siblings.children.remove(node.pointer()) };
            let lingers = may_have_subscribers && {
                let guarded = node.lock();
                (!guarded.children.is_empty()).then(|| node.word().linger()).is_some()
            };
            if lingers {
                // SAFETY: it was removed above, and the tree keeps its reference.
                unsafe { siblings.link(&ManuallyDrop::new(node)) };
                next = parent.child_has_left(siblings);
            } else {
                // A root lives as long as its child's environment, so the child is dropped last.
                next = parent.child_has_left(siblings);
                // Nothing unwinds while `next` is linked.
                unwind::contain(move || node.release_bound_values());
            }
        }
    }
}
