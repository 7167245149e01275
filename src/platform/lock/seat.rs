//! What a thread shows the others of the biased locks that it uses.

use std::cell::Cell;

use crate::platform::sync::{AtomicUsize, const_thread_local};

/// The alignment leaves room for flags and a count beside its address.
#[derive(Default)]
#[cfg_attr(not(coscope_loom), repr(align(2048)))]
pub(super) struct Seat {
    /// The address of the lock that the thread has, or is taking, through its bias.
    pub(super) inside: AtomicUsize,
    /// The address of the lock that it is backing off from.
    pub(super) waiting_for: AtomicUsize,
}

const_thread_local! {
    static OWN: Cell<usize> = Cell::new(0);
}

/// The address of this thread's seat, or 0 until it has needed one.
#[inline]
pub(super) fn own() -> usize {
    OWN.with(Cell::get)
}

/// The caller keeps B4.
pub(super) fn sit(seat: &Seat) -> usize {
    OWN.with(|own| own.set(std::ptr::from_ref(seat).expose_provenance()));
    own()
}

/// Like [`own`], but finds this thread a seat unless it is exiting. It inherits that seat's biases.
#[cfg(not(coscope_loom))]
pub(super) fn take() -> Option<usize> {
    use crate::platform::per_thread::{Lease, PerThread};

    static SEATS: PerThread<Seat> = PerThread::new();
    thread_local!(static LEASE: Lease<Seat> = SEATS.lease(|| OWN.set(0)));
    LEASE.try_with(|lease| sit(lease.get())).ok()
}

/// A model seats its own threads.
#[cfg(coscope_loom)]
pub(super) fn take() -> Option<usize> {
    Some(own())
}
