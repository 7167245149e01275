//! A channel's values, in the order that they were sent, even after some have been put back.

use std::collections::VecDeque;

/// A buffer that held a burst gives the memory back when it is empty.
const KEPT_CAPACITY: usize = 4096;

pub(super) struct Buffer<T> {
    values: VecDeque<T>,
    /// The numbers of the first values, as far as they were handed out and put back. Ascending.
    returned: VecDeque<u64>,
    handed_out: u64,
    /// Values that were handed out, and may yet come back.
    out: usize,
}

impl<T> Buffer<T> {
    pub(super) fn new() -> Self {
        Self { values: VecDeque::new(), returned: VecDeque::new(), handed_out: 0, out: 0 }
    }

    #[inline]
    pub(super) fn len(&self) -> usize {
        self.values.len()
    }

    #[inline]
    pub(super) fn is_empty(&self) -> bool {
        self.values.is_empty()
    }

    #[inline]
    pub(super) fn push_back(&mut self, value: T) {
        self.values.push_back(value);
    }

    #[inline]
    pub(super) fn pop_front(&mut self) -> Option<T> {
        self.returned.pop_front();
        self.values.pop_front()
    }

    /// Counts a value as handed out, and gives the number that it needs in order to be put back.
    #[inline]
    pub(super) fn next_number(&mut self) -> u64 {
        (self.out, self.handed_out) = (self.out + 1, self.handed_out + 1);
        self.handed_out
    }

    pub(super) fn hand_out(&mut self) -> Option<(T, u64)> {
        let (value, fresh) = (self.values.pop_front()?, self.next_number());
        Some((value, self.returned.pop_front().unwrap_or(fresh)))
    }

    /// A value that was handed out will not come back.
    #[inline]
    pub(super) fn write_off(&mut self) {
        self.out -= 1;
    }

    pub(super) fn may_get_values_back(&self) -> bool {
        self.out > 0
    }

    pub(super) fn put_back(&mut self, value: T, number: u64) {
        self.write_off();
        let place = self.returned.partition_point(|&earlier| earlier < number);
        self.returned.insert(place, number);
        self.values.insert(place, value);
    }

    /// Only when it is empty.
    #[inline]
    pub(super) fn shrink(&mut self) {
        if self.values.capacity() > KEPT_CAPACITY {
            (self.values, self.returned) = (VecDeque::new(), VecDeque::new());
        }
    }

    pub(super) fn take_all(&mut self) -> VecDeque<T> {
        self.returned.clear();
        std::mem::take(&mut self.values)
    }
}
