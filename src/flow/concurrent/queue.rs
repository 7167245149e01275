//! The buffer between the two sides of a concurrent flow. It behaves as a channel does.

use std::collections::VecDeque;
use std::task::{Context, Poll};

use super::refuse;
use crate::channel::Overflow;
use crate::flow::engine::{HANDLED, Handled, Sink};
use crate::job::Waiting;
use crate::wait::{Key, Line, Wakes, with_waker};

/// How far producers may get ahead of the collector.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Buffering {
    /// Not at all: an emit returns when the collector asks for the value after it.
    Lockstep,
    /// By [`Self::DEFAULT_CAPACITY`], until somebody says otherwise.
    Unspecified,
    Given(usize, Overflow),
    /// As `Lockstep`, now that a later stage has taken over these limits.
    Surrendered(usize, Overflow),
}

impl Buffering {
    pub(in crate::flow) const DEFAULT_CAPACITY: usize = 64;
    pub(in crate::flow) const RENDEZVOUS: Self = Self::Given(0, Overflow::Wait);
    pub(in crate::flow) const CONFLATED: Self = Self::Given(0, Overflow::DropOldest);

    /// Makes this one buffer stand for itself and one after it. Sizes add up, unless the later one
    /// drops values, and so never lets the earlier one fill.
    pub(in crate::flow) fn fuse(&mut self, later: Self) {
        *self = match (*self, later) {
            (Self::Given(own, overflow), Self::Given(more, Overflow::Wait)) => {
                Self::Given(own.saturating_add(more), overflow)
            }
            _ => later,
        }
    }

    /// Gives a size that the user chose, for a later stage to take over.
    pub(in crate::flow) fn surrender(own: Option<&mut Self>) -> Option<Self> {
        let own = own?;
        let Self::Given(capacity, overflow) = *own else { return None };
        Some(std::mem::replace(own, Self::Surrendered(capacity, overflow)))
    }

    /// For a channel that callbacks send to. They cannot wait for a later stage to make room.
    pub(super) fn reclaimed(self) -> Self {
        match self {
            Self::Surrendered(capacity, overflow) => Self::Given(capacity, overflow),
            own => own,
        }
    }

    pub(super) fn is_lockstep(self) -> bool {
        matches!(self, Self::Lockstep | Self::Surrendered(..))
    }

    pub(in crate::flow) fn limits(self) -> (usize, Overflow) {
        match self {
            Self::Lockstep | Self::Surrendered(..) => (0, Overflow::Wait),
            Self::Unspecified => (Self::DEFAULT_CAPACITY, Overflow::Wait),
            Self::Given(capacity, Overflow::Wait) => (capacity, Overflow::Wait),
            Self::Given(capacity, overflow) => (capacity.max(1), overflow),
        }
    }
}

pub struct Queue<T> {
    values: VecDeque<T>,
    capacity: usize,
    overflow: Overflow,
    is_lockstep: bool,
    /// How many values the drain is waiting for. They are as good as taken, and need no room.
    appetite: usize,
    /// In lockstep their values are already in `values`.
    waiting: Line<Option<T>>,
    /// Once the producers have ended, whether they failed.
    has_failed: Option<bool>,
    /// Whether the drain has ended.
    is_abandoned: bool,
    takes_turns: bool,
    /// How many inner flows no longer count against their limit.
    pub(super) retired: usize,
}

impl<T> Queue<T> {
    pub(super) fn new(buffering: Buffering, appetite: usize, takes_turns: bool) -> Self {
        let (capacity, overflow) = buffering.limits();
        let is_lockstep = buffering.is_lockstep();
        Self {
            values: VecDeque::new(),
            capacity,
            overflow,
            is_lockstep,
            appetite: if is_lockstep { 0 } else { appetite },
            waiting: Line::new(),
            has_failed: None,
            is_abandoned: false,
            takes_turns,
            retired: 0,
        }
    }

    pub(super) fn close(&mut self, has_failed: bool) {
        self.has_failed = Some(has_failed);
    }

    /// Refuses the producers that wait, and every later value.
    pub(super) fn abandon(&mut self) {
        (self.is_abandoned, self.capacity, self.appetite) = (true, 0, 0);
        Wakes::after(|wakes| while self.waiting.notify(wakes).is_some() {});
    }

    /// Applies the overflow policy to values that the drain had asked for, and then did not take.
    pub(super) fn shed(&mut self) {
        let excess = self.values.len().saturating_sub(self.capacity);
        match self.overflow {
            Overflow::Wait => {}
            Overflow::DropOldest => drop(self.values.drain(..excess)),
            Overflow::DropLatest => self.values.truncate(self.capacity),
        }
    }

    pub(super) fn has_failed(&self) -> bool {
        self.has_failed == Some(true)
    }

    #[inline]
    pub(super) fn has_values(&self) -> bool {
        !self.values.is_empty() || (self.is_crowded() && !self.is_lockstep)
    }

    /// Whether no value will ever be taken again.
    #[inline]
    pub(super) fn is_spent(&self) -> bool {
        self.has_failed.is_some() && !self.has_values()
    }

    /// Whether a producer has had to wait.
    #[inline]
    pub(super) fn is_crowded(&self) -> bool {
        self.waiting.waiting() > 0
    }

    /// For a drain that is about to wait.
    #[inline]
    pub(super) fn want(&mut self, count: usize) {
        if count > 0 {
            Waiting::Sibling.note(0);
        }
        self.appetite = if self.is_lockstep { 0 } else { count };
    }

    #[inline]
    pub(super) fn take(&mut self) -> Option<T> {
        self.appetite = 0;
        let value = self.values.pop_front();
        if self.waiting.waiting() == 0 { value } else { self.admit(value) }
    }

    fn admit(&mut self, taken: Option<T>) -> Option<T> {
        Wakes::after(|wakes| match taken {
            None if self.is_lockstep => {
                while self.waiting.notify(wakes).is_some() {}
                None
            }
            None => self.waiting.notify(wakes)?.take(),
            taken => {
                if self.values.len() < self.capacity {
                    self.values.extend(self.waiting.notify(wakes).and_then(Option::take));
                }
                taken
            }
        })
    }

    /// One producer's way in. `place` is where that producer waits.
    #[inline]
    pub(super) fn port<'a>(&'a mut self, place: &'a mut Option<Key>) -> Port<'a, T> {
        Port { queue: self, place }
    }
}

pub(super) struct Port<'a, T> {
    queue: &'a mut Queue<T>,
    place: &'a mut Option<Key>,
}

impl<T> Port<'_, T> {
    fn overflow(&mut self, item: T, cx: &Context<'_>) -> Handled {
        let queue = &mut *self.queue;
        let held = match queue.overflow {
            _ if queue.is_abandoned => return refuse(cx),
            Overflow::DropLatest => return HANDLED,
            Overflow::DropOldest => {
                let _oldest = queue.values.remove(queue.appetite);
                queue.values.push_back(item);
                return HANDLED;
            }
            Overflow::Wait if queue.is_lockstep => {
                queue.values.push_back(item);
                None
            }
            Overflow::Wait => Some(item),
        };
        let key = *self.place.insert(queue.waiting.occupy(held));
        self.wait(key, cx)
    }

    fn wait(&mut self, key: Key, cx: &Context<'_>) -> Handled {
        Waiting::Sibling.note(0);
        let line = &mut self.queue.waiting;
        with_waker(cx.waker(), |waker| {
            Wakes::after(|wakes| line.wait(key, waker, None, false, wakes))
        });
        Poll::Pending
    }
}

impl<T> Sink<T> for Port<'_, T> {
    #[inline]
    fn emit(&mut self, item: T, cx: &mut Context<'_>) -> Handled {
        let queue = &mut *self.queue;
        if queue.values.len() >= queue.capacity.saturating_add(queue.appetite)
            || queue.waiting.waiting() > 0
        {
            return self.overflow(item, cx);
        }
        queue.values.push_back(item);
        if queue.takes_turns {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        HANDLED
    }

    #[inline]
    fn resume(&mut self, cx: &mut Context<'_>) -> Handled {
        match *self.place {
            Some(key) if self.queue.waiting.is_waiting(key) => self.wait(key, cx),
            _ => {
                self.abort();
                if self.queue.is_abandoned { refuse(cx) } else { HANDLED }
            }
        }
    }

    #[inline]
    fn abort(&mut self) {
        if let Some(key) = self.place.take() {
            Wakes::after(|wakes| self.queue.waiting.leave(key, wakes));
        }
    }
}
