//! Offering this core to another thread, for as long as that tends to be brief.
//!
//! A thread that we work with is soon done. One that computes keeps the core for a whole time slice of
//! the system's, and meanwhile nothing can wake us, because we are not asleep.

use std::cell::Cell;
use std::time::Duration;

use super::Instant;

/// Just under Linux's time slice on two cores. It is longer on more.
const BRIEF: Duration = Duration::from_micros(1300);
/// Brief waits pay for long ones, each of which costs this many.
const PRICE: u32 = 16;
const MOST_CREDIT: u32 = 4 * PRICE;
/// How long a thread that is out of credit keeps its core, before it tries again.
const PAUSE: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
struct Record {
    credit: u32,
    paused_until: Option<Instant>,
}

impl Record {
    const NEW: Self = Self { credit: PRICE, paused_until: None };

    fn allows(self, now: Instant) -> bool {
        self.paused_until.is_none_or(|until| now >= until)
    }

    fn after_wait(self, began: Instant, took: Duration) -> Self {
        match self.credit.checked_sub(PRICE) {
            _ if took < BRIEF => Self { credit: MOST_CREDIT.min(self.credit + 1), ..self },
            Some(credit) => Self { credit, ..self },
            None => Self { paused_until: Some(began + PAUSE), ..self },
        }
    }
}

/// Returns false, having done nothing, while the machine seems too busy for it.
pub(crate) fn give_way() -> bool {
    thread_local!(static RECORD: Cell<Record> = const { Cell::new(Record::NEW) });
    let began = Instant::now();
    if !RECORD.get().allows(began) {
        return false;
    }
    std::thread::yield_now();
    RECORD.set(RECORD.get().after_wait(began, began.elapsed()));
    true
}

#[cfg(all(test, not(coscope_loom)))]
mod tests {
    use super::{BRIEF, Duration, Instant, PAUSE, Record};

    /// After waits of which each `nth` was long.
    fn with_long_wait_every(nth: u32, now: Instant) -> Record {
        let took = |wait: u32| if wait.is_multiple_of(nth) { BRIEF * 3 } else { Duration::ZERO };
        (1..=1000).fold(Record::NEW, |record, wait| record.after_wait(now, took(wait)))
    }

    #[test]
    fn a_rare_long_wait_is_forgiven() {
        let now = Instant::now();
        assert!(with_long_wait_every(20, now).allows(now));
    }

    #[test]
    fn frequent_long_waits_stop_it_for_a_while() {
        let now = Instant::now();
        let record = with_long_wait_every(10, now);
        assert_eq!([now, now + PAUSE].map(|at| record.allows(at)), [false, true]);
    }
}
