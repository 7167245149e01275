//! The header that tasks and groups share, and the counted reference to it.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::task::{RawWaker, RawWakerVTable, Waker};

use super::task::TaskVtable;
use super::{Scheduled, dispatched};
use crate::job::activity::Activity;
use crate::job::state::{PER_WAKER, Reach, State};
use crate::job::timing;
use crate::job::watch::Extra;
use crate::job::{
    CancelCause, Cancelled, Env, JobId, Kind, NodeOptions, Site, Snapshot, WakeReason,
};
use crate::sys::list::{Linked, Links, List};
use crate::sys::sync::{AtomicPtr, Mutex, MutexGuard};
use crate::sys::{tally, unwind};

pub(super) struct Vtable {
    pub(super) deallocate: unsafe fn(NonNull<Header>),
    /// `None` for a group.
    pub(super) task: Option<TaskVtable>,
}

pub(super) struct Header {
    pub(super) state: State,
    pub(super) vtable: &'static Vtable,
    pub(super) parent: AtomicPtr<Header>,
    siblings: Links<Header>,
    /// The tag is its id. That saves a word, which for a small task is a size class of the allocator.
    guarded: Mutex<Guarded, PackedId>,
    /// It is written only before the node is linked, and under its lock once it has been unlinked.
    pub(super) env: Cell<*const Env>,
    site: Site,
    activity: Activity,
}

/// At a billion jobs a second, these seven bytes last for two years, and then repeat.
#[derive(Clone, Copy)]
struct PackedId([u8; 7]);

impl From<JobId> for PackedId {
    #[inline]
    fn from(id: JobId) -> Self {
        let [low @ .., _] = id.0.to_le_bytes();
        Self(low)
    }
}

impl From<PackedId> for JobId {
    #[inline]
    fn from(PackedId([a, b, c, d, e, f, g]): PackedId) -> Self {
        Self(u64::from_le_bytes([a, b, c, d, e, f, g, 0]))
    }
}

pub(in crate::job) struct Guarded {
    /// The subscribers come first.
    pub(super) children: List<Header>,
    pub(in crate::job) extra: Option<Box<Extra>>,
}

impl Header {
    #[inline]
    pub(super) fn new(
        vtable: &'static Vtable,
        options: &NodeOptions<'_>,
        has_handle: bool,
    ) -> Self {
        if options.kind.is_job() {
            tally::add(1);
        }
        Self {
            state: State::new(options, has_handle),
            vtable,
            parent: AtomicPtr::new(ptr::null_mut()),
            siblings: Links::new(),
            guarded: Mutex::tagged(
                Guarded { children: List::new(), extra: None },
                JobId::next().into(),
            ),
            env: Cell::new(ptr::null()),
            site: options.site,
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
        if self.state.load().owns_env() {
            // SAFETY: borrowed environment; the state says that this node owns a count.
            let env = unsafe { Arc::from_raw(self.env.get()) };
            // It may hold the last reference to one of the user's context values.
            unwind::contain(|| drop(env));
        }
        if timing::is_watched() {
            let extra = self.guarded.get_mut().extra.take();
            extra.into_iter().for_each(timing::recycle);
        }
    }
}

impl Env {
    /// Another count of the `Arc` that this is in.
    #[inline]
    pub(crate) fn share(&self) -> Arc<Self> {
        // SAFETY: `Env::new` makes each in an `Arc`, whose pointer it keeps; `self` keeps that alive.
        Arc::clone(&ManuallyDrop::new(unsafe { Arc::from_raw(self.address()) }))
    }
}

/// A counted reference to a task or a group.
#[derive(PartialEq, Eq)]
pub(crate) struct Node(NonNull<Header>);

// SAFETY: the header is atomic, locked or constant, but for `env`, which changes only when no reader is
// without the lock. A task's future and output, which may not be `Send`, are reached only by its poller
// and its `Output`, and are gone before it is freed.
unsafe impl Send for Node {}
// SAFETY: as for `Send`, since sharing a `Node` allows no more than cloning it does.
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
    pub(super) unsafe fn view(header: NonNull<Header>) -> ManuallyDrop<Self> {
        ManuallyDrop::new(Self(header))
    }

    #[inline]
    pub(super) fn pointer(&self) -> NonNull<Header> {
        self.0
    }

    #[inline]
    pub(super) fn header(&self) -> &Header {
        // SAFETY: counted; `self` keeps the allocation alive.
        unsafe { self.0.as_ref() }
    }

    #[inline]
    pub(in crate::job) fn word(&self) -> &State {
        &self.header().state
    }

    #[inline]
    pub(crate) fn state(&self) -> Snapshot {
        self.word().load()
    }

    #[inline]
    pub(in crate::job) fn lock(&self) -> MutexGuard<'_, Guarded> {
        self.header().guarded.lock()
    }

    #[inline]
    pub(crate) fn kind(&self) -> Kind {
        self.state().kind()
    }

    #[inline]
    pub(crate) fn is_cancelled(&self) -> bool {
        self.state().is_cancelled()
    }

    #[inline]
    pub(crate) fn is_finished(&self) -> bool {
        self.state().is_finished()
    }

    #[inline]
    pub(in crate::job) fn activity(&self) -> &Activity {
        &self.header().activity
    }

    #[inline]
    pub(crate) fn id(&self) -> JobId {
        self.header().guarded.tag.into()
    }

    #[inline]
    pub(crate) fn site(&self) -> Site {
        self.header().site
    }

    /// # Safety
    /// For as long as the result is used, the node must be linked, or own a count that nobody replaces. Only
    /// `release_bound_values` does that, under the lock, and never to a hop.
    #[inline]
    pub(super) unsafe fn env(&self) -> &Env {
        // SAFETY: borrowed environment, by the caller's promise.
        unsafe { &*self.header().env.get() }
    }

    /// The node's environment, unless it is a root or gave that up when it finished.
    pub(crate) fn shared_env(&self) -> Option<Arc<Env>> {
        let _cannot_finish = self.lock();
        let state = self.word().observe();
        let is_valid = state.owns_env() || !(state.is_finished() || state.kind() == Kind::Root);
        // SAFETY: it owns a count, or is linked and cannot finish while we have its lock.
        is_valid.then(|| unsafe { self.env() }.share())
    }

    #[inline]
    pub(crate) fn wake(&self) {
        if !dispatched::defer_if_self(self) && self.word().wake() {
            // SAFETY: one runnable; the transition chose us.
            unsafe { Scheduled::new(self) }.dispatch(WakeReason::Wake);
        }
    }

    /// Starts a lazy job, and returns whether this call did.
    #[inline]
    pub(crate) fn start(&self) -> bool {
        let started = self.word().start();
        if started && self.kind().is_dispatched() {
            // SAFETY: one runnable; we cleared `UNSTARTED`.
            unsafe { Scheduled::new(self) }.dispatch(WakeReason::Launch);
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
        // Readers of the reason take the lock, so they cannot see the mark without it.
        let mut guarded = why.reason.is_some().then(|| self.lock());
        let Some(marked) = self.word().cancel(why.cause, reach) else { return (None, false) };
        if let Some(guarded) = &mut guarded {
            guarded.extra().reason.clone_from(&why.reason);
        }
        // SAFETY: one runnable; the transition chose us.
        (marked.schedule.then(|| unsafe { Scheduled::new(self) }), marked.visit_children)
    }

    #[inline]
    fn into_waker_with(self, vtable: &'static RawWakerVTable) -> Waker {
        // SAFETY: both vtables treat the data as a node, whose references our callers count.
        unsafe { Waker::new(ManuallyDrop::new(self).0.as_ptr().cast(), vtable) }
    }

    #[inline]
    pub(crate) fn into_waker(self) -> Waker {
        self.word().add_references(PER_WAKER - 1);
        self.into_waker_with(&WAKES)
    }

    /// A waker that cancels the node, for its deadline's timer.
    pub(crate) fn into_canceller(self) -> Waker {
        self.into_waker_with(&TIMES_OUT)
    }

    /// Calls `f` with a waker that counts no reference until it is cloned.
    #[inline]
    pub(crate) fn with_waker<T>(&self, f: impl FnOnce(&Waker) -> T) -> T {
        f(&ManuallyDrop::new(Self(self.0).into_waker_with(&WAKES)))
    }

    /// For the owner of `count` references, which does not use the node again.
    #[inline]
    fn release(&self, count: u64) {
        if self.word().drop_references(count) {
            // SAFETY: counted; those were the last references, and the vtable is the allocation's.
            unsafe { (self.header().vtable.deallocate)(self.0) };
        }
    }

    /// Whether cloning `waker` is sure to run no user code.
    #[inline]
    pub(crate) fn is_own_waker(waker: &Waker) -> bool {
        ptr::eq(waker.vtable(), &WAKES)
    }
}

impl Clone for Node {
    #[inline]
    fn clone(&self) -> Self {
        self.word().add_references(1);
        Self(self.0)
    }
}

impl Drop for Node {
    #[inline]
    fn drop(&mut self) {
        self.release(1);
    }
}

static WAKES: RawWakerVTable = waker_vtable::<false>();
static TIMES_OUT: RawWakerVTable = waker_vtable::<true>();

/// The data of such a waker is a node, with references that only `wake` and `drop` give up.
const fn waker_vtable<const CANCELS: bool>() -> RawWakerVTable {
    #[inline]
    fn node(data: *const ()) -> ManuallyDrop<Node> {
        ManuallyDrop::new(Node(NonNull::new(data.cast_mut().cast()).expect("it is a node")))
    }

    #[inline]
    fn wake<const CANCELS: bool>(node: &Node) {
        if CANCELS { node.cancel(CancelCause::Timeout) } else { node.wake() }
    }

    const fn count<const CANCELS: bool>() -> u64 {
        if CANCELS { 1 } else { PER_WAKER }
    }

    RawWakerVTable::new(
        |data| {
            node(data).word().add_references(count::<CANCELS>());
            RawWaker::new(data, if CANCELS { &TIMES_OUT } else { &WAKES })
        },
        |data| {
            let _release = unwind::OnDrop(|| node(data).release(count::<CANCELS>()));
            wake::<CANCELS>(&node(data));
        },
        |data| wake::<CANCELS>(&node(data)),
        |data| node(data).release(count::<CANCELS>()),
    )
}
