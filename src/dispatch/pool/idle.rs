//! Free slots, sleeping threads, and the protocol that loses no wake-up.
//!
//! A thread that was given a slot is *searching* until it finds work. While one is, nobody wakes
//! another; the last searcher to find work wakes the next.
//!
//! - *Fences*: whoever queues work without holding a slot then calls `announce_work`. Whoever frees a
//!   slot or stops searching then looks for such work. Both sides put a `SeqCst` fence between
//!   their two steps, so one of them sees the other.
//! - *Own work*: a slot's holder queues work there with no fence, since it will run that work itself. If it
//!   is stuck, the monitor rescues the work. So the holder wakes the monitor, which falls asleep only
//!   while every slot is free.
//! - *Assignments*: an assignment is never dropped. With no sleeper to take it, it waits for a new thread or
//!   for the next one to fall idle.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::sys::sync::{self, AtomicBool, AtomicUsize, Mutex, MutexGuard, Ordering, Thread, fence};

/// How long one idle thread polls for an assignment before it parks.
const SPIN: Duration = if cfg!(coscope_loom) { Duration::ZERO } else { Duration::from_micros(30) };

pub(super) struct Sleeper<A> {
    thread: Thread,
    assignment: Mutex<Option<A>>,
    assigned: AtomicBool,
}

impl<A> Sleeper<A> {
    pub(super) fn new() -> Arc<Self> {
        let (assignment, assigned) = (Mutex::new(None), AtomicBool::new(false));
        Arc::new(Self { thread: sync::current_thread(), assignment, assigned })
    }

    fn take(&self) -> Option<A> {
        self.assigned.load(Ordering::Acquire).then(|| {
            self.assigned.store(false, Ordering::Relaxed);
            self.assignment.lock().take()
        })?
    }
}

/// Who will do an assignment.
#[must_use]
pub(super) enum Staffing<A> {
    Sleeper(Arc<Sleeper<A>>, A),
    NewThread,
}

impl<A> Staffing<A> {
    /// Returns false if the caller must start a thread.
    pub(super) fn wake(self) -> bool {
        let Self::Sleeper(sleeper, assignment) = self else { return false };
        *sleeper.assignment.lock() = Some(assignment);
        sleeper.assigned.store(true, Ordering::Release);
        sleeper.thread.unpark();
        true
    }
}

struct Lists<A> {
    free_slots: Vec<usize>,
    /// The latest to sleep is the first to wake, so that spare threads time out under a trickle.
    sleepers: Vec<Arc<Sleeper<A>>>,
    unstaffed: VecDeque<A>,
    /// Threads that were asked for and refused by the system.
    refused: usize,
}

pub(super) struct Idle<A> {
    lists: Mutex<Lists<A>>,
    slots: usize,
    /// The length of `free_slots`.
    free: AtomicUsize,
    searching: AtomicUsize,
    spinning: AtomicBool,
    /// Set under the lock, so that whoever takes a slot afterwards sees it.
    monitor_asleep: AtomicBool,
    /// It has no timeout, because no slot has been used for a while.
    monitor_fast_asleep: AtomicBool,
}

impl<A: From<usize>> Idle<A> {
    pub(super) fn new(slots: usize) -> Self {
        Self {
            lists: Mutex::new(Lists {
                free_slots: (0..slots).rev().collect(),
                sleepers: Vec::new(),
                unstaffed: VecDeque::new(),
                refused: 0,
            }),
            slots,
            free: AtomicUsize::new(slots),
            searching: AtomicUsize::new(0),
            spinning: AtomicBool::new(false),
            monitor_asleep: AtomicBool::new(true),
            monitor_fast_asleep: AtomicBool::new(false),
        }
    }

    /// Pairs with the fence in `look_again`.
    pub(super) fn announce_work(&self) -> Option<Staffing<A>> {
        fence(Ordering::SeqCst);
        self.call_for_help()
    }

    /// Pairs with the fence in `announce_work`: we see the work, or it sees what we changed.
    fn look_again(&self, has_work: impl FnOnce() -> bool) -> Option<Staffing<A>> {
        fence(Ordering::SeqCst);
        has_work().then(|| self.call_for_help())?
    }

    #[inline]
    fn wants_help(&self) -> bool {
        self.free.load(Ordering::Relaxed) > 0 && self.searching.load(Ordering::Relaxed) == 0
    }

    #[inline]
    pub(super) fn call_for_help(&self) -> Option<Staffing<A>> {
        if !self.wants_help() {
            return None;
        }
        let mut lists = self.lists.lock();
        let slot = self.wants_help().then(|| self.take_free(&mut lists))??;
        self.start_searching();
        Some(Self::staff(lists, slot.into()))
    }

    fn take_free(&self, lists: &mut Lists<A>) -> Option<usize> {
        let slot = lists.free_slots.pop()?;
        self.free.store(lists.free_slots.len(), Ordering::Relaxed);
        Some(slot)
    }

    fn put_free(&self, lists: &mut Lists<A>, slot: usize) {
        lists.free_slots.push(slot);
        self.free.store(lists.free_slots.len(), Ordering::Relaxed);
    }

    fn staff(mut lists: MutexGuard<'_, Lists<A>>, assignment: A) -> Staffing<A> {
        match lists.sleepers.pop() {
            Some(sleeper) => Staffing::Sleeper(sleeper, assignment),
            None => {
                lists.unstaffed.push_back(assignment);
                Staffing::NewThread
            }
        }
    }

    pub(super) fn assign(&self, assignment: A) -> Staffing<A> {
        Self::staff(self.lists.lock(), assignment)
    }

    /// Gives a slot that has work to another thread.
    pub(super) fn hand_over(&self, slot: usize) -> Staffing<A> {
        self.start_searching();
        self.assign(slot.into())
    }

    /// Takes a free slot for the calling thread, which is then not searching.
    pub(super) fn claim(&self) -> Option<usize> {
        (self.free.load(Ordering::Relaxed) > 0).then(|| self.take_free(&mut self.lists.lock()))?
    }

    /// Frees the empty slot of a thread that is not searching, and is not going to sleep.
    pub(super) fn release(
        &self,
        slot: usize,
        has_work: impl FnOnce() -> bool,
    ) -> Option<Staffing<A>> {
        self.put_free(&mut self.lists.lock(), slot);
        self.look_again(has_work)
    }

    pub(super) fn start_searching(&self) {
        self.searching.fetch_add(1, Ordering::Relaxed);
    }

    /// For a searcher that has found work.
    pub(super) fn stop_searching(&self, has_work: impl FnOnce() -> bool) -> Option<Staffing<A>> {
        self.searching.fetch_sub(1, Ordering::Relaxed);
        self.look_again(has_work)
    }

    /// Lines the thread up for an assignment, freeing the empty slot that it was searching with.
    /// It must then [`wait`](Self::wait), after acting on the result, which may name itself.
    pub(super) fn fall_idle(
        &self,
        sleeper: &Arc<Sleeper<A>>,
        slot: Option<usize>,
        has_work: impl FnOnce() -> bool,
    ) -> [Option<Staffing<A>>; 2] {
        let mut lists = self.lists.lock();
        let waiting = lists.unstaffed.pop_front();
        if waiting.is_none() {
            lists.sleepers.push(sleeper.clone());
        }
        let own = waiting.map(|assignment| Staffing::Sleeper(sleeper.clone(), assignment));
        let Some(slot) = slot else { return [own, None] };
        self.put_free(&mut lists, slot);
        drop(lists);
        [own, self.stop_searching(has_work)]
    }

    /// Gives `None` if no assignment came within `keep_alive`; the thread must then exit.
    pub(super) fn wait(
        &self,
        sleeper: &Arc<Sleeper<A>>,
        spin: bool,
        keep_alive: Duration,
    ) -> Option<A> {
        let since = Instant::now();
        if spin && !self.spinning.swap(true, Ordering::Relaxed) {
            while since.elapsed() < SPIN && !sleeper.assigned.load(Ordering::Relaxed) {
                std::hint::spin_loop();
            }
            self.spinning.store(false, Ordering::Relaxed);
        }
        loop {
            if let Some(assignment) = sleeper.take() {
                return Some(assignment);
            }
            let left = keep_alive.saturating_sub(since.elapsed());
            if left.is_zero() {
                let sleepers = &mut self.lists.lock().sleepers;
                // If we are not there, an assignment is on its way.
                if let Some(place) = sleepers.iter().position(|s| Arc::ptr_eq(s, sleeper)) {
                    sleepers.remove(place);
                    return None;
                }
            }
            sync::park_timeout(left);
        }
    }

    /// Whether a slot is free, or its holder has nothing to run.
    pub(super) fn has_spare_slot(&self) -> bool {
        self.free.load(Ordering::Relaxed) + self.searching.load(Ordering::Relaxed) > 0
    }

    pub(super) fn sleepers(&self) -> usize {
        self.lists.lock().sleepers.len()
    }

    pub(super) fn thread_was_refused(&self) {
        self.lists.lock().refused += 1;
    }

    /// How many threads to ask for again.
    pub(super) fn take_refused(&self) -> usize {
        let mut lists = self.lists.lock();
        std::mem::take(&mut lists.refused).min(lists.unstaffed.len())
    }

    /// If this returns true, the monitor must park until `take_monitor_asleep` does.
    pub(super) fn monitor_may_sleep(&self) -> bool {
        if self.free.load(Ordering::Relaxed) < self.slots {
            return false;
        }
        let lists = self.lists.lock();
        let quiet = lists.free_slots.len() == self.slots && lists.unstaffed.is_empty();
        self.monitor_asleep.store(quiet, Ordering::Relaxed);
        quiet
    }

    pub(super) fn monitor_is_asleep(&self) -> bool {
        self.monitor_asleep.load(Ordering::Relaxed)
    }

    /// Returns whether the caller must wake the monitor.
    #[inline]
    pub(super) fn take_monitor_asleep(&self) -> bool {
        self.monitor_is_asleep() && self.monitor_asleep.swap(false, Ordering::Relaxed)
    }

    /// The monitor wakes up if a slot is in use, and else falls fast asleep if the pool `was_unused`.
    pub(super) fn monitor_has_dozed(&self, was_unused: bool) {
        self.monitor_fast_asleep.store(was_unused, Ordering::Relaxed);
        // The lock orders the store before whoever takes a slot next.
        if self.lists.lock().free_slots.len() < self.slots {
            self.monitor_fast_asleep.store(false, Ordering::Relaxed);
            self.take_monitor_asleep();
        }
    }

    pub(super) fn monitor_is_fast_asleep(&self) -> bool {
        self.monitor_fast_asleep.load(Ordering::Relaxed) && self.monitor_is_asleep()
    }

    /// For whoever has put a free slot to use. Returns whether it must wake the monitor.
    #[inline]
    pub(super) fn take_monitor_fast_asleep(&self) -> bool {
        let flag = &self.monitor_fast_asleep;
        flag.load(Ordering::Relaxed) && flag.swap(false, Ordering::Relaxed)
    }
}
