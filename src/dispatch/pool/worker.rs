//! The life of one pool thread.

use std::cell::Cell;
use std::collections::VecDeque;
use std::num::NonZeroUsize;
use std::time::{Duration, Instant};

use super::idle::Sleeper;
use super::predictor::Predictor;
use super::slot::{Glance, Work};
use super::{Assignment, POOL, Pool};
use crate::dispatch::next_task::NextTask;
use crate::job::WakeReason;
use crate::job::{Runnable, Runtime};
use crate::sys::coop;
use crate::sys::give_way::give_way;
use crate::sys::thread_probe::ThreadProbe;
use crate::sys::unwind;
use crate::timer;

/// How long one task and what follows from it may go ahead of the tasks that are waiting.
const SLICE: Duration = Duration::from_micros(100);
/// Reading the clock costs as much as a short poll, so these say how many polls go between.
const POLLS_PER_SLICE_CHECK: u32 = 8;
const POLLS_PER_TIMER_CHECK: u32 = 32;
/// A prime, so that no loop of calls has only the same ones timed.
const QUICK_CALLS_PER_TIMING: u32 = 7;
/// A thief leaves work with its busy owner for this long, who is likely to get to it first.
const PATIENCE: Duration = Duration::from_micros(20);
/// It takes work at once if its own latest polls have averaged this, which is more than moving a task costs.
const WORTH_MOVING: Duration = Duration::from_nanos(1500);
const LOOKS_BEFORE_SLEEP: u32 = 3;

#[derive(Clone, Copy)]
enum SlotState {
    /// Not a pool thread, or one in a blocking call.
    None,
    Holds(usize),
    /// Back from a blocking call, and so free to take a slot and run whatever it wakes.
    MayClaim,
}

thread_local! {
    static SLOT_STATE: Cell<SlotState> = const { Cell::new(SlotState::None) };
    /// It is empty whenever the slot state is not `MayClaim`.
    static SUCCESSOR: NextTask = const { NextTask::new() };
}

/// A thread that is back from one blocking task runs the next itself. Otherwise gives `task` back.
pub(super) fn keep_for_this_thread(task: Runnable) -> Option<Runnable> {
    if !matches!(SLOT_STATE.get(), SlotState::MayClaim) {
        return Some(task);
    }
    SUCCESSOR.with(|next| next.replace(task))
}

#[inline]
pub(super) fn held_slot() -> Option<usize> {
    match SLOT_STATE.get() {
        SlotState::Holds(slot) => Some(slot),
        SlotState::None | SlotState::MayClaim => None,
    }
}

#[inline]
pub(super) fn slot_for_new_work(pool: &'static Pool) -> Option<usize> {
    match SLOT_STATE.get() {
        SlotState::Holds(slot) => Some(slot),
        SlotState::None => None,
        SlotState::MayClaim => {
            // A thread with more blocking work to do would only have to hand the slot on again.
            let is_free = SUCCESSOR.with(NextTask::is_empty);
            is_free.then(|| pool.idle.claim())?.inspect(|&slot| {
                SLOT_STATE.set(SlotState::Holds(slot));
                pool.stir_monitor();
            })
        }
    }
}

/// Gives up this thread's CPU slot, if it has one, because the running coroutine is about to block.
/// It finishes its present poll without one.
pub(crate) fn without_slot() {
    if let SlotState::Holds(slot) = SLOT_STATE.replace(SlotState::None) {
        POOL.vacate(slot);
    }
    if let Some(successor) = SUCCESSOR.with(NextTask::take) {
        POOL.assign(Assignment::Blocking(successor));
    }
}

/// Returns when it has had nothing to do for `keep_alive`.
pub(super) fn run(pool: &'static Pool, keep_alive: Duration) {
    let sleeper = Sleeper::new();
    let mut worker = Worker {
        pool,
        thread: ThreadProbe::this_thread(),
        arrivals: VecDeque::new(),
        lane: 0,
        glances: vec![Glance::default(); pool.slots.len()],
        polls: 0,
        calls: 0,
        slice: Slice::default(),
        ended_family: None,
        is_server: false,
        busy_since: (Instant::now(), 0),
    };
    loop {
        let slot = held_slot();
        SLOT_STATE.set(SlotState::None);
        let staffing = pool.idle.fall_idle(&sleeper, slot, || !pool.injected.is_empty());
        staffing.into_iter().for_each(|staffing| pool.staff(staffing));
        // A thread that had a slot has just spent its time looking for work. Spinning must leave a core
        // for each that is busy, and one for whoever has more work to give.
        let spins = slot.is_none() && pool.busy_threads() + 1 < crate::sys::cores();
        let mut next = match pool.idle.wait(&sleeper, spins, keep_alive) {
            None => return,
            Some(Assignment::Blocking(task)) => Some(Work::Blocking(task)),
            Some(Assignment::QuickCall(task)) => {
                worker.is_server = true;
                Some(Work::Blocking(task))
            }
            Some(Assignment::Relief(shift)) => {
                shift.work(pool, worker.thread);
                None
            }
            Some(Assignment::Slot(slot)) => {
                SLOT_STATE.set(SlotState::Holds(slot));
                worker.search(slot, true)
            }
        };
        while let Some(work) = next {
            let runtime = work.task().env().runtime.clone();
            let had_ended = runtime.has_ended();
            // If the side runtime cannot start, only the tasks that use tokio need fail.
            let _entered = unwind::catch(|| runtime.enter());
            next = coop::without_budget(|| worker.run_for(&runtime, had_ended, work));
        }
    }
}

impl Work {
    #[inline]
    fn task(&self) -> &Runnable {
        let (Self::Cpu(task) | Self::Blocking(task)) = self;
        task
    }
}

#[derive(Default)]
struct Slice {
    polls: u32,
    first_checked: Option<Instant>,
    is_over: bool,
}

impl Slice {
    #[inline]
    fn count_poll(&mut self) {
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(POLLS_PER_SLICE_CHECK) {
            let now = Instant::now();
            self.is_over = now - *self.first_checked.get_or_insert(now) >= SLICE;
        }
    }
}

struct Worker {
    pool: &'static Pool,
    thread: ThreadProbe,
    /// Injected or stolen tasks on their way to our slot.
    arrivals: VecDeque<Runnable>,
    /// The lane of injected work to look at next.
    lane: usize,
    glances: Vec<Glance>,
    polls: u32,
    calls: u32,
    slice: Slice,
    /// Of the task that ran last, if that was its end.
    ended_family: Option<NonZeroUsize>,
    /// Whether it serves the line of quick calls.
    is_server: bool,
    /// When its latest search ended, and `polls` then.
    busy_since: (Instant, u32),
}

impl Worker {
    /// Runs `work` and what follows, for as long as it belongs to the runtime that we have entered.
    /// With `None` the thread has no slot, or is searching with an empty one.
    fn run_for(&mut self, runtime: &Runtime, had_ended: bool, mut work: Work) -> Option<Work> {
        loop {
            work = match work {
                Work::Cpu(task) => {
                    let family = task.family();
                    coop::refill();
                    let polled = task.poll();
                    self.ended_family = family.filter(|_| polled.has_ended());
                    self.next(polled.settle())
                }
                Work::Blocking(task) => self.run_blocking(task).or_else(|| self.next(None)),
            }?;
            // Once it has ended, entering it means entering the side runtime.
            if !std::ptr::eq(&*work.task().env().runtime, runtime)
                || runtime.has_ended() != had_ended
            {
                return Some(work);
            }
        }
    }

    #[inline]
    fn next(&mut self, yielded: Option<Runnable>) -> Option<Work> {
        let Some(slot) = held_slot() else {
            if let Some(task) = yielded {
                task.execute(WakeReason::Yield);
            }
            return None;
        };
        self.polls = self.polls.wrapping_add(1);
        if self.polls.is_multiple_of(POLLS_PER_TIMER_CHECK) {
            // Wakers run here, and one could give up the slot.
            timer::fire_due_on_this_thread();
            return self.next(yielded);
        }
        self.take(slot, yielded).or_else(|| {
            self.pool.idle.start_searching();
            self.search(slot, false)
        })
    }

    #[inline]
    fn take(&mut self, slot: usize, yielded: Option<Runnable>) -> Option<Work> {
        self.pool.injected.take_next(&mut self.lane, &mut self.arrivals);
        let slot = &self.pool.slots[slot];
        let next =
            slot.next(yielded, &mut self.arrivals, self.slice.is_over, self.ended_family.take());
        match &next {
            Some((Work::Cpu(task), _)) => slot.polling.set(task, self.thread),
            _ => slot.polling.clear(),
        }
        let (work, new_slice) = next?;
        if new_slice {
            if slot.glance().length > 0 {
                self.pool.wake_monitor();
            }
            self.slice = Slice::default();
        } else {
            self.slice.count_poll();
        }
        Some(work)
    }

    fn take_or_injected(&mut self, own: usize) -> Option<Work> {
        self.pool.injected.take_any(&mut self.lane, &mut self.arrivals);
        self.take(own, None)
    }

    /// Looks for work as a searcher, and stops being one if it finds some.
    fn search(&mut self, own: usize, just_woken: bool) -> Option<Work> {
        let (pool, (began, earlier_polls)) = (self.pool, self.busy_since);
        let polls = self.polls.wrapping_sub(earlier_polls);
        let is_eager = !just_woken && began.elapsed() >= WORTH_MOVING * polls;
        let has_spare = || pool.slots.iter().any(|slot| slot.glance().length > 0);
        // Waking took longer than a thief's patience.
        let mut found =
            just_woken.then(|| self.take_or_injected(own).or_else(|| self.steal(own, true)));
        self.glances.fill(Glance::default());
        for _ in 0..LOOKS_BEFORE_SLEEP {
            if let Some(Some(_)) = found {
                break;
            }
            found = Some(self.steal(own, is_eager).or_else(|| {
                let since = Instant::now();
                // Whoever would give us work may be waiting for this core. If we may not give way,
                // sleeping is better than spinning, unless there is work to keep an eye on.
                let waits = || give_way() || self.glances.iter().any(|seen| seen.length > 0);
                let sees_work = || !pool.injected.is_empty() || (is_eager && has_spare());
                while !sees_work() && since.elapsed() < PATIENCE && waits() {}
                self.take_or_injected(own).or_else(|| is_eager.then(|| self.steal(own, true))?)
            }));
        }
        let work = found.flatten()?;
        pool.staff(pool.idle.stop_searching(|| !pool.injected.is_empty() || has_spare()));
        self.busy_since = (Instant::now(), self.polls);
        Some(work)
    }

    /// Steals from a slot whose holder has not kept up since our last glance.
    fn steal(&mut self, own: usize, at_once: bool) -> Option<Work> {
        let slots = &self.pool.slots;
        (own + 1..slots.len()).chain(0..own).find_map(|victim| {
            let now = slots[victim].glance();
            let before = std::mem::replace(&mut self.glances[victim], now);
            let spare = usize::from(now.turn != before.turn);
            let is_behind = at_once || now.length.min(before.length) > spare;
            if now.length == 0 || !is_behind {
                return None;
            }
            slots[victim].steal(&mut self.arrivals);
            self.take(own, None)
        })
    }

    /// Gives the next blocking task, if this thread is left without a slot and should run it.
    fn run_blocking(&mut self, task: Runnable) -> Option<Work> {
        let pool = self.pool;
        let call = Predictor::entry(task.node().site());
        let loan = held_slot().filter(|_| !pool.predictor.will_block(call));
        let loan = loan.map(|slot| (slot, pool.slots[slot].lend(call)));
        match loan {
            Some(_) => SLOT_STATE.set(SlotState::None),
            None => without_slot(),
        }

        self.calls = self.calls.wrapping_add(1);
        let is_timed = loan.is_none() || self.calls.is_multiple_of(QUICK_CALLS_PER_TIMING);
        let began = is_timed.then(Instant::now);
        coop::refill();
        let polled = task.poll();
        if let Some(began) = began {
            pool.predictor.record(call, began.elapsed());
        }

        SLOT_STATE.set(match loan {
            Some((slot, loan_id)) if pool.slots[slot].reclaim(loan_id) => SlotState::Holds(slot),
            _ => SlotState::MayClaim,
        });
        if let Some(again) = polled.settle() {
            again.execute(WakeReason::Yield);
        }
        if held_slot().is_none() {
            SLOT_STATE.set(SlotState::None);
        }
        let successor = SUCCESSOR.with(NextTask::take);
        let is_free = successor.is_none() && held_slot().is_none();
        self.next_quick_call(is_free).or(successor).map(Work::Blocking)
    }

    /// A server that has found other work leaves the line to another thread.
    fn next_quick_call(&mut self, is_free: bool) -> Option<Runnable> {
        let was_server = std::mem::take(&mut self.is_server);
        let call = was_server.then(|| self.pool.quick_calls.next(Instant::now()))??;
        if !is_free {
            self.pool.assign(Assignment::QuickCall(call));
            return None;
        }
        self.is_server = true;
        Some(call)
    }
}
