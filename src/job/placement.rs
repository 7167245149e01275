//! A dispatcher, resolved against the runtime that it is used in.
//!
//! A request that adds to its context would count references to the runtime and to its executor, and every
//! core would contend for those counts. So each thread has its own copies of the placements that it uses.

use std::cell::RefCell;
use std::sync::Arc;

use super::{Dispatcher, Executor, Ref, Runtime};

/// It is aligned, so that counting references to it does not slow the threads that read it.
#[repr(align(128))]
pub(crate) struct Placement {
    pub(crate) dispatcher: Dispatcher,
    /// The dispatcher's, or what stands in for that.
    pub(crate) executor: Executor,
    pub(crate) runtime: Arc<Runtime>,
    /// Whether a thread may keep it after its last use, because nobody waits for the drop of any of it.
    may_linger: bool,
}

thread_local! {
    /// The newest comes first. There is room for a runtime's own dispatcher, `cpu` and `io`.
    static KEPT: RefCell<[Option<Arc<Placement>>; 3]> = const { RefCell::new([const { None }; 3]) };
}

impl Placement {
    pub(super) fn new(dispatcher: &Dispatcher, runtime: &Arc<Runtime>) -> Arc<Self> {
        Self::of(dispatcher, &dispatcher.executor_in(runtime), runtime)
    }

    /// Whether a new one would be the same. A runtime can end, and a test can pause its clock.
    #[inline]
    pub(crate) fn is_current(&self) -> bool {
        let stand_in = self.dispatcher.executor.stand_in(&self.runtime);
        !self.runtime.has_ended()
            && self.executor == *stand_in.as_ref().unwrap_or(&self.dispatcher.executor)
    }

    /// An equal one, which if possible other threads do not count.
    #[inline]
    pub(super) fn for_this_thread(self: &Arc<Self>) -> Arc<Self> {
        match self.may_linger {
            true => Self::of(&self.dispatcher, &self.executor, &self.runtime),
            false => self.clone(),
        }
    }

    #[inline]
    fn of(dispatcher: &Dispatcher, executor: &Executor, runtime: &Arc<Runtime>) -> Arc<Self> {
        let is_equal = |it: &&Arc<Self>| {
            Arc::ptr_eq(&it.runtime, runtime)
                && it.dispatcher == *dispatcher
                && it.executor == *executor
        };
        let kept = KEPT.try_with(|kept| kept.borrow().iter().flatten().find(is_equal).cloned());
        kept.ok().flatten().unwrap_or_else(|| Self::make(dispatcher, executor, runtime))
    }

    #[inline(never)]
    fn make(dispatcher: &Dispatcher, executor: &Executor, runtime: &Arc<Runtime>) -> Arc<Self> {
        let may_linger = runtime.stand_in.is_none()
            && *executor == dispatcher.executor
            && (matches!(executor, Ref::Static(_)) || executor.may_linger());
        let (dispatcher, executor, runtime) =
            (dispatcher.clone(), executor.clone(), runtime.clone());
        let new = Arc::new(Self { dispatcher, executor, runtime, may_linger });
        if may_linger {
            let _oldest = KEPT.try_with(|kept| {
                let mut kept = kept.borrow_mut();
                kept.rotate_right(1);
                kept[0].replace(new.clone())
            });
        }
        new
    }
}
