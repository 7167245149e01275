//! A place for one `Runnable`, which one thread fills and any may empty.
//!
//! - X1: the pointer is null, or owns a `Runnable`. Whoever swaps it out gets that.

use std::mem::ManuallyDrop;
use std::ptr::{self, NonNull};

use super::Runnable;
use super::node::Header;
use crate::platform::sync::{AtomicPtr, Ordering};

/// It is never dropped while it is full.
pub(crate) struct Pigeonhole(AtomicPtr<Header>);

impl Default for Pigeonhole {
    fn default() -> Self {
        Self(AtomicPtr::new(ptr::null_mut()))
    }
}

impl Pigeonhole {
    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.load(Ordering::Relaxed).is_null()
    }

    /// Gives `task` back if it is full. This is a plain store, so two threads that filled it at once
    /// would leak a task.
    #[inline]
    pub(crate) fn put(&self, task: Runnable) -> Option<Runnable> {
        if !self.is_empty() {
            return Some(task);
        }
        // Pairs with the swap in `take`, whose caller goes on to poll the task.
        self.0.store(ManuallyDrop::new(task).pointer().as_ptr(), Ordering::Release);
        None
    }

    #[inline]
    pub(crate) fn take(&self) -> Option<Runnable> {
        let task = (!self.is_empty()).then(|| self.0.swap(ptr::null_mut(), Ordering::Acquire))?;
        // SAFETY: X1.
        NonNull::new(task).map(|task| unsafe { Runnable::new(task) })
    }
}
