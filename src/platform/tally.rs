//! The count of live jobs, kept by each thread for itself so that a launch shares no cache line.

use std::cell::Cell;
use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Mutex, PoisonError};

use crossbeam_utils::CachePadded;

type Part = &'static CachePadded<AtomicI64>;

struct Parts {
    all: Vec<Part>,
    /// Those of threads that have exited, with their counts.
    spare: Vec<Part>,
}

static PARTS: Mutex<Parts> = Mutex::new(Parts { all: Vec::new(), spare: Vec::new() });
/// For a thread that is exiting.
static SHARED: AtomicI64 = AtomicI64::new(0);

struct Lease(Part);

thread_local! {
    static OWN: Cell<Option<Part>> = const { Cell::new(None) };
    static LEASE: Lease = {
        let parts = &mut *PARTS.lock().unwrap_or_else(PoisonError::into_inner);
        Lease(parts.spare.pop().unwrap_or_else(|| {
            let part: Part = Box::leak(Box::default());
            parts.all.push(part);
            part
        }))
    };
}

impl Drop for Lease {
    fn drop(&mut self) {
        OWN.set(None);
        PARTS.lock().unwrap_or_else(PoisonError::into_inner).spare.push(self.0);
    }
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
    OWN.set(LEASE.try_with(|lease| lease.0).ok());
    SHARED.fetch_add(change, Ordering::Relaxed);
}

/// Exact once the threads are quiet.
pub(crate) fn total() -> usize {
    let parts = PARTS.lock().unwrap_or_else(PoisonError::into_inner);
    let counts = parts.all.iter().map(|part| &***part).chain([&SHARED]);
    counts.map(|count| count.load(Ordering::Relaxed)).sum::<i64>().try_into().unwrap_or(0)
}
