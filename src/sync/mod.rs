//! A fair mutex and semaphore, for any executor and for plain threads, and a single-flight cache.

mod mutex;
mod permits;
mod semaphore;
mod single_flight;

#[cfg(all(test, coscope_loom))]
mod models;

pub use mutex::{Mutex, MutexGuard, OwnedMutexGuard};
pub use semaphore::{OwnedPermit, Permit, Semaphore};
pub use single_flight::SingleFlight;
