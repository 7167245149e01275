//! What a coroutine's surroundings provide: a tokio runtime, a clock, and a root for strays.

use std::cell::RefCell;
use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock};

use super::{Context, Env, Executor, JobId, Node, Ref, Root};
use crate::sys::Instant;
use crate::sys::tokio::{self, EnterGuard, Handle, Id};
use crate::sys::unwind;
use crate::timer::Clock;

thread_local! {
    static ENTERED: RefCell<Option<(Id, Arc<Runtime>)>> = const { RefCell::new(None) };
}

/// It is aligned, so that counting references to it does not slow the threads that read its clock.
#[repr(align(128))]
pub(crate) struct Runtime {
    pub(crate) clock: Clock,
    /// What a coroutine with no parent starts from. It has a dispatcher.
    pub(crate) base: Context,
    /// `None` is the side runtime, which starts when it is first needed.
    pub(crate) tokio: Option<Handle>,
    /// Where jobs with no live ancestor go.
    pub(crate) root: Ref<Root>,
    /// A test's loop, which stands in for the shared pool and the UI thread.
    pub(crate) stand_in: Option<Executor>,
    /// See [`Node::may_get_stuck`](super::Node::may_get_stuck).
    pub(crate) notify_watchdog: fn(),
    pub(crate) ending: Ending,
}

/// See `dispatch/ending.rs`.
#[derive(Default)]
pub(crate) struct Ending {
    began: OnceLock<Instant>,
    /// When tokio had dropped the last of coscope's own tasks.
    pub(crate) vacated: OnceLock<Instant>,
    pub(crate) is_awaited: AtomicBool,
    /// Whether `drop_after_tasks` has been tried, which works only once.
    pub(crate) has_had_timer: AtomicBool,
    /// Whether the application chose not to wait, as with `shutdown_background`.
    pub(crate) is_abandoned: AtomicBool,
    /// Work that has outlasted its grace, and has been reported.
    pub(crate) given_up: Mutex<HashSet<JobId>>,
}

/// Whether any runtime has ever had work outside its own root.
static HAVE_MIXED: AtomicBool = AtomicBool::new(false);

impl Runtime {
    /// Notes that its tokio runtime is ending, and gives when that began.
    pub(crate) fn end(&self) -> Instant {
        *self.ending.began.get_or_init(Instant::now)
    }

    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        self.ending.began.get().is_some()
    }

    /// Notes that a node of this runtime hangs under one of `other`.
    #[inline]
    pub(super) fn note_parent(&self, other: &Self) {
        if !std::ptr::eq(self, other) {
            Self::note_mixing();
        }
    }

    #[cold]
    pub(crate) fn note_mixing() {
        HAVE_MIXED.store(true, Ordering::Relaxed);
    }

    /// Nodes that have all of its work under them.
    pub(crate) fn tops(&self) -> Vec<Node> {
        if HAVE_MIXED.load(Ordering::Relaxed) {
            self.root.children()
        } else {
            self.root.own_children()
        }
    }

    pub(crate) fn base_env(self: Arc<Self>) -> Arc<Env> {
        Env::new(self.base.clone(), &self)
    }

    pub(crate) fn tokio(&self) -> &Handle {
        self.tokio.as_ref().filter(|_| !self.has_ended()).unwrap_or_else(|| tokio::side_runtime())
    }

    /// The time on its clock, from any thread.
    pub(crate) fn now_from_outside(&self) -> u64 {
        let _tokio = self.tokio.as_ref().filter(|_| !self.has_ended()).and_then(tokio::enter);
        self.clock.now()
    }

    /// Makes this the thread's runtime: tokio's sockets, timers and `spawn` work, and code that
    /// runs between coroutines, such as a completion callback, has their clock.
    pub(crate) fn enter(self: &Arc<Self>) -> Entered<'_> {
        self.enter_with(self.tokio())
    }

    /// The same, with another of tokio's runtimes in the place of its own.
    pub(crate) fn enter_with<'a>(self: &Arc<Self>, handle: &'a Handle) -> Entered<'a> {
        // A task can run from a thread-local's destructor, when the others may be gone.
        let (tokio, entry) = (tokio::enter(handle), Some((handle.id(), self.clone())));
        Entered { outer: ENTERED.try_with(|entered| entered.replace(entry)).ok().flatten(), tokio }
    }

    /// The runtime that this thread has entered, unless user code has since entered another of tokio's.
    #[inline]
    pub(crate) fn entered() -> Option<Arc<Self>> {
        let (id, runtime) = ENTERED.try_with(|entered| entered.borrow().clone()).ok()??;
        Handle::try_current().is_ok_and(|tokio| tokio.id() == id).then_some(runtime)
    }
}

pub(crate) struct Entered<'a> {
    outer: Option<(Id, Arc<Runtime>)>,
    tokio: Option<EnterGuard<'a>>,
}

impl Drop for Entered<'_> {
    fn drop(&mut self) {
        drop(ENTERED.try_with(|entered| entered.replace(self.outer.take())));
        // It panics if a coroutine has kept a guard of its own across a suspension.
        unwind::contain(|| self.tokio = None);
    }
}
