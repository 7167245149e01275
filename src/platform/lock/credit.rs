//! Whether a thread can afford another bias.
//!
//! Taking one away may need a heavy fence. A thread pays for that in advance, with streaks that it
//! has finished without a bias, and gets the price back if no fence was needed. So however locks move
//! between threads, fences cost a small part of what plain locking does.

use std::cell::Cell;

use crate::platform::cores;

/// A heavy fence interrupts every core, each for about as long as a bias saves in four streaks.
const STREAKS_PER_CORE: usize = 32;
const MOST_BIASES_SAVED_UP: usize = 8;

thread_local!(static STREAKS: Cell<usize> = const { Cell::new(0) });

fn price() -> usize {
    STREAKS_PER_CORE * cores()
}

fn add(streaks: usize) {
    STREAKS.set((STREAKS.get() + streaks).min(price() * MOST_BIASES_SAVED_UP));
}

/// Counts a streak, and then pays for a bias if it can.
pub(super) fn try_pay() -> bool {
    add(1);
    let rest = STREAKS.get().checked_sub(price()).filter(|_| super::fences::are_available());
    rest.inspect(|&rest| STREAKS.set(rest)).is_some()
}

#[cold]
pub(super) fn refund() {
    add(price() - 1);
}
