//! Tells the watchdog that something may have got stuck, so that it can sleep in an idle process.

use std::sync::atomic::{AtomicBool, Ordering};

use super::Node;

/// While it is set, the watchdog will look at the tree again.
pub(crate) static WILL_LOOK: AtomicBool = AtomicBool::new(cfg!(coscope_loom));

impl Node {
    /// Call it, under no lock, when this node is cancelled or waits for a lock or a job. A wait
    /// that begins just as the watchdog clears its flag is covered by one further look.
    #[inline]
    pub(crate) fn may_get_stuck(&self) {
        if !WILL_LOOK.load(Ordering::Relaxed) {
            self.call_watchdog();
        }
    }

    #[cold]
    fn call_watchdog(&self) {
        if let Some(env) = self.shared_env() {
            env.host.keep_watch();
        }
    }
}
