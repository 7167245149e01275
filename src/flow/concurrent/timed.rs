//! Operators that decide by the clock what to emit, and when. Times are the clock's nanoseconds.

use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use pin_project_lite::pin_project;

use super::Drain;
use super::queue::Queue;
use crate::channel::Overflow;
use crate::flow::engine::{Flowed, Fresh, Handled, Held, Sink, Source, Stock, checkpoint};
use crate::frame::current;
use crate::time::{Alarm, wait_nanos};
use crate::timer::to_nanos;

/// Enough values to make a switch between the two sides cheap.
const PLENTY: usize = 128;

/// Gathers values while the collector is free.
pub trait Window<T> {
    type Item;

    /// How many values it would take now, before it emits anything.
    fn appetite(&self, now: u64) -> usize;

    fn add(&mut self, item: T, source: Source<'_, T>, now: u64);

    /// A quicker way to add many, if it has one. `add` gets those that it leaves.
    fn add_many(&mut self, _: &mut Queue<T>, _now: u64) {}

    /// Whether a value that comes now is dropped, however long the collector stays busy.
    fn ignores(&self, _now: u64) -> bool {
        false
    }

    /// When it has something to emit, if it will without another value.
    fn due(&mut self, now: u64) -> Option<u64>;

    fn take(&mut self, now: u64) -> Option<Held<Self::Item>>;

    /// No value will follow.
    fn end(&mut self, has_failed: bool);
}

pin_project! {
    #[derive(Clone)]
    pub struct Timed<W> {
        window: W,
        #[pin]
        alarm: Fresh<Alarm>,
    }
}

impl<W> Timed<W> {
    pub(in crate::flow) fn new(window: W) -> Self {
        Self { window, alarm: Fresh::default() }
    }
}

impl<T, W: Window<T>> Drain<T> for Timed<W> {
    type Item = W::Item;

    fn poll_drain(
        self: Pin<&mut Self>,
        queue: &mut Queue<T>,
        sink: &mut impl Sink<W::Item>,
        cx: &mut Context<'_>,
    ) -> Poll<Flowed> {
        let this = self.project();
        let window = this.window;
        ready!(thin_if_busy(sink.resume(cx), window, queue))?;
        loop {
            ready!(checkpoint(cx));
            let now = current::now();
            window.add_many(queue, now);
            while window.appetite(now) > 0
                && queue.take_with(|item, source| window.add(item, source, now)).is_some()
            {
            }
            if queue.is_spent() {
                window.end(queue.has_failed());
            }
            match window.due(now) {
                Some(due) if due <= now => {
                    queue.want(0);
                    if let Some(item) = window.take(now) {
                        ready!(thin_if_busy(item.emit(sink, cx), window, queue))?;
                    }
                }
                None if queue.is_spent() => return Poll::Ready(Ok(())),
                due => {
                    queue.want(window.appetite(now));
                    this.alarm.pinned().set_and_note(due, cx);
                    return Poll::Pending;
                }
            }
        }
    }
}

/// Drops the values that are not to wait for a busy collector.
#[inline]
fn thin_if_busy<T>(handled: Handled, window: &impl Window<T>, queue: &mut Queue<T>) -> Handled {
    if handled.is_pending() && queue.has_values() {
        queue.shed();
        if window.ignores(current::now()) {
            std::iter::from_fn(|| queue.take_with(Held::new)).for_each(Held::discard);
        }
    }
    handled
}

/// How long a value must stay the latest.
pub trait Quiet<T> {
    /// Whether it is never zero.
    fn always_waits(&self) -> bool;

    fn after(&mut self, item: &T) -> Duration;
}

impl<T> Quiet<T> for Duration {
    fn always_waits(&self) -> bool {
        !self.is_zero()
    }

    fn after(&mut self, _: &T) -> Duration {
        *self
    }
}

impl<T, C: FnMut(&T) -> Duration> Quiet<T> for C {
    fn always_waits(&self) -> bool {
        false
    }

    fn after(&mut self, item: &T) -> Duration {
        self(item)
    }
}

pub struct Debounce<T, Q> {
    quiet: Q,
    latest: Fresh<Option<Held<T>>>,
    due: Option<u64>,
}

impl<T, Q> Debounce<T, Q> {
    pub(in crate::flow) fn new(quiet: Q) -> Self {
        Self { quiet, latest: Fresh::default(), due: None }
    }
}

impl<T, Q: Clone> Clone for Debounce<T, Q> {
    fn clone(&self) -> Self {
        Self::new(self.quiet.clone())
    }
}

impl<T, Q: Quiet<T>> Window<T> for Debounce<T, Q> {
    type Item = T;

    #[inline]
    fn appetite(&self, now: u64) -> usize {
        match self.due {
            Some(due) if due <= now => 0,
            _ if self.quiet.always_waits() => PLENTY,
            _ => 1,
        }
    }

    #[inline]
    fn add(&mut self, item: T, source: Source<'_, T>, now: u64) {
        let item = Held::new(item, source);
        self.due = Some(now.saturating_add(wait_nanos(self.quiet.after(item.get()))));
        item.supersede(self.latest.get());
    }

    fn due(&mut self, _: u64) -> Option<u64> {
        self.due
    }

    fn take(&mut self, _: u64) -> Option<Held<T>> {
        self.due = None;
        self.latest.get().take()
    }

    fn end(&mut self, has_failed: bool) {
        self.due = self.due.filter(|_| !has_failed).map(|_| 0);
    }
}

pub struct Sample<T> {
    period: u64,
    latest: Fresh<Option<Held<T>>>,
    next_tick: Option<u64>,
    /// With nothing to emit it sets no timer, and works out afterwards which ticks went by.
    is_asleep: bool,
}

impl<T> Sample<T> {
    pub(in crate::flow) fn new(period: Duration) -> Self {
        Self {
            period: to_nanos(period),
            latest: Fresh::default(),
            next_tick: None,
            is_asleep: false,
        }
    }
}

impl<T> Clone for Sample<T> {
    fn clone(&self) -> Self {
        Self { latest: Fresh::default(), ..*self }
    }
}

impl<T> Window<T> for Sample<T> {
    type Item = T;

    #[inline]
    fn appetite(&self, _: u64) -> usize {
        1
    }

    #[inline]
    fn add(&mut self, item: T, source: Source<'_, T>, now: u64) {
        if let Some(tick) = self.next_tick.as_mut().filter(|_| mem::take(&mut self.is_asleep)) {
            *tick += now.saturating_sub(*tick).next_multiple_of(self.period);
        }
        Held::new(item, source).supersede(self.latest.get());
    }

    fn due(&mut self, now: u64) -> Option<u64> {
        let from_now = now.saturating_add(self.period);
        let tick = self.next_tick.get_or_insert(from_now);
        if self.latest.get().is_some() {
            return Some(*tick);
        }
        if !mem::replace(&mut self.is_asleep, true) && *tick <= now {
            *tick = from_now;
        }
        None
    }

    fn take(&mut self, now: u64) -> Option<Held<T>> {
        // A timer that is late by less than a millisecond does not shift the beat. A busy collector does.
        let is_on_time = |tick: &u64| now.saturating_sub(*tick) < self.period.min(1_000_000);
        let beat = self.next_tick.filter(is_on_time).unwrap_or(now);
        self.next_tick = Some(beat.saturating_add(self.period));
        self.latest.get().take()
    }

    fn end(&mut self, _: bool) {
        self.latest.get().take().into_iter().for_each(Held::discard);
    }
}

pub struct Throttle<T> {
    period: u64,
    too_soon: Overflow,
    next: Fresh<Option<Held<T>>>,
    has_next: bool,
    allowed_from: u64,
}

impl<T> Throttle<T> {
    pub(in crate::flow) fn new(period: Duration, too_soon: Overflow) -> Self {
        Self {
            period: to_nanos(period),
            too_soon,
            next: Fresh::default(),
            has_next: false,
            allowed_from: 0,
        }
    }
}

impl<T> Clone for Throttle<T> {
    fn clone(&self) -> Self {
        Self { next: Fresh::default(), ..*self }
    }
}

impl<T> Window<T> for Throttle<T> {
    type Item = T;

    #[inline]
    fn appetite(&self, now: u64) -> usize {
        if self.too_soon != Overflow::Wait && now < self.allowed_from {
            PLENTY
        } else {
            usize::from(!self.has_next)
        }
    }

    #[inline]
    fn add(&mut self, item: T, source: Source<'_, T>, now: u64) {
        let item = Held::new(item, source);
        if self.ignores(now) {
            return item.discard();
        }
        item.supersede(self.next.get());
        self.has_next = true;
    }

    fn ignores(&self, now: u64) -> bool {
        self.too_soon == Overflow::DropLatest && now < self.allowed_from
    }

    fn due(&mut self, _: u64) -> Option<u64> {
        self.has_next.then_some(self.allowed_from)
    }

    fn take(&mut self, now: u64) -> Option<Held<T>> {
        (self.allowed_from, self.has_next) = (now.saturating_add(self.period), false);
        self.next.get().take()
    }

    fn end(&mut self, _: bool) {}
}

pub struct Batch<T> {
    size: usize,
    wait: u64,
    values: Fresh<Stock<T>>,
    room: usize,
    due: Option<u64>,
}

impl<T> Batch<T> {
    pub(in crate::flow) fn new(size: usize, wait: Duration) -> Self {
        Self { size, wait: wait_nanos(wait), values: Fresh::default(), room: size, due: None }
    }

    #[inline]
    fn note_added(&mut self, count: usize, now: u64) {
        self.room -= count;
        self.due =
            if self.room == 0 { Some(0) } else { self.due.or(Some(now.saturating_add(self.wait))) };
    }
}

impl<T> Clone for Batch<T> {
    fn clone(&self) -> Self {
        Self { values: Fresh::default(), ..*self }
    }
}

impl<T> Window<T> for Batch<T> {
    type Item = Vec<T>;

    #[inline]
    fn appetite(&self, _: u64) -> usize {
        self.room
    }

    #[inline]
    fn add(&mut self, item: T, source: Source<'_, T>, now: u64) {
        self.values.get().push(item, source);
        self.note_added(1, now);
    }

    fn add_many(&mut self, queue: &mut Queue<T>, now: u64) {
        if let count @ 1.. = queue.take_buffered(self.room, self.values.get()) {
            self.note_added(count, now);
        }
    }

    fn due(&mut self, _: u64) -> Option<u64> {
        self.due
    }

    fn take(&mut self, _: u64) -> Option<Held<Vec<T>>> {
        (self.room, self.due) = (self.size, None);
        Some(Held::new(self.values.get().take_all(), None))
    }

    fn end(&mut self, _: bool) {
        self.due = self.due.map(|_| 0);
    }
}
