//! A thread's place for the one task that it will run next.

use std::cell::Cell;
use std::mem::ManuallyDrop;

use crate::job::Runnable;

/// Its owner empties it before the thread does anything else. So it has no destructor, and as a
/// thread-local it still works while the thread is exiting.
pub(super) struct NextTask(Cell<ManuallyDrop<Option<Runnable>>>);

impl NextTask {
    pub(super) const fn new() -> Self {
        Self(Cell::new(ManuallyDrop::new(None)))
    }

    /// Gives the task that this one displaces.
    #[inline]
    pub(super) fn replace(&self, task: Runnable) -> Option<Runnable> {
        ManuallyDrop::into_inner(self.0.replace(ManuallyDrop::new(Some(task))))
    }

    #[inline]
    pub(super) fn take(&self) -> Option<Runnable> {
        ManuallyDrop::into_inner(self.0.take())
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        let task = self.0.take();
        let is_empty = task.is_none();
        self.0.set(task);
        is_empty
    }
}
