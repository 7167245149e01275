//! What a frame's allocation has beyond the header.
//!
//! - F1: a node without `TASK` is the header of a `FrameNode`.
//! - F2: a frame's inbox is reached only through [`Inbox`] values that share one `'env`. The
//!   frame's owner has one, and empties and closes the inbox before it lets go of its own counted
//!   reference. If it is leaked instead, the node is never freed. So no borrowed future is touched
//!   or dropped after `'env`.

use std::marker::PhantomData;
use std::mem;
use std::panic::Location;
use std::pin::Pin;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::Waker;

use super::node::{Birth, Header, Node, Vtable};
use crate::job::{Env, Flags, Frame, Undelivered};
use crate::platform::sync::{AtomicBool, Mutex, Ordering, lazy};
use crate::platform::unwind;

pub(crate) type BorrowedChild<'env> = Pin<Box<dyn Future<Output = ()> + Send + 'env>>;

#[repr(C)]
struct FrameNode {
    header: Header,
    part: FramePart,
}

#[derive(Default)]
pub(in crate::job) struct FramePart {
    /// It is written only before the node is linked.
    pub(super) deadline: std::sync::atomic::AtomicU64,
    owner: Mutex<Owner>,
    /// Whether `owner` has a waker. Written under its lock, and before that waker is woken.
    has_owner: AtomicBool,
    /// Whether `rare` was ever used, so that most frames never lock it.
    used: AtomicBool,
    /// Whether its owner is sure to poll it after each wake, so that it is never abandoned.
    is_tended: std::sync::atomic::AtomicBool,
    rare: Mutex<Rare>,
}

#[derive(Default)]
struct Owner {
    waker: Option<Waker>,
    /// Foreign wakers that have been taken from here, and whose `wake` has not returned.
    wakes_under_way: u32,
}

#[derive(Default)]
struct Rare {
    failure: Option<Undelivered>,
    /// The cancelled parent, which must hear of every wake even if the owner's waker is stale.
    overseer: Option<Node>,
    inbox: Vec<BorrowedChild<'static>>,
    closed: bool,
}

/// Who must hear that a frame has been woken.
#[must_use]
pub(super) enum FrameWakers {
    Direct {
        owner: Option<Waker>,
        overseer: Option<Node>,
    },
    /// Such a waker may decide whether the frame is polled, so its wake is counted while it lasts.
    Foreign {
        owner: Waker,
        frame: Node,
    },
}

impl FrameWakers {
    #[inline(always)]
    pub(super) fn wake(self) {
        let overseer = match self {
            Self::Direct { owner, overseer } => {
                owner.into_iter().for_each(unwind::wake);
                overseer
            }
            Self::Foreign { owner, frame } => {
                unwind::wake(owner);
                frame.frame_part().owner.lock().wakes_under_way -= 1;
                frame.frame_part().overseer()
            }
        };
        overseer.inspect(|overseer| overseer.wake());
    }
}

static VTABLE: Vtable = Vtable {
    // SAFETY: F1; `allocate` boxed it.
    deallocate: |header| drop(unsafe { Box::from_raw(header.cast::<FrameNode>().as_ptr()) }),
    task: None,
};

impl FramePart {
    fn with_rare<T>(&self, f: impl FnOnce(&mut Rare) -> T) -> T {
        let mut rare = self.rare.lock();
        self.used.store(true, Ordering::Release);
        f(&mut rare)
    }

    #[inline]
    fn is_used(&self) -> bool {
        self.used.load(Ordering::Acquire)
    }

    #[inline]
    fn replace_owner(&self, owner: &mut Owner, waker: Option<Waker>) -> Option<Waker> {
        self.has_owner.store(waker.is_some(), Ordering::Release);
        mem::replace(&mut owner.waker, waker)
    }

    #[inline]
    pub(in crate::job) fn set_owner(&self, waker: &Waker) {
        let waker = waker.clone();
        let _earlier = self.replace_owner(&mut self.owner.lock(), Some(waker));
    }

    /// If this is stale, the waker that was taken is about to be woken.
    #[inline]
    pub(in crate::job) fn has_owner(&self) -> bool {
        self.has_owner.load(Ordering::Acquire)
    }

    /// For the thread that polls the frame. Returns whether every wake so far has arrived; if not,
    /// the overseer is woken when it does.
    pub(in crate::job) fn wake_owner(&self) -> bool {
        let mut owner = self.owner.lock();
        let (waker, under_way) = (self.replace_owner(&mut owner, None), owner.wakes_under_way);
        drop(owner);
        waker.into_iter().for_each(unwind::wake);
        under_way == 0
    }

    #[inline]
    fn overseer(&self) -> Option<Node> {
        self.is_used().then(|| self.rare.lock().overseer.clone())?
    }

    pub(in crate::job) fn mark_as_tended(&self) {
        self.is_tended.store(true, Ordering::Relaxed);
    }

    pub(in crate::job) fn is_tended(&self) -> bool {
        self.is_tended.load(Ordering::Relaxed)
    }

    pub(in crate::job) fn report_wakes_to(&self, overseer: &Node) {
        let overseer = overseer.clone();
        drop(self.with_rare(|rare| rare.overseer.replace(overseer)));
    }

    /// Gives `failure` back unless it is the first, and the owner is still there to receive it.
    pub(in crate::job) fn keep_failure(&self, failure: Undelivered) -> Option<Undelivered> {
        self.with_rare(|rare| match rare.failure {
            None if !rare.closed => rare.failure.replace(failure),
            _ => Some(failure),
        })
    }

    pub(in crate::job) fn take_failure(&self) -> Option<Undelivered> {
        self.rare.lock().failure.take()
    }

    /// Refuses later failures, and reports one that is here.
    pub(in crate::job) fn close(&self) {
        drop(self.with_rare(|rare| {
            rare.closed = true;
            rare.failure.take()
        }));
    }
}

impl Node {
    #[inline(always)]
    fn allocate(birth: Birth, references: u64) -> Self {
        assert!(!birth.flags.contains(Flags::TASK));
        // Allocated first, so that it is put together in place.
        let place = Box::new_uninit();
        let part = FramePart { deadline: birth.deadline.into(), ..FramePart::default() };
        let header = Header::new(&VTABLE, birth, references);
        let frame = Box::leak(Box::write(place, FrameNode { header, part }));
        // SAFETY: N1; we take one of the references that it starts with.
        unsafe { Self::from_raw(NonNull::from(frame).cast()) }
    }

    /// A root. Its children keep it alive through their environment's host.
    pub(in crate::job) fn new_root() -> Self {
        Self::allocate(Birth::new(Flags::ROOT, Location::caller()), 1)
    }

    /// The parent to name for a node that has none. It never has children itself.
    pub(crate) fn nobody() -> &'static Self {
        lazy! {
            static NOBODY: Node = Node::new_root();
        }
        &NOBODY
    }

    /// For a frame. It runs no user code, so the caller may have the node's lock.
    #[inline(always)]
    pub(super) fn take_wakers(&self) -> FrameWakers {
        let part = self.frame_part();
        let mut guard = part.owner.lock();
        match part.replace_owner(&mut guard, None) {
            Some(owner) if !Self::is_own_waker(&owner) => {
                guard.wakes_under_way += 1;
                FrameWakers::Foreign { owner, frame: self.clone() }
            }
            owner => {
                drop(guard);
                FrameWakers::Direct { owner, overseer: part.overseer() }
            }
        }
    }

    #[inline]
    pub(in crate::job) fn frame_part(&self) -> &FramePart {
        assert!(self.header().vtable.task.is_none());
        // SAFETY: F1.
        unsafe { &(*self.pointer().cast::<FrameNode>().as_ptr()).part }
    }
}

impl Frame {
    /// Opens a frame under `parent`; see [`Node::attach`] for `fallback`. The parent of a hold
    /// must be the current node or a root.
    #[inline]
    pub(crate) fn open(parent: &Node, birth: Birth, fallback: fn() -> Arc<Env>) -> Self {
        let node = Node::allocate(birth, 2);
        // SAFETY: it is new, and its second reference is the tree's.
        unsafe { node.attach(parent, fallback) };
        Self::new(node)
    }
}

/// Carries borrowed children from a scope's handles to the scope's future.
#[derive(Clone, Copy)]
pub(crate) struct Inbox<'env>(PhantomData<fn(&'env ()) -> &'env ()>);

impl<'env> Inbox<'env> {
    /// # Safety
    /// The caller keeps F2: it uses this value and its copies with one frame only, makes no other
    /// for that frame, and closes it as F2 says.
    pub(crate) unsafe fn new() -> Self {
        Self(PhantomData)
    }

    /// Gives `child` back if the inbox is closed.
    pub(crate) fn push(
        self,
        frame: &Node,
        child: BorrowedChild<'env>,
    ) -> Option<BorrowedChild<'env>> {
        frame.frame_part().with_rare(|rare| {
            if rare.closed {
                return Some(child);
            }
            // SAFETY: F2; only `take` and `close` see it again, with its own lifetime.
            rare.inbox
                .push(unsafe { mem::transmute::<BorrowedChild<'env>, BorrowedChild<'_>>(child) });
            None
        })
    }

    #[inline]
    pub(crate) fn take(self, frame: &Node) -> Vec<BorrowedChild<'env>> {
        let part = frame.frame_part();
        if part.is_used() { mem::take(&mut part.rare.lock().inbox) } else { Vec::new() }
    }

    pub(crate) fn close(self, frame: &Node) -> Vec<BorrowedChild<'env>> {
        frame.frame_part().with_rare(|rare| {
            rare.closed = true;
            mem::take(&mut rare.inbox)
        })
    }
}
