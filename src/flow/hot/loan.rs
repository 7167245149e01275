//! Counting the values that a subscriber takes without the lock.
//!
//! The subscriber [claims](Loan::claim) each value before it reads it. The log can [recall](Loan::recall) the
//! rest at any time, and so learns how many are taken, even from a subscriber that never comes back.

use std::sync::Arc;

use crossbeam_utils::CachePadded;

use crate::sys::sync::{AtomicUsize, Mutex, Ordering};

const RECALLED: usize = 1 << (usize::BITS - 1);

/// One subscriber's, for one run of values after another. All but `claim` need the flow's lock.
pub(super) struct Loan<T> {
    claimed: CachePadded<AtomicUsize>,
    /// After a recall, the value that the subscriber may still be reading.
    last_claimed: Mutex<Option<Arc<T>>>,
}

impl<T> Default for Loan<T> {
    fn default() -> Self {
        Self { claimed: AtomicUsize::new(0).into(), last_claimed: Mutex::default() }
    }
}

impl<T> Loan<T> {
    /// Whether the next value is the subscriber's. It has finished with the one before.
    #[inline]
    pub(super) fn claim(&self) -> bool {
        // Pairs with the swap in `recall`, after which the earlier values may be dropped.
        self.claimed.fetch_add(1, Ordering::Release) & RECALLED == 0
    }

    /// Gives how many were claimed. `nth` finds one of those.
    pub(super) fn recall(&self, nth: impl FnOnce(usize) -> Arc<T>) -> usize {
        let claimed = self.claimed.swap(RECALLED, Ordering::Acquire);
        *self.last_claimed.lock() = claimed.checked_sub(1).map(nth);
        claimed
    }

    /// Ends it, for the subscriber.
    ///
    /// # Errors
    /// If it was recalled, with the value that was kept alive.
    #[inline]
    pub(super) fn end(&self) -> Result<(), Option<Arc<T>>> {
        let was_recalled = self.claimed.load(Ordering::Relaxed) & RECALLED != 0;
        self.claimed.store(0, Ordering::Relaxed);
        if was_recalled { Err(self.last_claimed.lock().take()) } else { Ok(()) }
    }
}
