//! The count of live jobs, in parts, so that a launch shares no cache line with other threads.

use std::sync::atomic::{AtomicI64, Ordering};

use crossbeam_utils::CachePadded;

static PARTS: [CachePadded<AtomicI64>; 128] = [const { CachePadded::new(AtomicI64::new(0)) }; 128];

#[inline]
pub(crate) fn add(change: i64) {
    PARTS[super::thread_number() % PARTS.len()].fetch_add(change, Ordering::Relaxed);
}

/// Exact once the threads are quiet.
pub(crate) fn total() -> usize {
    PARTS.iter().map(|part| part.load(Ordering::Relaxed)).sum::<i64>().try_into().unwrap_or(0)
}
