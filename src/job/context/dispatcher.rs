//! The dispatcher as a value. The `dispatch` layer supplies the executors behind it.

use std::cell::Cell;
use std::fmt;
use std::ops::Deref;
use std::sync::Arc;

use super::Limit;
use crate::job::{Runnable, Runtime};

/// Decides which threads run a coroutine.
///
/// Children inherit their scope's dispatcher: [`cpu`](Self::cpu) under
/// [`run_blocking`](crate::run_blocking), the application's runtime under tokio. Change it for a
/// block with [`with_dispatcher`](crate::with_dispatcher), or for a child with
/// [`Spawner::with`](crate::Spawner::with).
#[doc(alias = "CoroutineDispatcher", alias = "Dispatchers")]
#[derive(Clone, PartialEq, Eq)]
pub struct Dispatcher {
    pub(crate) executor: Executor,
    pub(crate) limit: Option<Ref<Limit>>,
}

impl Dispatcher {
    /// What runs its tasks in `runtime`.
    #[inline]
    pub(crate) fn executor_in(&self, runtime: &Runtime) -> Executor {
        self.executor.stand_in(runtime).unwrap_or_else(|| self.executor.clone())
    }
}

impl From<Executor> for Dispatcher {
    fn from(executor: Executor) -> Self {
        Self { executor, limit: None }
    }
}

impl fmt::Debug for Dispatcher {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.executor.name())
    }
}

/// Why a coroutine is being handed to its executor.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum WakeReason {
    /// It is new, and its launcher may go on working.
    Launch,
    /// Whoever made it ready is likely to suspend next.
    Wake,
    /// It has just run, and asks to go behind the others.
    Yield,
}

pub(crate) trait Execute: Send + Sync + 'static {
    /// Queues or runs `runnable`, so it is never called under a lock.
    fn execute(&self, runnable: Runnable, reason: WakeReason);

    fn name(&self) -> &str;

    /// The executor that takes its place in `runtime`, as under simulated time.
    fn stand_in(&self, _: &Runtime) -> Option<Executor> {
        None
    }

    /// How many tasks wait in it, if it keeps count.
    fn queued(&self) -> usize {
        0
    }

    /// How many of tokio's tasks are its own.
    fn tokio_tasks(&self) -> usize {
        0
    }

    /// Whether it runs everything on the calling thread. Local tasks rely on a `true`.
    fn is_here(&self) -> bool {
        false
    }

    /// Whether it can run other tasks while one blocks its thread in `run_blocking`.
    fn replaces_blocked_threads(&self) -> bool {
        false
    }

    /// Whether a thread may keep it alive after its last task, because dropping it does nothing.
    fn may_linger(&self) -> bool {
        false
    }
}

pub(crate) type Executor = Ref<dyn Execute>;

thread_local!(static KEPT: Cell<Option<Arc<dyn Execute>>> = const { Cell::new(None) });

impl Executor {
    /// A clone for one call. Each thread keeps its latest, so that the launches and wakes of a whole
    /// tokio runtime do not count references in one place.
    #[inline]
    pub(crate) fn borrow_copy(&self) -> Self {
        let Self::Shared(shared) = self else { return self.clone() };
        let kept = KEPT.try_with(Cell::take).ok().flatten();
        Self::Shared(
            kept.filter(|kept| Arc::ptr_eq(kept, shared)).unwrap_or_else(|| shared.clone()),
        )
    }

    #[inline]
    pub(crate) fn return_copy(self) {
        if let Self::Shared(shared) = self
            && shared.may_linger()
        {
            let _ = KEPT.try_with(|kept| kept.set(Some(shared)));
        }
    }
}

/// What belongs to the shared pool is static, so that using it touches no process-wide count. Two
/// are equal if they are the same object.
pub(crate) enum Ref<T: ?Sized + 'static> {
    Static(&'static T),
    Shared(Arc<T>),
}

impl<T: ?Sized> Clone for Ref<T> {
    #[inline]
    fn clone(&self) -> Self {
        match self {
            Self::Static(it) => Self::Static(it),
            Self::Shared(it) => Self::Shared(it.clone()),
        }
    }
}

impl<T: ?Sized> Deref for Ref<T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        match self {
            Self::Static(it) => it,
            Self::Shared(it) => it,
        }
    }
}

impl<T: ?Sized> PartialEq for Ref<T> {
    #[inline]
    fn eq(&self, other: &Self) -> bool {
        std::ptr::addr_eq(&**self, &**other)
    }
}

impl<T: ?Sized> Eq for Ref<T> {}
