//! The order in which one slot runs its tasks.
//!
//! What a task launches or wakes runs next, in the order given, while it is warm in the cache. So a
//! tree of scopes is walked depth first, and little of it is alive at once. That precedence lasts
//! for one time slice; then the rest goes to the back, so nothing starves.

use std::collections::VecDeque;

/// A queue that held a burst gives the memory back when it is empty.
const KEPT_CAPACITY: usize = 4096;

pub(super) struct RunQueue<T> {
    /// Made ready by the task that is running.
    fresh: VecDeque<T>,
    /// Made ready earlier in this slice.
    front: VecDeque<T>,
    /// First in, first out. Each starts a new slice.
    back: VecDeque<T>,
}

impl<T> Default for RunQueue<T> {
    fn default() -> Self {
        Self { fresh: VecDeque::new(), front: VecDeque::new(), back: VecDeque::new() }
    }
}

impl<T> RunQueue<T> {
    #[inline]
    pub(super) fn len(&self) -> usize {
        self.fresh.len() + self.front.len() + self.back.len()
    }

    #[inline]
    pub(super) fn push_next(&mut self, task: T) {
        self.fresh.push_back(task);
    }

    #[inline]
    pub(super) fn push_back(&mut self, task: T) {
        self.back.push_back(task);
    }

    #[inline]
    pub(super) fn append(&mut self, tasks: &mut VecDeque<T>) {
        append(&mut self.back, tasks);
    }

    /// The task that was next in line before the latest made others ready, if it `matches`.
    #[inline]
    pub(super) fn pop_overtaken(&mut self, matches: impl FnOnce(&T) -> bool) -> Option<T> {
        if self.fresh.is_empty() {
            return None;
        }
        let line = if self.front.is_empty() { &mut self.back } else { &mut self.front };
        line.front().is_some_and(matches).then(|| line.pop_front())?
    }

    /// The next task of this slice.
    #[inline]
    pub(super) fn pop_in_slice(&mut self) -> Option<T> {
        let Some(next) = self.fresh.pop_front() else { return self.front.pop_front() };
        if self.fresh.len() > self.front.len() {
            append(&mut self.fresh, &mut self.front);
            std::mem::swap(&mut self.fresh, &mut self.front);
        }
        while let Some(task) = self.fresh.pop_back() {
            self.front.push_front(task);
        }
        Some(next)
    }

    /// Ends the slice, and gives the first task of the next one.
    #[inline]
    pub(super) fn pop_for_new_slice(&mut self) -> Option<T> {
        append(&mut self.back, &mut self.fresh);
        append(&mut self.back, &mut self.front);
        self.back.pop_front()
    }

    /// Moves half of the tasks, but at most `limit`, to `stolen`: the ones that have waited longest.
    pub(super) fn steal(&mut self, limit: usize, stolen: &mut VecDeque<T>) {
        let mut wanted = self.len().div_ceil(2).min(limit);
        let mut share = |queue: &VecDeque<T>| {
            let count = wanted.min(queue.len());
            wanted -= count;
            count
        };
        stolen.extend(self.back.drain(..share(&self.back)));
        stolen.extend(self.front.drain(self.front.len() - share(&self.front)..));
        stolen.extend(self.fresh.drain(..share(&self.fresh)));
    }

    pub(super) fn shrink(&mut self) {
        for queue in [&mut self.fresh, &mut self.front, &mut self.back] {
            queue.shrink_to(KEPT_CAPACITY);
        }
    }
}

#[inline]
fn append<T>(to: &mut VecDeque<T>, from: &mut VecDeque<T>) {
    if from.is_empty() {
        return;
    }
    if to.is_empty() { std::mem::swap(to, from) } else { to.append(from) }
}

#[cfg(all(test, not(coscope_loom)))]
mod tests {
    use super::RunQueue;

    fn queue_with(next: impl IntoIterator<Item = u32>) -> RunQueue<u32> {
        let mut queue = RunQueue::default();
        next.into_iter().for_each(|task| queue.push_next(task));
        queue
    }

    #[test]
    fn a_slice_runs_depth_first_with_siblings_in_order() {
        let mut queue = queue_with([1, 2, 3]);
        assert_eq!(queue.pop_in_slice(), Some(1));
        (10..15).for_each(|task| queue.push_next(task));
        assert_eq!(queue.pop_in_slice(), Some(10));
        (100..102).for_each(|task| queue.push_next(task));
        let rest: Vec<_> = std::iter::from_fn(|| queue.pop_in_slice()).collect();
        assert_eq!(rest, [100, 101, 11, 12, 13, 14, 2, 3]);
    }

    #[test]
    fn what_is_left_of_a_slice_goes_behind_those_who_waited() {
        let mut queue = queue_with([1, 2]);
        queue.push_back(9);
        let order: Vec<_> = std::iter::from_fn(|| queue.pop_for_new_slice()).collect();
        assert_eq!(order, [9, 1, 2]);
    }

    #[test]
    fn a_thief_takes_half_and_can_take_the_only_task() {
        let mut stolen = Default::default();
        queue_with([1]).steal(8, &mut stolen);
        queue_with([2, 3, 4, 5]).steal(8, &mut stolen);
        queue_with([6, 7, 8, 9]).steal(1, &mut stolen);
        assert_eq!(stolen, [1, 2, 3, 6]);
    }
}
