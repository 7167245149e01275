//! A limit on how many tasks run at once. The rest wait, first in, first out.

use std::collections::VecDeque;

use crate::job::Runnable;
use crate::platform::sync::Mutex;

pub(super) struct Quota(Mutex<Places>);

struct Places {
    free: usize,
    waiting: VecDeque<Runnable>,
}

impl Quota {
    pub(super) fn new(limit: usize) -> Self {
        Self(Mutex::new(Places { free: limit, waiting: VecDeque::new() }))
    }

    /// Gives `task` back if it now has a place, and otherwise keeps it in line.
    #[inline]
    pub(super) fn admit(&self, task: Runnable) -> Option<Runnable> {
        let mut places = self.0.lock();
        if places.free == 0 {
            places.waiting.push_back(task);
            return None;
        }
        places.free -= 1;
        Some(task)
    }

    /// Gives up a place, to the returned task if one was waiting.
    #[inline]
    pub(super) fn release(&self) -> Option<Runnable> {
        let mut places = self.0.lock();
        let next = places.waiting.pop_front();
        if next.is_none() {
            places.free += 1;
            places.waiting.shrink_to(1024);
        }
        next
    }
}
