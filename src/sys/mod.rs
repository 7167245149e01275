//! What every layer stands on: the standard library (or loom's model of it), tokio or the browser,
//! and a few small tools.

#[cfg(not(target_family = "wasm"))]
pub(crate) mod background;
#[cfg(not(coscope_loom))]
mod backoff;
#[cfg(target_family = "wasm")]
pub(crate) mod browser;
#[cfg(not(target_family = "wasm"))]
pub(crate) mod coop;
#[cfg(not(target_family = "wasm"))]
pub(crate) mod defer;
pub(crate) mod exit;
pub(crate) mod give_way;
pub(crate) mod list;
#[cfg(any(test, not(coscope_loom)))]
#[cfg_attr(coscope_loom, expect(dead_code, reason = "only its own model uses it"))]
mod lock;
#[cfg(all(test, coscope_loom))]
mod models;
#[cfg(all(feature = "test-util", not(target_family = "wasm")))]
pub(crate) mod paused;
pub(crate) mod pinned;
pub(crate) mod quick_clock;
pub(crate) mod send;
pub(crate) mod shallow_send;
pub(crate) mod stalls;
pub(crate) mod sync;
pub(crate) mod tally;
pub(crate) mod thread_probe;
#[cfg(not(target_family = "wasm"))]
pub(crate) mod tokio;
pub(crate) mod trampoline;
pub(crate) mod unwind;

use std::cell::Cell;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::task::Waker;
#[cfg(not(target_family = "wasm"))]
pub(crate) use std::time::Instant;

#[cfg(target_family = "wasm")]
pub(crate) use {
    browser::{background, coop, defer, tokio},
    web_time::Instant,
};

pub(crate) const HAS_THREADS: bool = cfg!(not(target_family = "wasm"));

/// For items that block a thread or start one. In the browser they do not exist.
macro_rules! with_threads {
    ($($item:item)*) => {$(
        #[cfg(not(target_family = "wasm"))]
        $item
    )*};
}

pub(crate) use with_threads;

/// The cores that this process may use, going by its affinity mask and its cgroup.
pub(crate) fn cores() -> usize {
    static CORES: std::sync::LazyLock<usize> =
        std::sync::LazyLock::new(|| std::thread::available_parallelism().map_or(1, usize::from));
    *CORES
}

/// How many ways to split a structure that every thread uses, so that few threads share a part. It is a
/// power of two.
pub(crate) fn shards() -> usize {
    (cores() * 4).next_power_of_two().min(256)
}

/// A waker that unparks `thread`.
pub(crate) fn unparker(thread: std::thread::Thread) -> Waker {
    struct Unpark(std::thread::Thread);

    impl std::task::Wake for Unpark {
        fn wake(self: std::sync::Arc<Self>) {
            self.0.unpark();
        }
    }

    std::sync::Arc::new(Unpark(thread)).into()
}

/// A small number that differs between threads, for choosing a shard.
#[inline]
pub(crate) fn thread_number() -> usize {
    static NEXT: AtomicUsize = AtomicUsize::new(1);
    sync::const_thread_local! {
        static NUMBER: Cell<usize> = Cell::new(0);
    }
    NUMBER.with(|number| {
        if number.get() == 0 {
            number.set(NEXT.fetch_add(1, Ordering::Relaxed));
        }
        number.get()
    })
}

/// Tells apart two wakers that are both alive, as `will_wake` does, without keeping either.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct WakerId(usize, usize);

impl WakerId {
    pub(crate) const NONE: Self = Self(0, 0);

    #[inline]
    pub(crate) fn of(waker: &Waker) -> Self {
        Self(waker.data().addr(), std::ptr::from_ref(waker.vtable()).addr())
    }
}
