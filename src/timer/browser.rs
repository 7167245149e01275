//! Timers on the wall clock, in a page. They share one `setTimeout`, which is set for the earliest.

use std::sync::{Arc, LazyLock};
use std::task::Wake;
use std::time::Duration;

use super::real::{START, now};
use super::{NEVER, TimerQueue};
use crate::sys::browser::Timeout;

pub(super) fn queue() -> &'static Arc<TimerQueue> {
    static QUEUE: LazyLock<Arc<TimerQueue>> =
        LazyLock::new(|| TimerQueue::new(START, Arc::new(Driver).into(), false));
    &QUEUE
}

fn set_timeout() {
    thread_local!(static TIMEOUT: Timeout = Timeout::new(fire));
    let next = queue().next_check();
    if next != NEVER {
        TIMEOUT.with(|timeout| timeout.set(Duration::from_nanos(next.saturating_sub(now()))));
    }
}

fn fire() {
    queue().fire_due(now());
    set_timeout();
}

struct Driver;

impl Wake for Driver {
    fn wake(self: Arc<Self>) {
        set_timeout();
    }
}
