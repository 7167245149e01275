//! A pair of fences that order memory as two `SeqCst` ones would, where one side pays for both.
//!
//! The heavy one is Linux's `membarrier`, which interrupts each core that is running a thread of this
//! process, and takes some microseconds.

use std::sync::atomic::{AtomicBool, Ordering, compiler_fence};
use std::sync::{LazyLock, Once};
use std::thread;
use std::time::{Duration, Instant};

/// Registering takes the kernel about this long, and a process cannot exit meanwhile. So one that has
/// not been busy for as long does without.
const WARM_UP: Duration = Duration::from_millis(10);

static IS_REGISTERED: AtomicBool = AtomicBool::new(false);

#[inline(always)]
pub(super) fn light() {
    compiler_fence(Ordering::SeqCst);
}

/// Only once `are_available` has been true.
pub(super) fn heavy() {
    if !system::fence_all_threads() {
        // The process has entered a sandbox since. No core keeps a store to itself for this long.
        IS_REGISTERED.store(false, Ordering::Relaxed);
        thread::sleep(Duration::from_millis(20));
    }
}

/// Asking again and again is what makes them so, where the system has them.
pub(super) fn are_available() -> bool {
    static FIRST_ASKED: LazyLock<Instant> = LazyLock::new(Instant::now);
    static REGISTERING: Once = Once::new();
    if cfg!(target_os = "linux") && !REGISTERING.is_completed() && FIRST_ASKED.elapsed() > WARM_UP {
        REGISTERING.call_once(|| {
            if cfg!(miri) || std::env::var_os("COSCOPE_NO_MEMBARRIER").is_some() {
                return;
            }
            let register = || IS_REGISTERED.store(system::register(), Ordering::Release);
            drop(thread::Builder::new().name("coscope-fences".into()).spawn(register));
        });
    }
    IS_REGISTERED.load(Ordering::Acquire)
}

#[cfg(target_os = "linux")]
mod system {
    use rustix::thread::{MembarrierCommand, membarrier};

    pub(super) fn register() -> bool {
        membarrier(MembarrierCommand::RegisterPrivateExpedited).is_ok()
    }

    pub(super) fn fence_all_threads() -> bool {
        membarrier(MembarrierCommand::PrivateExpedited).is_ok()
    }
}

#[cfg(not(target_os = "linux"))]
mod system {
    pub(super) fn register() -> bool {
        false
    }

    pub(super) fn fence_all_threads() -> bool {
        false
    }
}
