//! A limit on how many tasks of a dispatcher run at once. The rest wait, first in, first out.
//!
//! A task takes its places when it is dispatched, innermost limit first, and gives them up after
//! one poll. Every task takes them in that order, so none can wait for another in a circle.

use std::collections::VecDeque;

use super::{Ref, WakeReason};
use crate::job::Runnable;
use crate::sys::sync::Mutex;

/// A line that held a burst gives the memory back when it is empty.
const KEPT_CAPACITY: usize = 1024;

pub(crate) struct Limit {
    places: Mutex<Places>,
    size: isize,
    /// The limit of the dispatcher that this is a view of.
    outer: Option<Ref<Limit>>,
}

struct Places {
    /// Negative while it is overdrawn.
    free: isize,
    waiting: VecDeque<Runnable>,
}

impl Limit {
    pub(crate) fn new(places: usize, outer: Option<Ref<Limit>>) -> Self {
        let free = places.try_into().unwrap_or(isize::MAX);
        Self { places: Mutex::new(Places { free, waiting: VecDeque::new() }), size: free, outer }
    }

    /// How many places are in use, and how many tasks wait for one.
    pub(crate) fn load(&self) -> (usize, usize) {
        let places = self.places.lock();
        (self.size.abs_diff(places.free), places.waiting.len())
    }

    fn and_outer(&self) -> impl Iterator<Item = &Self> {
        std::iter::successors(Some(self), |limit| limit.outer.as_deref())
    }

    /// Gives `task` back if it now has all its places, and otherwise keeps it in line.
    #[inline]
    pub(crate) fn admit(&self, task: Runnable) -> Option<Runnable> {
        for limit in self.and_outer() {
            let mut places = limit.places.lock();
            if places.free <= 0 {
                places.waiting.push_back(task);
                return None;
            }
            places.free -= 1;
        }
        Some(task)
    }

    /// Puts a task that still has its places last in line. The caller must then release them.
    pub(crate) fn line_up(&self, task: Runnable) {
        self.places.lock().waiting.push_back(task);
    }

    /// Takes a place if one is free. It is for a limit with no outer one.
    pub(crate) fn try_take(&self) -> bool {
        let mut places = self.places.lock();
        (places.free > 0).then(|| places.free -= 1).is_some()
    }

    /// Gives up one task's places, to whoever is waiting for them.
    #[inline]
    pub(crate) fn release(&self) {
        for limit in self.and_outer() {
            let admitted = limit.pass_place().and_then(|next| match &limit.outer {
                Some(outer) => outer.admit(next),
                None => Some(next),
            });
            if let Some(task) = admitted {
                // It goes to the back, or a busy view would keep its thread from the others.
                task.execute(WakeReason::Yield);
            }
        }
    }

    fn pass_place(&self) -> Option<Runnable> {
        let mut places = self.places.lock();
        let next = (places.free >= 0).then(|| places.waiting.pop_front()).flatten();
        if next.is_none() {
            places.free += 1;
            places.waiting.shrink_to(KEPT_CAPACITY);
        }
        next
    }

    /// Takes back places that a running task released, even if none is free.
    pub(crate) fn overdraw(&self) {
        self.and_outer().for_each(|limit| limit.places.lock().free -= 1);
    }
}
