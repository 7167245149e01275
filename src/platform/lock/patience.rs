//! Waiting for a lock that nobody will announce to be free.

use std::cell::Cell;
use std::time::{Duration, Instant};

use crate::platform::give_way::give_way;

const SHORTEST: Duration = Duration::from_nanos(500);
const LONGEST: Duration = Duration::from_micros(32);

/// It spins, then yields, and then sleeps between tries, which lets a holder that was preempted run
/// whatever its priority.
///
/// A thread that collides again right after its last collision is doing little but fight for a
/// cache line. It waits twice as long, so that the other core gets through a run of critical
/// sections at full speed.
pub(super) fn back_off(is_free: &dyn Fn() -> bool) {
    const RIGHT_AFTER: Duration = Duration::from_micros(2);
    const YIELDS: usize = 8;
    thread_local!(static LAST: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) });

    let began = Instant::now();
    let recent = LAST.get().filter(|&(ended, _)| began - ended < RIGHT_AFTER);
    let wait = recent.map_or(SHORTEST, |(_, wait)| (wait * 2).min(LONGEST));
    spin(began, wait);
    if wait == LONGEST {
        // The holder may have been preempted.
        for tries in (0..).take_while(|_| !is_free()) {
            if tries >= YIELDS || !give_way() {
                std::thread::sleep(LONGEST);
            }
        }
    }
    LAST.set(Some((Instant::now(), wait)));
}

/// For a thread that finds that another has earned the bias while it was backing off.
pub(super) fn sit_out_a_run() {
    spin(Instant::now(), LONGEST);
}

fn spin(began: Instant, wait: Duration) {
    while began.elapsed() < wait {
        std::hint::spin_loop();
    }
}

/// Returns whether `happened` did within a moment.
pub(super) fn briefly(happened: &dyn Fn() -> bool) -> bool {
    const MOMENT: Duration = Duration::from_micros(2);
    let began = Instant::now();
    std::iter::repeat_with(happened).take_while(|_| began.elapsed() < MOMENT).any(|has| has)
}
