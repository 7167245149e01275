//! Waiting for a lock that nobody will announce to be free.

use std::cell::Cell;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use super::Instant;
use super::give_way::give_way;

const SHORTEST: Duration = Duration::from_nanos(500);
const LONGEST: Duration = Duration::from_micros(32);

/// It spins, then yields, and then sleeps between tries, which lets a holder that was preempted run
/// whatever its priority.
///
/// After a first collision it tries again as soon as the lock is free. A thread that collides again right
/// after that is doing little but fight for a cache line. It waits twice as long each time, so that
/// the other core gets through a run of critical sections at full speed.
#[cold]
pub(super) fn back_off(is_locked: &AtomicBool) {
    const RIGHT_AFTER: Duration = Duration::from_micros(2);
    const FIRST_SPINS: usize = 50;
    const YIELDS: usize = 8;
    thread_local!(static LAST: Cell<Option<(Instant, Duration)>> = const { Cell::new(None) });

    let began = Instant::now();
    let recent = LAST.get().filter(|&(ended, _)| began - ended < RIGHT_AFTER);
    let Some((_, last_wait)) = recent else {
        let held = (0..FIRST_SPINS).take_while(|_| is_locked.load(Ordering::Relaxed));
        held.for_each(|_| std::hint::spin_loop());
        return LAST.set(Some((Instant::now(), Duration::ZERO)));
    };
    let wait = (last_wait * 2).clamp(SHORTEST, LONGEST);
    while began.elapsed() < wait {
        std::hint::spin_loop();
    }
    if wait == LONGEST {
        // The holder may have been preempted.
        for tries in (0..).take_while(|_| is_locked.load(Ordering::Relaxed)) {
            if tries >= YIELDS || !give_way() {
                std::thread::sleep(LONGEST);
            }
        }
    }
    LAST.set(Some((Instant::now(), wait)));
}
