//! A channel's values, in the order that they were sent, even after some have been put back.

use std::collections::VecDeque;

/// A channel that is bounded by this keeps its room, which it is likely to fill again.
const SMALL_CAPACITY: usize = 4096;
/// What a larger one keeps after a burst: this many bytes, but room for two turns of a sender.
const KEPT_BYTES: usize = 32 * 1024;
const KEPT_VALUES: usize = 256;

pub(super) struct Buffer<T> {
    values: VecDeque<T>,
    /// The numbers of the first values, as far as they were handed out and put back. Ascending.
    returned: VecDeque<u64>,
    handed_out: u64,
    /// Values that were handed out, and may yet come back.
    out: usize,
    kept_room: usize,
}

impl<T> Buffer<T> {
    pub(super) fn new(capacity: usize) -> Self {
        let kept_room = match KEPT_BYTES.checked_div(size_of::<T>()) {
            Some(values) if capacity > SMALL_CAPACITY => values.max(KEPT_VALUES),
            _ => usize::MAX,
        };
        Self {
            values: VecDeque::new(),
            returned: VecDeque::new(),
            handed_out: 0,
            out: 0,
            kept_room,
        }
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
        self.pop_value()
    }

    /// Counts a value as handed out, and gives the number that it needs in order to be put back.
    #[inline]
    pub(super) fn next_number(&mut self) -> u64 {
        (self.out, self.handed_out) = (self.out + 1, self.handed_out + 1);
        self.handed_out
    }

    pub(super) fn hand_out(&mut self) -> Option<(T, u64)> {
        let (value, fresh) = (self.pop_value()?, self.next_number());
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

    /// For a value that is older than any other.
    pub(super) fn push_front(&mut self, value: T) {
        self.returned.push_front(0);
        self.values.push_front(value);
    }

    /// Gives back the room of a burst as it drains. Each step copies a fraction of what has left since the last.
    #[inline]
    fn pop_value(&mut self) -> Option<T> {
        let room = self.values.capacity();
        if room > self.kept_room && self.values.len() <= room / 8 {
            self.shrink();
        }
        self.values.pop_front()
    }

    #[cold]
    fn shrink(&mut self) {
        self.values.shrink_to(self.kept_room.max(2 * self.values.len()));
        self.returned.shrink_to_fit();
    }

    pub(super) fn take_all(&mut self) -> VecDeque<T> {
        self.returned.clear();
        std::mem::take(&mut self.values)
    }
}
