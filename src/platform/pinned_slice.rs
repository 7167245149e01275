//! Any number of pinned values in one allocation.
//!
//! - V1: the values are reached only through pins, and the box is never resized, so none moves.
#![allow(unsafe_code)]

use std::pin::Pin;

pub(crate) struct PinnedSlice<T>(Pin<Box<[T]>>);

impl<T> PinnedSlice<T> {
    #[inline]
    pub(crate) fn values(&self) -> &[T] {
        &self.0
    }

    #[inline]
    pub(crate) fn at(&mut self, index: usize) -> Pin<&mut T> {
        // SAFETY: V1.
        unsafe { self.0.as_mut().map_unchecked_mut(|values| &mut values[index]) }
    }
}

impl<T> FromIterator<T> for PinnedSlice<T> {
    fn from_iter<I: IntoIterator<Item = T>>(values: I) -> Self {
        Self(Box::into_pin(values.into_iter().collect()))
    }
}
