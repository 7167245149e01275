//! CPU work from threads that hold no slot. It has a lane for each slot, so that those threads
//! rarely share a lock. Any worker may take from any lane.

use std::collections::VecDeque;

use crossbeam_utils::CachePadded;

use super::slot::MAX_BATCH;
use crate::sys::sync::{AtomicUsize, Mutex, Ordering};

pub(super) struct Injected<T>(Box<[CachePadded<Lane<T>>]>);

struct Lane<T> {
    items: Mutex<VecDeque<T>>,
    /// For looking without the lock.
    length: AtomicUsize,
}

impl<T> Injected<T> {
    pub(super) fn new(slots: usize) -> Self {
        let lane = |_| Lane { items: Mutex::default(), length: AtomicUsize::new(0) }.into();
        Self((0..slots).map(lane).collect())
    }

    /// The items of one `source` keep their order.
    pub(super) fn push(&self, source: usize, item: T) {
        let lane = &self.0[source % self.0.len()];
        let mut items = lane.items.lock();
        items.push_back(item);
        lane.length.store(items.len(), Ordering::Relaxed);
    }

    pub(super) fn len(&self) -> usize {
        self.0.iter().map(|lane| lane.length.load(Ordering::Relaxed)).sum()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// Moves one worker's share of the lane at `cursor` to `batch`, and moves the cursor on.
    #[inline]
    pub(super) fn take_next(&self, cursor: &mut usize, batch: &mut VecDeque<T>) {
        let lane = &self.0[*cursor];
        *cursor = if *cursor + 1 == self.0.len() { 0 } else { *cursor + 1 };
        if lane.length.load(Ordering::Relaxed) > 0 {
            lane.take_share(self.0.len(), batch);
        }
    }

    /// Goes round the lanes once, or until `batch` has something.
    pub(super) fn take_any(&self, cursor: &mut usize, batch: &mut VecDeque<T>) {
        for _ in 0..self.0.len() {
            if batch.is_empty() {
                self.take_next(cursor, batch);
            }
        }
    }

    /// Goes round the lanes once, from the one that `turn` picks.
    pub(super) fn take_one(&self, turn: usize) -> Option<T> {
        self.0.iter().cycle().skip(turn % self.0.len()).take(self.0.len()).find_map(|lane| {
            let mut items = lane.items.lock();
            let item = items.pop_front();
            lane.length.store(items.len(), Ordering::Relaxed);
            item
        })
    }
}

impl<T> Lane<T> {
    fn take_share(&self, ways: usize, batch: &mut VecDeque<T>) {
        let mut items = self.items.lock();
        let share = items.len().div_ceil(ways).min(MAX_BATCH);
        batch.extend(items.drain(..share));
        self.length.store(items.len(), Ordering::Relaxed);
        if items.is_empty() {
            items.shrink_to(MAX_BATCH);
        }
    }
}

#[cfg(all(test, not(coscope_loom)))]
mod tests {
    use super::{Injected, VecDeque};

    #[test]
    fn a_busy_worker_reaches_every_lane_in_one_round() {
        let (injected, mut cursor, mut batch) = (Injected::new(4), 2, VecDeque::new());
        (0..4).for_each(|source| injected.push(source, source));
        (0..4).for_each(|_| injected.take_next(&mut cursor, &mut batch));
        assert_eq!(batch, [2, 3, 0, 1]);
    }

    #[test]
    fn an_idle_worker_finds_one_source_wherever_it_starts_and_keeps_its_order() {
        for mut cursor in 0..4 {
            let (injected, mut batch) = (Injected::new(4), VecDeque::new());
            (0..8).for_each(|item| injected.push(7, item));
            injected.take_any(&mut cursor, &mut batch);
            assert_eq!((batch, injected.len()), ([0, 1].into(), 6));
        }
    }
}
