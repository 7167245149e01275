//! When a flow that never waits lets others run.
//!
//! A trip through the scheduler costs as much as hundreds of cheap values. So a flow that has spent its budget
//! gets another, for as long as its thread's previous yield is very recent. Costly values never get that far.

use std::cell::Cell;
use std::task::{Context, Poll};

use crate::frame::{current, park};
use crate::job::budget;

/// In nanoseconds. It is a few times what a task's turn on one of tokio's channels takes.
const SHORT_TURN: u64 = 20_000;

/// The times at which a thread's flows have run out of budget.
#[derive(Clone, Copy)]
struct Pace {
    last_yield: u64,
    latest: u64,
}

impl Pace {
    /// A clock that stands still could not end the turn.
    fn may_go_on(&mut self, now: u64) -> bool {
        let goes_on = now > self.latest && now - self.last_yield < SHORT_TURN;
        *self = Self { last_yield: if goes_on { self.last_yield } else { now }, latest: now };
        goes_on
    }
}

/// Comes before each value that a loop emits: cancelled code gets no further, and other coroutines
/// get their turn.
#[inline(always)]
pub(in crate::flow) fn checkpoint(cx: &Context<'_>) -> Poll<()> {
    if current::must_stop(cx) { park(cx) } else { spend(cx) }
}

/// Counts a value towards a yield.
#[inline(always)]
pub(in crate::flow) fn spend(cx: &Context<'_>) -> Poll<()> {
    if budget::try_spend() { Poll::Ready(()) } else { renew_or_yield(cx) }
}

#[cold]
#[inline(never)]
pub(in crate::flow) fn renew_or_yield(cx: &Context<'_>) -> Poll<()> {
    thread_local!(static PACE: Cell<Pace> = const { Cell::new(Pace { last_yield: 0, latest: u64::MAX }) });

    let mut pace = PACE.get();
    // On virtual time the order of events must not depend on this thread's past.
    if current::real_now().is_some_and(|now| pace.may_go_on(now)) {
        budget::refill();
    }
    PACE.set(pace);
    budget::spend(cx)
}

#[cfg(all(test, not(coscope_loom)))]
mod tests {
    use super::*;

    fn answers<const N: usize>(micros: [u64; N]) -> [bool; N] {
        let mut pace = Pace { last_yield: 0, latest: 0 };
        micros.map(|now| pace.may_go_on(now * 1000))
    }

    #[test]
    fn cheap_values_go_on_until_the_turn_is_no_longer_short() {
        assert_eq!(answers([8, 16, 24, 32, 40, 48]), [true, true, false, true, true, false]);
    }

    #[test]
    fn costly_values_yield_after_each_budget() {
        assert_eq!(answers([20, 40, 100]), [false; 3]);
    }

    #[test]
    fn a_clock_that_stops_or_goes_back_ends_the_turn() {
        assert_eq!(answers([5, 5, 5, 1]), [true, false, false, false]);
    }
}
