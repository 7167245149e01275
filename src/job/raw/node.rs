//! The header that tasks and frames share, and the counted reference to it.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::panic::Location;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::{RawWaker, RawWakerVTable, Waker};

use super::task::TaskVtable;
use super::{Runnable, Scheduled};
use crate::context::Occasion;
use crate::job::activity::Activity;
use crate::job::state::{Flags, Reach, State};
use crate::job::watch::Watchers;
use crate::job::{Cancelled, Env, JobId};
use crate::platform::list::{Linked, Links, List};
use crate::platform::sync::{AtomicPtr, Mutex, MutexGuard, const_thread_local};
use crate::platform::{tally, unwind};

pub(crate) type Site = &'static Location<'static>;

/// What a new node is told. It inherits the rest from its parent.
pub(crate) struct Birth {
    pub(crate) flags: Flags,
    pub(crate) site: Site,
    /// `None` shares the parent's.
    pub(crate) env: Option<Arc<Env>>,
    /// A frame's, in nanoseconds on the environment's clock. An earlier one of the parent's still applies.
    pub(crate) deadline: u64,
}

impl Birth {
    #[inline]
    pub(crate) fn new(flags: Flags, site: Site) -> Self {
        Self { flags, site, env: None, deadline: u64::MAX }
    }
}

pub(super) struct Vtable {
    pub(super) deallocate: unsafe fn(NonNull<Header>),
    /// `None` for a frame.
    pub(super) task: Option<TaskVtable>,
}

pub(super) struct Header {
    pub(super) state: State,
    pub(super) vtable: &'static Vtable,
    pub(super) parent: AtomicPtr<Header>,
    siblings: Links<Header>,
    guarded: Mutex<Guarded>,
    /// It is written only before the node is linked.
    pub(super) env: Cell<*const Env>,
    id: JobId,
    site: Site,
    activity: Activity,
}

pub(in crate::job) struct Guarded {
    /// The holds come first.
    pub(super) children: List<Header>,
    pub(in crate::job) watchers: Watchers,
}

impl Header {
    #[inline]
    pub(super) fn new(vtable: &'static Vtable, birth: Birth, references: u64) -> Self {
        let mut flags = birth.flags;
        if flags.contains(Flags::JOB) {
            tally::add(1);
        }
        if let Some(env) = &birth.env {
            flags |= Flags::OWNS_ENV;
            flags.set(Flags::BINDS, env.binds);
        }
        Self {
            state: State::new(flags, references),
            vtable,
            parent: AtomicPtr::new(ptr::null_mut()),
            siblings: Links::new(),
            guarded: Mutex::new(Guarded { children: List::new(), watchers: Watchers::default() }),
            env: Cell::new(birth.env.map_or(ptr::null(), Arc::into_raw)),
            id: next_id(),
            site: birth.site,
            activity: Activity::default(),
        }
    }
}

impl Linked for Header {
    #[inline]
    fn links(&self) -> &Links<Self> {
        &self.siblings
    }
}

impl Drop for Header {
    #[inline]
    fn drop(&mut self) {
        if self.state.load().contains(Flags::OWNS_ENV) {
            // SAFETY: N5; this is the count that the flag stands for.
            let env = unsafe { Arc::from_raw(self.env.get()) };
            // It may hold the last reference to one of the user's context values.
            unwind::contain(|| drop(env));
        }
    }
}

/// Threads take ids in blocks, so that launching touches no process-wide counter.
#[inline]
pub(in crate::job) fn next_id() -> JobId {
    const BLOCK: u64 = 4096;
    static BLOCKS: std::sync::atomic::AtomicU64 = std::sync::atomic::AtomicU64::new(0);
    const_thread_local! {
        static NEXT: Cell<u64> = Cell::new(0);
    }
    NEXT.with(|next| {
        if next.get().is_multiple_of(BLOCK) {
            next.set(BLOCKS.fetch_add(1, std::sync::atomic::Ordering::Relaxed) * BLOCK + 1);
        }
        JobId(next.replace(next.get() + 1))
    })
}

/// A counted reference to a task or a frame.
#[derive(PartialEq, Eq)]
pub(crate) struct Node(NonNull<Header>);

// SAFETY: the header is shared by N1 to N5. A task's future and output, which may not be `Send`,
// are reached only through its `Runnable` and its `Output`, and are gone before it is freed.
unsafe impl Send for Node {}
// SAFETY: as above.
unsafe impl Sync for Node {}

impl Node {
    /// # Safety
    /// The caller gives up one counted reference to `header`.
    #[inline]
    pub(super) unsafe fn from_raw(header: NonNull<Header>) -> Self {
        Self(header)
    }

    /// A view that counts no reference.
    ///
    /// # Safety
    /// The node must be alive whenever the view is used.
    #[inline]
    pub(super) unsafe fn borrowed(header: NonNull<Header>) -> ManuallyDrop<Self> {
        ManuallyDrop::new(Self(header))
    }

    #[inline]
    pub(super) fn into_raw(self) -> NonNull<Header> {
        ManuallyDrop::new(self).0
    }

    #[inline]
    pub(super) fn pointer(&self) -> NonNull<Header> {
        self.0
    }

    #[inline]
    pub(super) fn header(&self) -> &Header {
        // SAFETY: N1.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(in crate::job) fn state(&self) -> &State {
        &self.header().state
    }

    #[inline]
    pub(in crate::job) fn lock(&self) -> MutexGuard<'_, Guarded> {
        self.header().guarded.lock()
    }

    #[inline]
    pub(crate) fn flags(&self) -> Flags {
        self.state().load()
    }

    #[inline]
    pub(in crate::job) fn set(&self, flags: Flags) -> Flags {
        self.state().set(flags)
    }

    #[inline]
    pub(in crate::job) fn take(&self, flags: Flags) -> Flags {
        self.state().take(flags)
    }

    #[inline]
    pub(crate) fn is_cancelled(&self) -> bool {
        self.flags().contains(Flags::CANCELLED)
    }

    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.flags().contains(Flags::FINISHED)
    }

    #[inline]
    pub(in crate::job) fn activity(&self) -> &Activity {
        &self.header().activity
    }

    #[inline]
    pub(crate) fn id(&self) -> JobId {
        self.header().id
    }

    #[inline]
    pub(crate) fn site(&self) -> Site {
        self.header().site
    }

    /// A frame's. A task has its parent's, unless it is a shield.
    #[inline]
    pub(crate) fn own_deadline(&self) -> Option<u64> {
        self.header().vtable.task.is_none().then(|| self.frame_part().deadline.load(Relaxed))
    }

    /// # Safety
    /// The node must not finish during this call.
    #[inline]
    pub(super) unsafe fn deadline(&self) -> u64 {
        // SAFETY: N2, by the caller's promise; a task is no hold, so by N4 its parent is stable.
        let inherit = || unsafe { self.parent() }.own_deadline();
        let deadline = self
            .own_deadline()
            .or_else(|| (!self.flags().contains(Flags::SHIELD)).then(inherit)?);
        deadline.unwrap_or(u64::MAX)
    }

    /// # Safety
    /// N5 must hold for as long as the result is used, and the node must not be a root.
    #[inline]
    pub(super) unsafe fn env(&self) -> &Env {
        // SAFETY: the caller's promise.
        unsafe { &*self.header().env.get() }
    }

    /// The node's environment, unless it is a root or gave that up when it finished.
    pub(crate) fn shared_env(&self) -> Option<Arc<Env>> {
        let _cannot_finish = self.lock();
        let flags = self.state().make_busy();
        let valid =
            flags.contains(Flags::OWNS_ENV) || !flags.intersects(Flags::FINISHED | Flags::ROOT);
        let env = self.header().env.get();
        // SAFETY: N5; by S3 it cannot finish while we have its lock.
        valid.then(|| unsafe {
            Arc::increment_strong_count(env);
            Arc::from_raw(env)
        })
    }

    #[inline]
    pub(crate) fn wake(&self) {
        if !super::current::wake_if_self(self) && self.state().wake() {
            // SAFETY: S1; the transition chose us.
            unsafe { Scheduled::new(self) }.dispatch(Occasion::Wake);
        }
    }

    /// Like `wake` and then a drop, with one atomic operation fewer.
    #[inline]
    pub(crate) fn into_wake(self) {
        if !self.state().wake_and_release() {
            return self.wake();
        }
        // SAFETY: S1; the transition chose us, and took our reference.
        unsafe { Runnable::new(self.into_raw()) }.dispatch(Occasion::Wake);
    }

    /// Starts a lazy job, and returns whether this call did.
    #[inline]
    pub(crate) fn start(&self) -> bool {
        let flags = self.take(Flags::UNSTARTED);
        let started = flags.contains(Flags::UNSTARTED);
        if started && flags.contains(Flags::TASK) {
            // SAFETY: S1; we cleared `UNSTARTED`.
            unsafe { Scheduled::new(self) }.dispatch(Occasion::Launch);
        } else if started {
            self.wake();
        }
        started
    }

    /// Cancels this node alone. Gives the duty to schedule it, and whether it may have children.
    #[inline]
    pub(in crate::job) fn mark_cancelled(
        &self,
        why: &Cancelled,
        reach: Reach,
    ) -> (Option<Scheduled>, bool) {
        // Readers of the reason take the lock, so they cannot see the flag without it.
        let mut guarded = why.reason.is_some().then(|| self.lock());
        let Some(marked) = self.state().cancel(why.cause, reach) else { return (None, false) };
        if let Some(guarded) = &mut guarded {
            guarded.watchers.extra().reason.clone_from(&why.reason);
        }
        // SAFETY: S1; the transition chose us.
        (marked.schedule.then(|| unsafe { Scheduled::new(self) }), marked.visit_children)
    }

    #[inline]
    pub(crate) fn into_waker(self) -> Waker {
        // SAFETY: `WAKER` treats the data as the counted reference that we give it.
        unsafe { Waker::new(self.into_raw().as_ptr().cast(), &WAKER) }
    }

    #[inline]
    pub(crate) fn waker(&self) -> Waker {
        self.clone().into_waker()
    }

    #[inline]
    pub(super) fn is_own_waker(waker: &Waker) -> bool {
        ptr::eq(waker.vtable(), &WAKER)
    }

    /// The node behind `waker`, if it is one of coscope's.
    #[inline]
    pub(crate) fn from_waker(waker: &Waker) -> Option<Self> {
        // SAFETY: the waker counts a reference to the node.
        Self::is_own_waker(waker).then(|| unsafe { waker_node(waker.data()) }.clone_for_waker())
    }

    #[inline]
    fn clone_for_waker(&self) -> Self {
        if super::current::take_spare(self) { Self(self.0) } else { self.clone() }
    }

    #[inline]
    pub(crate) fn is_woken_by(&self, waker: &Waker) -> bool {
        Self::is_own_waker(waker) && ptr::addr_eq(waker.data(), self.0.as_ptr())
    }
}

impl Clone for Node {
    #[inline]
    fn clone(&self) -> Self {
        self.state().add_reference();
        Self(self.0)
    }
}

impl Drop for Node {
    #[inline]
    fn drop(&mut self) {
        if self.state().drop_reference() {
            // SAFETY: N1; that was the last reference.
            unsafe { (self.header().vtable.deallocate)(self.0) };
        }
    }
}

/// # Safety
/// `data` must be that of a live waker made with `WAKER`.
#[inline]
unsafe fn waker_node(data: *const ()) -> ManuallyDrop<Node> {
    // SAFETY: N1; such a waker is a counted reference.
    unsafe { Node::borrowed(NonNull::new_unchecked(data.cast_mut().cast())) }
}

static WAKER: RawWakerVTable = RawWakerVTable::new(
    |data| {
        // SAFETY: N1; `Waker` passes its own data.
        unsafe { waker_node(data) }.clone_for_waker().into_raw();
        RawWaker::new(data, &WAKER)
    },
    // SAFETY: N1; `Waker` passes its own data, and gives up its reference.
    |data| ManuallyDrop::into_inner(unsafe { waker_node(data) }).into_wake(),
    // SAFETY: N1; `Waker` passes its own data.
    |data| unsafe { waker_node(data) }.wake(),
    // SAFETY: N1; `Waker` passes its own data, and gives up its reference.
    |data| drop(ManuallyDrop::into_inner(unsafe { waker_node(data) })),
);
