//! Threads that run CPU work in the place of others, which sleep in the middle of a poll.
//!
//! Tokio's `block_in_place` tells nobody but tokio's own workers, so the monitor asks the system. A
//! sleeper keeps its slot. Its *relief* takes from the injected work, where the monitor moves whatever
//! waits in a stuck slot. There are no more reliefs than sleepers, so no more threads compute than there
//! are slots, once the relief of a sleeper that has woken has ended its poll.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::time::{Duration, Instant};

use super::{Assignment, Pool};
use crate::inspect::Polling;
use crate::job::WakeReason;
use crate::sys::thread_probe::ThreadProbe;
use crate::sys::{coop, unwind};

const BETWEEN_SAMPLES: Duration = Duration::from_millis(10);
/// Where the system does not say, a poll that lasts this many samples counts as asleep.
const SAMPLES_WITHOUT_PROBE: u32 = 100;
/// As many blocking threads as tokio allows by default.
const MOST_RELIEFS: usize = 512;

/// Shared by a relief thread and the monitor. The thread drops it when it leaves.
#[derive(Default)]
pub(super) struct Shift {
    /// The slots that were blocked when it began, each with its turn.
    sleepers: Vec<(usize, usize)>,
    is_dismissed: AtomicBool,
    polling: Polling,
    turn: AtomicUsize,
}

impl Shift {
    /// Runs injected work until there is none, or this thread is no longer needed.
    pub(super) fn work(self: Arc<Self>, pool: &Pool, thread: ThreadProbe) {
        let is_in_that_poll = |&(slot, turn): &(usize, usize)| {
            pool.slots[slot].polling.is_set() && pool.slots[slot].glance().turn == turn
        };
        while !self.is_dismissed.load(Ordering::Relaxed) {
            let turn = self.turn.fetch_add(1, Ordering::Relaxed);
            let Some(task) = pool.injected.take_one(turn) else { return };
            // The monitor may not have seen that yet. It calls another relief for any that still sleep.
            if !self.sleepers.iter().all(is_in_that_poll) {
                return task.execute(WakeReason::Yield);
            }
            self.polling.set(&task, thread);
            let runtime = task.env().runtime.clone();
            let _entered = unwind::catch(|| runtime.enter());
            if let Some(again) = coop::with_budget(|| task.run()) {
                again.execute(WakeReason::Yield);
            }
        }
    }
}

/// What the monitor has seen of one thread's present poll.
#[derive(Clone, Default)]
struct Samples {
    turn: usize,
    latest: Option<Instant>,
    taken: u32,
    asleep_in_a_row: u32,
}

impl Samples {
    fn is_blocked(&mut self, turn: usize, polling: &Polling) -> bool {
        if turn != self.turn {
            *self = Self { turn, ..Self::default() };
        } else if self.latest.get_or_insert_with(Instant::now).elapsed() >= BETWEEN_SAMPLES {
            (self.latest, self.taken) = (Some(Instant::now()), self.taken.saturating_add(1));
            let is_asleep = polling.is_asleep().unwrap_or(self.taken >= SAMPLES_WITHOUT_PROBE);
            self.asleep_in_a_row = if is_asleep { self.asleep_in_a_row + 1 } else { 0 };
        }
        // One sample may be of a lock or a page fault.
        self.asleep_in_a_row >= 2
    }
}

/// The monitor's record of who sleeps and who relieves.
pub(super) struct Roster {
    slots: Vec<Samples>,
    reliefs: Vec<(Arc<Shift>, Samples)>,
}

impl Roster {
    pub(super) fn new(pool: &Pool) -> Self {
        Self { slots: vec![Samples::default(); pool.slots.len()], reliefs: Vec::new() }
    }

    /// Calls a relief if work waits for want of one, and dismisses those whose sleepers have woken.
    pub(super) fn review(&mut self, pool: &'static Pool) {
        let has_waiting_work = !pool.injected.is_empty() && !pool.idle.has_spare_slot();
        if !has_waiting_work && self.reliefs.is_empty() {
            return;
        }
        let sleeper = |(index, seen): (usize, &mut Samples)| {
            let (slot, turn) = (&pool.slots[index], pool.slots[index].glance().turn);
            seen.is_blocked(turn, &slot.polling).then_some((index, turn))
        };
        let sleepers: Vec<_> = self.slots.iter_mut().enumerate().filter_map(sleeper).collect();
        let mut vacancies = sleepers.len();
        // One that has been dismissed counts until it has ended its poll.
        self.reliefs.retain(|(shift, _)| Arc::strong_count(shift) > 1);
        for (shift, seen) in &mut self.reliefs {
            if !seen.is_blocked(shift.turn.load(Ordering::Relaxed), &shift.polling) {
                shift.is_dismissed.fetch_or(vacancies == 0, Ordering::Relaxed);
                vacancies = vacancies.saturating_sub(1);
            }
        }
        if has_waiting_work && vacancies > 0 && self.reliefs.len() < MOST_RELIEFS {
            let shift = Arc::new(Shift { sleepers, ..Shift::default() });
            self.reliefs.push((shift.clone(), Samples::default()));
            pool.assign(Assignment::Relief(shift));
        }
    }
}
