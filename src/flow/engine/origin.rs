//! Keeping track of the values that came from a channel, so that none is lost on the way to the collector.
//!
//! A value is emitted with its [`Source`], which operators pass on for as long as they do not change the value.
//! Whatever keeps a value keeps it as a [`Held`], or in a [`Stock`](super::Stock). Dropping that returns the value to its
//! channel, and an operator that drops one on purpose [discards](Held::discard) it.

use std::mem;
use std::sync::Arc;
use std::task::Context;

use super::{Handled, Sink};
use crate::channel::{Receiver, Returns, Shared};

/// In place of a number, for a value that may be stale by the time that it would go back.
const ONE_WAY: u64 = u64::MAX;

/// The channel that a value came from, and its place among the values of this collection.
pub struct Origin<T> {
    returns: Arc<Returns<T>>,
    number: u64,
}

pub(in crate::flow) type Source<'a, T> = Option<&'a Origin<T>>;

impl<T> Origin<T> {
    pub(in crate::flow) fn new(receiver: &Receiver<T>) -> Self {
        Self { returns: Returns::begin(receiver.shared.clone()), number: 0 }
    }

    #[inline]
    pub(in crate::flow) fn advance(&mut self) -> &Self {
        self.number = self.number.wrapping_add(1);
        self
    }

    /// Only for getting back to this one. It may be no value's.
    pub(super) fn previous(&self) -> Self {
        Self { returns: self.returns.clone(), number: self.number.wrapping_sub(1) }
    }

    pub(super) fn later(&self, places: usize) -> Self {
        Self { returns: self.returns.clone(), number: self.number.wrapping_add(places as u64) }
    }

    #[inline]
    pub(super) fn is_after(&self, earlier: &Self, places: usize) -> bool {
        Arc::ptr_eq(&self.returns, &earlier.returns)
            && self.number == earlier.number.wrapping_add(places as u64)
    }

    fn take_back(self, value: T) {
        match self.number {
            ONE_WAY => self.returns.channel.undeliver(Some(value)),
            number => self.returns.add(number, value),
        }
    }
}

impl<T> Clone for Origin<T> {
    fn clone(&self) -> Self {
        Self { returns: self.returns.clone(), number: self.number }
    }
}

/// A value that an operator keeps for later.
pub struct Held<T> {
    /// `None` only on its way out.
    value: Option<T>,
    origin: Option<Origin<T>>,
}

impl<T> Held<T> {
    #[inline(always)]
    pub(in crate::flow) fn new(value: T, source: Source<'_, T>) -> Self {
        Self::from_parts(value, source.cloned())
    }

    #[inline(always)]
    pub(super) fn from_parts(value: T, origin: Option<Origin<T>>) -> Self {
        Self { value: Some(value), origin }
    }

    #[inline(always)]
    pub(in crate::flow) fn get(&self) -> &T {
        self.value.as_ref().expect("it has its value until it is consumed")
    }

    #[inline(always)]
    pub(in crate::flow) fn source(&self) -> Source<'_, T> {
        self.origin.as_ref()
    }

    /// Leaves only the [`source`](Self::source).
    #[inline(always)]
    pub(in crate::flow) fn take(&mut self) -> Option<T> {
        self.value.take()
    }

    /// Holds the next value, and counts the present one as handled.
    #[inline(always)]
    pub(in crate::flow) fn move_on(&mut self, value: T, source: Source<'_, T>) {
        (self.origin, self.value) = (source.cloned(), Some(value));
    }

    /// The value now counts as handled, whatever becomes of it.
    #[inline(always)]
    pub(in crate::flow) fn take_origin(&mut self) -> Option<Origin<T>> {
        self.origin.take()
    }

    #[inline(always)]
    pub(in crate::flow) fn into_parts(mut self) -> (T, Option<Origin<T>>) {
        let parts = (self.value.take(), self.origin.take());
        mem::forget(self);
        (parts.0.expect("it has its value until it is consumed"), parts.1)
    }

    #[inline(always)]
    pub(in crate::flow) fn into_value(self) -> T {
        self.into_parts().0
    }

    #[inline(always)]
    pub(in crate::flow) fn emit(self, sink: &mut impl Sink<T>, cx: &mut Context<'_>) -> Handled {
        let (value, origin) = self.into_parts();
        sink.emit(value, origin.as_ref(), cx)
    }

    #[inline]
    pub(in crate::flow) fn channel(&self) -> Option<&Arc<Shared<T>>> {
        self.origin.as_ref().map(|origin| &origin.returns.channel)
    }

    /// Makes a drop give it to its channel's hook.
    #[inline]
    pub(in crate::flow) fn one_way(mut self) -> Self {
        self.origin.iter_mut().for_each(|origin| origin.number = ONE_WAY);
        self
    }

    #[cold]
    #[inline(never)]
    fn go_back(&mut self) {
        if let Some((origin, value)) = self.origin.take().zip(self.value.take()) {
            origin.take_back(value);
        }
    }

    /// For a value that a policy drops.
    #[inline]
    pub(in crate::flow) fn discard(self) {
        drop(self.one_way());
    }

    /// Takes the place of the value in `slot`, which is discarded.
    #[inline(always)]
    pub(in crate::flow) fn supersede(self, slot: &mut Option<Self>) {
        if slot.as_ref().is_some_and(|held| held.origin.is_some()) {
            Self::discard_from(slot);
        }
        slot.replace(self).map(Self::into_value);
    }

    #[cold]
    #[inline(never)]
    fn discard_from(slot: &mut Option<Self>) {
        slot.take().into_iter().for_each(Self::discard);
    }
}

impl<T> Drop for Held<T> {
    #[inline(always)]
    fn drop(&mut self) {
        if self.origin.is_some() {
            self.go_back();
        }
    }
}
