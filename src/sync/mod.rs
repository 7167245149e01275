//! Fair locks and limits, for any executor and for plain threads, and a single-flight cache.
//!
//! | To | Use |
//! |---|---|
//! | Let one coroutine at a time at a value | [`Mutex`] |
//! | Let many read it, or one write it | [`RwLock`] |
//! | Limit how many do something at once | [`Semaphore`] |
//! | Limit how often it is done | [`RateLimiter`] |
//! | Load each key of a cache once | [`SingleFlight`] |

/// A `const fn`, except under loom, whose locks are made at run time.
macro_rules! const_unless_modelled {
    ($(#[$attribute:meta])* $visibility:vis fn $($rest:tt)*) => {
        #[cfg(not(coscope_loom))]
        $(#[$attribute])* $visibility const fn $($rest)*
        #[cfg(coscope_loom)]
        $(#[$attribute])* $visibility fn $($rest)*
    };
}

mod mutex;
mod permits;
mod rate_limiter;
mod rw_lock;
mod semaphore;
mod single_flight;

#[cfg(all(test, coscope_loom))]
mod models;

pub use mutex::{Mutex, MutexGuard, OwnedMutexGuard};
pub use rate_limiter::{RateLimited, RateLimiter};
pub use rw_lock::{
    OwnedRwLockReadGuard, OwnedRwLockWriteGuard, RwLock, RwLockReadGuard, RwLockWriteGuard,
};
pub use semaphore::{OwnedPermit, Permit, Semaphore};
pub use single_flight::SingleFlight;
