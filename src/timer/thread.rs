//! Timers on the wall clock. A thread of their own fires them, so that they keep firing when every
//! worker is stuck.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::task::{Wake, Waker};
use std::thread::{self, Thread};
use std::time::Duration;

use super::TimerQueue;
use super::real::{START, now};
use crate::sys;

/// Several queues, so that threads rarely share a lock.
static QUEUES: std::sync::OnceLock<Box<[Arc<TimerQueue>]>> = std::sync::OnceLock::new();

fn own(queues: &[Arc<TimerQueue>]) -> &Arc<TimerQueue> {
    &queues[sys::thread_number() & (queues.len() - 1)]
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
            _ if HAS_NEWS.swap(false, Ordering::SeqCst) => {}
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
        HAS_NEWS.swap(true, Ordering::SeqCst);
        self.0.unpark();
    }
}
