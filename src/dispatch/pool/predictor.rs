//! Guesses whether a call on `io` will block, from earlier calls at the same place in the source.
//!
//! A wrong guess costs time only: a needless hand-off, or a slot that waits for the monitor.

use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use crate::job::Site;

const ENTRY_BITS: u32 = 8;
/// A call this quick costs less than handing a slot to another thread.
const QUICK_MICROS: u32 = 12;
/// One outlier, such as a call that was preempted, counts for no more than this.
const LONGEST_MICROS: u32 = 128;
/// An entry is this many times the moving average of its calls.
const WINDOW: u32 = 16;
const SLOW: u32 = QUICK_MICROS * WINDOW;

pub(super) struct Predictor([AtomicU32; 1 << ENTRY_BITS]);

impl Predictor {
    /// A place that has not been seen is taken to block.
    pub(super) fn new() -> Self {
        Self([const { AtomicU32::new(SLOW) }; 1 << ENTRY_BITS])
    }

    #[inline]
    pub(super) fn entry(site: Site) -> usize {
        const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
        let address = std::ptr::from_ref(site).addr() as u64;
        (address.wrapping_mul(GOLDEN_RATIO) >> (u64::BITS - ENTRY_BITS)) as usize
    }

    #[inline]
    pub(super) fn will_block(&self, entry: usize) -> bool {
        self.0[entry].load(Ordering::Relaxed) >= SLOW
    }

    /// Quick calls soon stop writing, so they share the entry's cache line for free.
    #[inline]
    pub(super) fn record(&self, entry: usize, took: Duration) {
        let micros = took.as_micros().min(LONGEST_MICROS.into()) as u32;
        let old = self.0[entry].load(Ordering::Relaxed);
        let new = old - old / WINDOW + if micros < QUICK_MICROS { 0 } else { micros };
        if new != old {
            self.0[entry].store(new, Ordering::Relaxed);
        }
    }

    /// For a call that is still blocking, whose successors must not wait for the monitor too.
    pub(super) fn record_blocked(&self, entry: usize) {
        self.0[entry].fetch_max(SLOW, Ordering::Relaxed);
    }
}
