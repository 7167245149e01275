//! A hierarchical timing wheel: constant-time insertion and removal, and ties fire in the order of
//! insertion.
//!
//! - *Right slot*: a linked entry's tick is at least `elapsed`, and it is in the slot that `place` gives.
//!   `elapsed` only moves up to the start of the first occupied slot, which keeps that true.
//!
//! The caller keeps a linked entry valid and in place.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::NonNull;
use std::task::Waker;

use crate::sys::list::{Linked, Links, List};
use crate::sys::sync::{AtomicU64, Ordering};

pub(super) const NANOS_PER_TICK: u64 = 250_000;

const SLOT_BITS: u32 = 6;
const SLOTS: usize = 1 << SLOT_BITS;
/// Enough for `u64::MAX` nanoseconds, so that no timer wraps around.
const LEVELS: usize = (u64::MAX / NANOS_PER_TICK).ilog2() as usize / SLOT_BITS as usize + 1;

pub(super) struct Entry {
    links: Links<Entry>,
    /// The tick, while it is linked.
    pub(super) stamp: AtomicU64,
    pub(super) waker: Cell<Option<Waker>>,
}

impl Entry {
    #[inline]
    pub(super) fn new(stamp: u64) -> Self {
        Self { links: Links::new(), stamp: AtomicU64::new(stamp), waker: Cell::default() }
    }

    fn tick(&self) -> u64 {
        self.stamp.load(Ordering::Relaxed)
    }
}

impl Linked for Entry {
    fn links(&self) -> &Links<Self> {
        &self.links
    }
}

struct Level {
    occupied: u64,
    slots: [List<Entry>; SLOTS],
}

pub(super) struct Wheel {
    elapsed: u64,
    levels: Box<[Level; LEVELS]>,
}

// SAFETY: linked entries are touched only through the wheel, and hold nothing but wakers.
unsafe impl Send for Wheel {}

impl Wheel {
    pub(super) fn new() -> Self {
        let level = |_| Level { occupied: 0, slots: [const { List::new() }; SLOTS] };
        Self { elapsed: 0, levels: Box::new(std::array::from_fn(level)) }
    }

    /// The earliest tick that an entry may have.
    pub(super) fn elapsed(&self) -> u64 {
        self.elapsed
    }

    fn place(&mut self, tick: u64) -> (&mut Level, usize) {
        let level = ((self.elapsed ^ tick) | 1).ilog2() / SLOT_BITS;
        (&mut self.levels[level as usize], (tick >> (level * SLOT_BITS)) as usize % SLOTS)
    }

    /// # Safety
    /// `entry` must stay in place until it is removed. Its tick is at least `elapsed` and does not change.
    pub(super) unsafe fn insert(&mut self, entry: NonNull<Entry>) {
        // SAFETY: the caller's promise.
        unsafe {
            let (level, slot) = self.place(entry.as_ref().tick());
            level.slots[slot].push_back(entry);
            level.occupied |= 1 << slot;
        }
    }

    /// # Safety
    /// `entry` must be in this wheel.
    pub(super) unsafe fn remove(&mut self, entry: NonNull<Entry>) {
        // SAFETY: a linked entry is in place, and in the slot that `place` gives.
        unsafe {
            let (level, slot) = self.place(entry.as_ref().tick());
            level.slots[slot].remove(entry);
            level.occupied &= !(u64::from(level.slots[slot].is_empty()) << slot);
        }
    }

    /// The first occupied slot: its starting tick, level and index.
    fn first_slot(&self) -> Option<(u64, usize, usize)> {
        let (depth, level) = self.levels.iter().enumerate().find(|(_, l)| l.occupied != 0)?;
        let (slot, shift) = (level.occupied.trailing_zeros(), depth as u32 * SLOT_BITS);
        let level_start = self.elapsed >> (shift + SLOT_BITS) << (shift + SLOT_BITS);
        Some((level_start + (u64::from(slot) << shift), depth, slot as usize))
    }

    /// No entry is due before this tick.
    pub(super) fn next_tick(&self) -> Option<u64> {
        self.first_slot().map(|(start, ..)| start)
    }

    /// Unlinks the earliest entry that is due at `now`.
    pub(super) fn pop_due(&mut self, now: u64) -> Option<NonNull<Entry>> {
        loop {
            let (start, depth, slot) = self.first_slot().filter(|&(start, ..)| start <= now)?;
            self.elapsed = start;
            let level = &mut self.levels[depth];
            if depth == 0 {
                let entry = level.slots[slot].first()?;
                // SAFETY: we have just found it in the wheel.
                unsafe { self.remove(entry) };
                return Some(entry);
            }
            level.occupied &= !(1 << slot);
            let mut cascading = std::mem::replace(&mut level.slots[slot], List::new());
            while let Some(entry) = cascading.pop_front() {
                // SAFETY: it stays in place, and its tick is not before its slot's start.
                unsafe { self.insert(entry) };
            }
        }
    }
}
