//! When to look for what is stuck. The thread that does exists only while there may be something to find.

use std::sync::atomic::Ordering;
use std::sync::{Mutex, PoisonError};
use std::time::Duration;

use super::Warnings;
use super::look::Look;
use crate::job::{Root, WILL_LOOK};
use crate::sys::{Instant, background, tally};

const LONGEST_PERIOD: Duration = Duration::from_secs(1);
const SHORTEST_PERIOD: Duration = Duration::from_millis(10);
/// It rests for at least this many times as long as it has just worked.
const RESTS: u32 = 200;
/// A look that took longer than this for each job was held up, and earns no longer rest for that.
const MOST_WORK_PER_JOB: Duration = Duration::from_micros(50);

struct Watch {
    is_running: bool,
    latest: Option<Look>,
}

static WATCH: Mutex<Watch> = Mutex::new(Watch { is_running: false, latest: None });

/// Call it, under no lock, when something may have got stuck.
#[inline]
pub(crate) fn keep_watch() {
    if !WILL_LOOK.load(Ordering::Relaxed) {
        start();
    }
}

#[cold]
fn start() {
    if WILL_LOOK.swap(true, Ordering::Relaxed) {
        return;
    }
    let mut watch = WATCH.lock().unwrap_or_else(PoisonError::into_inner);
    if !std::mem::replace(&mut watch.is_running, true) {
        drop(watch);
        // If it is refused there are no more warnings, and no attempt at each wait either.
        background::spawn("coscope-watchdog", || run(Root::of_process()));
    }
}

async fn run(root: &Root) {
    let lock = || WATCH.lock().unwrap_or_else(PoisonError::into_inner);
    let mut look = lock().latest.take().unwrap_or_default();
    let mut rest = Duration::ZERO;
    loop {
        let limits = Warnings::installed();
        background::sleep(limits.soonest().clamp(SHORTEST_PERIOD, LONGEST_PERIOD).max(rest)).await;
        let (was_called, began) = (WILL_LOOK.swap(false, Ordering::Relaxed), Instant::now());
        let needs_another = look.take(root, limits, !was_called);
        let jobs = u32::try_from(tally::total()).unwrap_or(u32::MAX);
        rest = began.elapsed().min(MOST_WORK_PER_JOB * jobs) * RESTS;
        let mut watch = lock();
        if !was_called && !needs_another && !WILL_LOOK.load(Ordering::Relaxed) {
            *watch = Watch { is_running: false, latest: Some(look) };
            return;
        }
    }
}
