//! Pinning the elements of a pinned slice.
#![allow(unsafe_code)]

use std::pin::Pin;

#[inline]
pub(crate) fn element<T>(slice: Pin<&mut [T]>, index: usize) -> Pin<&mut T> {
    // SAFETY: a pinned slice neither moves its elements nor hands them out unpinned.
    unsafe { slice.map_unchecked_mut(|values| &mut values[index]) }
}
