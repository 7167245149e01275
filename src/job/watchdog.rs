//! Tells the watchdog that something may have got stuck, so that it can sleep in an idle process.

use std::sync::atomic::{AtomicBool, Ordering};

use super::Node;

/// While it is set, the watchdog will look at the tree again.
pub(crate) static WILL_LOOK: AtomicBool = AtomicBool::new(cfg!(coscope_loom));

/// Whether the watchdog last saw a wait for a lock, a channel or a job. While it did, the end of any body may
/// close a cycle: a scope begins to wait for its children, or a `join` loses its other branch.
static HAS_LASTING_WAITS: AtomicBool = AtomicBool::new(false);

/// Sets [`HAS_LASTING_WAITS`], and returns whether that turned it on.
pub(crate) fn expect_late_cycles(expect: bool) -> bool {
    !HAS_LASTING_WAITS.swap(expect, Ordering::Relaxed) && expect
}

impl Node {
    /// Call it, under no lock, when this node is cancelled or waits for a job. A wait
    /// that begins just as the watchdog clears its flag is covered by one further look.
    #[inline]
    pub(crate) fn may_get_stuck(&self) {
        if !WILL_LOOK.load(Ordering::Relaxed) {
            self.notify_watchdog();
        }
    }

    #[inline]
    pub(super) fn may_close_a_cycle(&self) {
        if HAS_LASTING_WAITS.load(Ordering::Relaxed) {
            self.may_get_stuck();
        }
    }

    #[cold]
    fn notify_watchdog(&self) {
        if let Some(env) = self.shared_env() {
            (env.runtime.notify_watchdog)();
        }
    }
}
