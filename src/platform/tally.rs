//! The count of live jobs, kept by each thread for itself so that a launch shares no cache line.

use std::cell::Cell;
use std::sync::atomic::{AtomicI64, Ordering};

use crossbeam_utils::CachePadded;

use super::per_thread::{Lease, PerThread};

type Part = CachePadded<AtomicI64>;

/// The part of a thread that has exited keeps its count.
static PARTS: PerThread<Part> = PerThread::new();
/// For a thread that is exiting.
static SHARED: AtomicI64 = AtomicI64::new(0);

thread_local! {
    static OWN: Cell<Option<&'static Part>> = const { Cell::new(None) };
    static LEASE: Lease<Part> = PARTS.lease(|| OWN.set(None));
}

#[inline]
pub(crate) fn add(change: i64) {
    match OWN.get() {
        Some(own) => own.store(own.load(Ordering::Relaxed) + change, Ordering::Relaxed),
        None => add_without_part(change),
    }
}

#[cold]
fn add_without_part(change: i64) {
    OWN.set(LEASE.try_with(Lease::get).ok());
    SHARED.fetch_add(change, Ordering::Relaxed);
}

/// Exact once the threads are quiet.
pub(crate) fn total() -> usize {
    let counts = PARTS.all().into_iter().map(|part| &**part).chain([&SHARED]);
    counts.map(|count| count.load(Ordering::Relaxed)).sum::<i64>().try_into().unwrap_or(0)
}
