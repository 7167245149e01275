//! A node with no future of its own, and its owner's handle to it.

use std::mem;
use std::panic::Location;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::Waker;

use smallvec::SmallVec;

use super::node::{Header, Node, Vtable};
use crate::job::{CancelCause, Edge, Env, Kind, NodeOptions, Undelivered};
use crate::sys::sync::{AtomicBool, AtomicU64, Mutex, Ordering};
use crate::sys::unwind;

/// Borrowed children that are new or have been woken.
pub(crate) type Inbox = SmallVec<[Node; 4]>;

#[repr(C)]
struct GroupNode {
    header: Header,
    part: GroupPart,
}

struct GroupPart {
    deadline: AtomicU64,
    mail: Mutex<Mail>,
    /// Whether the inbox has anything, for looking without the lock.
    has_mail: AtomicBool,
}

/// What other threads leave for the owner, and how they tell it.
#[derive(Default)]
struct Mail {
    owner: Option<Waker>,
    failure: Option<Undelivered>,
    inbox: Inbox,
    /// Whether the owner has gone, so that nothing more is accepted.
    is_closed: bool,
}

static VTABLE: Vtable = Vtable {
    // SAFETY: counted; only `allocate` uses this vtable, on a boxed `GroupNode`.
    deallocate: |header| drop(unsafe { Box::from_raw(header.cast::<GroupNode>().as_ptr()) }),
    task: None,
};

impl Node {
    #[inline(always)]
    fn allocate(options: &NodeOptions<'_>) -> Self {
        assert!(!options.kind.is_dispatched() && options.kind != Kind::Borrowed);
        // Allocated first, so that it is put together in place.
        let place = Box::new_uninit();
        let (deadline, has_mail) = (options.deadline.into(), false.into());
        let part = GroupPart { deadline, mail: Mutex::default(), has_mail };
        let header = Header::new(&VTABLE, options, false);
        let group = Box::leak(Box::write(place, GroupNode { header, part }));
        // SAFETY: a new node counts a reference for its maker.
        unsafe { Self::from_raw(NonNull::from(group).cast()) }
    }

    /// Its children keep it alive through their environment's runtime.
    pub(in crate::job) fn new_root() -> Self {
        Self::allocate(&NodeOptions::new(Kind::Root, Edge::CHILD, Location::caller(), None))
    }

    #[inline]
    fn group_part(&self) -> &GroupPart {
        assert!(self.header().vtable.task.is_none());
        // SAFETY: counted; a vtable with no task is the one above.
        unsafe { &(*self.pointer().cast::<GroupNode>().as_ptr()).part }
    }

    /// A group's or a hop's. Any other node has its parent's, unless it is shielded.
    #[inline]
    pub(crate) fn own_deadline(&self) -> Option<u64> {
        match self.kind() {
            Kind::Child | Kind::Local | Kind::Borrowed | Kind::Orphan => None,
            Kind::Hop => self.joiner().map(|joiner| joiner.deadline),
            _ => Some(self.group_part().deadline.load(Ordering::Relaxed)),
        }
    }

    /// For a group. It runs no user code, so the caller may have the node's lock.
    #[inline]
    pub(super) fn take_owner_waker(&self) -> Option<Waker> {
        self.group_part().mail.lock().owner.take()
    }

    /// Whether it is a group that keeps such a waker for its owner.
    pub(crate) fn keeps_waker(&self, is_such: fn(&Waker) -> bool) -> bool {
        self.header().vtable.task.is_none()
            && self.group_part().mail.lock().owner.as_ref().is_some_and(is_such)
    }

    /// Keeps a group's first failure for its owner, reports any other, and cancels the group.
    #[cold]
    pub(crate) fn fail_group(&self, failure: Undelivered) {
        let mut mail = self.group_part().mail.lock();
        let refused =
            if mail.is_closed { Some(failure) } else { failure.keep_first(&mut mail.failure) };
        drop(mail);
        self.cancel(CancelCause::Failure);
        drop(refused);
    }

    /// Asks a scope to poll its borrowed `child`. Gives that back if the scope's future has gone.
    #[inline]
    pub(crate) fn post(&self, child: Node) -> Option<Node> {
        let part = self.group_part();
        let mut mail = part.mail.lock();
        if mail.is_closed {
            return Some(child);
        }
        mail.inbox.push(child);
        part.has_mail.store(true, Ordering::Relaxed);
        let owner = mail.owner.take();
        drop(mail);
        owner.into_iter().for_each(unwind::wake);
        None
    }

    /// Whether a child was [posted](Self::post). If this misses one, [`Group::suspend`] does not.
    #[inline]
    pub(crate) fn has_mail(&self) -> bool {
        self.group_part().has_mail.load(Ordering::Relaxed)
    }

    #[inline]
    pub(crate) fn take_inbox(&self) -> Inbox {
        let mut mail = self.group_part().mail.lock();
        self.group_part().has_mail.store(false, Ordering::Relaxed);
        mem::take(&mut mail.inbox)
    }

    /// Refuses whatever is left for a group's owner from now on, and reports a failure that was.
    pub(crate) fn close_inbox(&self) -> Inbox {
        let mut mail = self.group_part().mail.lock();
        mail.is_closed = true;
        let (inbox, failure) = (mem::take(&mut mail.inbox), mail.failure.take());
        drop(mail);
        drop(failure);
        inbox
    }
}

/// The owner's handle to a group, which is a subscriber for as long as it has an owner. If the owner
/// does not finish it or hand it over, dropping this cancels it, and leaves it to a root.
pub(crate) struct Group(Node);

impl Group {
    /// With no `parent`, the options must have an environment.
    #[inline]
    pub(crate) fn new(parent: Option<&Node>, options: &NodeOptions<'_>) -> Self {
        let node = Node::allocate(options);
        let no_fallback = || -> Arc<Env> { unreachable!("a group is given its environment") };
        // SAFETY: it is new, and its second reference is the tree's.
        unsafe { node.attach(parent, options, no_fallback) };
        node.note_launch();
        Self(node)
    }

    #[inline]
    pub(crate) fn node(&self) -> &Node {
        &self.0
    }

    #[inline]
    pub(crate) fn set_deadline(&self, deadline: u64) {
        self.0.group_part().deadline.store(deadline, Ordering::Relaxed);
    }

    /// Call it before looking at the group, so that `suspend` notices a later change.
    #[inline]
    pub(crate) fn begin_poll(&self) {
        self.0.word().begin_poll();
    }

    /// Has `waker` woken once the group is cancelled, has drained or has mail; now, if it has.
    pub(crate) fn suspend(&self, waker: &Waker) {
        // It is cloned, and the one that it replaces is dropped, outside the lock.
        let mut spare = None;
        loop {
            let mut mail = self.0.group_part().mail.lock();
            if !mail.inbox.is_empty() || self.0.state().is_notified() {
                drop(mail);
                return unwind::contain(|| waker.wake_by_ref());
            }
            if spare.is_some() {
                return mem::swap(&mut mail.owner, &mut spare);
            }
            if mail.owner.as_ref().is_some_and(|owner| owner.will_wake(waker)) {
                return;
            }
            drop(mail);
            spare = Some(waker.clone());
        }
    }

    /// Finishes it if it awaits no child. Otherwise the last to leave wakes the owner.
    #[inline]
    pub(crate) fn try_finish(&self) -> bool {
        self.0.try_finish()
    }

    #[inline]
    pub(crate) fn take_failure(&self) -> Option<Undelivered> {
        self.0.is_cancelled().then(|| self.0.group_part().mail.lock().failure.take())?
    }

    /// For an owner that is being dropped: cancels it, unless it has been handed over already.
    pub(crate) fn close(&self) {
        drop(self.0.close_inbox());
        if !self.0.state().has_body_ended() {
            self.0.cancel(CancelCause::OwnerDropped);
            self.0.cancel_background_last();
        }
    }

    /// Drops the owner's waker and the inbox. They may count references to this very node: a waker through a
    /// handle, a child as its own.
    #[inline]
    pub(crate) fn discard_mail(&self) {
        let mut mail = self.0.group_part().mail.lock();
        let _left = (mail.owner.take(), mem::take(&mut mail.inbox));
        drop(mail);
    }
}

impl Drop for Group {
    #[inline]
    fn drop(&mut self) {
        if !self.0.is_finished() {
            self.close();
            self.0.hand_over(None);
        }
        self.discard_mail();
    }
}
