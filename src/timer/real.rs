//! Timers on the wall clock. A thread of their own fires them, so that they keep firing when every
//! worker is stuck.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

use super::{TimerQueue, to_nanos};
use crate::sys;

/// The reading at [`ORIGIN`]. It is two years, since a paused clock may be behind the real one.
pub(super) const START: u64 = 1 << 56;

static ORIGIN: LazyLock<Instant> = LazyLock::new(Instant::now);

/// Several queues, so that threads rarely share a lock.
static QUEUES: std::sync::OnceLock<Box<[Arc<TimerQueue>]>> = std::sync::OnceLock::new();

#[inline]
pub(super) fn now() -> u64 {
    nanos_at(Instant::now())
}

#[inline]
pub(super) fn nanos_at(instant: Instant) -> u64 {
    match instant.checked_duration_since(*ORIGIN) {
        Some(since) => START.saturating_add(to_nanos(since)),
        None => START.saturating_sub(to_nanos(*ORIGIN - instant)),
    }
}

pub(super) fn instant_at(nanos: u64) -> Instant {
    let apart = Duration::from_nanos(nanos.abs_diff(START));
    if nanos >= START { *ORIGIN + apart } else { *ORIGIN - apart }
}

fn own(queues: &[Arc<TimerQueue>]) -> &Arc<TimerQueue> {
    &queues[sys::thread_number() % queues.len()]
}

/// This thread's queue. If the timer thread cannot start, this panics and the next call retries.
#[inline]
pub(super) fn queue() -> &'static Arc<TimerQueue> {
    own(QUEUES.get_or_init(|| {
        let driver = thread::Builder::new()
            .name("coscope-timer".into())
            .spawn(|| drive(QUEUES.wait()))
            .unwrap_or_else(|error| panic!("coscope could not start its timer thread: {error}"));
        let driver = Waker::from(Arc::new(Driver(driver.thread().clone())));
        (0..sys::shards()).map(|_| TimerQueue::new(START, driver.clone(), false)).collect()
    }))
}

fn drive(queues: &[Arc<TimerQueue>]) {
    loop {
        let next = queues.iter().filter_map(|queue| queue.fire_due(now()).1).min();
        match next {
            _ if HAS_NEWS.swap(false, Ordering::AcqRel) => {}
            Some(next) => thread::park_timeout(Duration::from_nanos(next.saturating_sub(now()))),
            None => thread::park(),
        }
    }
}

/// Lets a busy worker fire its own timers, which beats waiting for the timer thread to get a core.
#[inline]
pub(crate) fn fire_due_on_this_thread() {
    if let Some(queue) = QUEUES.get().map(|queues| own(queues))
        && queue.next_check() != u64::MAX
    {
        let now = now();
        if queue.next_check() <= now {
            queue.fire_due(now);
        }
    }
}

/// The timer thread runs wakers, which may park and so use up its token. This keeps the wake.
static HAS_NEWS: AtomicBool = AtomicBool::new(false);

struct Driver(Thread);

impl Wake for Driver {
    fn wake(self: Arc<Self>) {
        HAS_NEWS.swap(true, Ordering::AcqRel);
        self.0.unpark();
    }
}
