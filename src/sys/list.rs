//! A circular intrusive list whose head is one word.
//!
//! - *Stays in place*: an item is in at most one list, and stays valid and in place until it is removed.
//! - *Private links*: an item's links are touched only through the list that it is in.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::ptr::NonNull;

pub(crate) struct Links<T> {
    previous: Cell<NonNull<T>>,
    next: Cell<NonNull<T>>,
}

impl<T> Links<T> {
    pub(crate) const fn new() -> Self {
        Self { previous: Cell::new(NonNull::dangling()), next: Cell::new(NonNull::dangling()) }
    }
}

pub(crate) trait Linked: Sized {
    fn links(&self) -> &Links<Self>;
}

pub(crate) struct List<T> {
    first: Option<NonNull<T>>,
}

/// # Safety
/// `item` must be valid for `'a`.
unsafe fn links<'a, T: Linked + 'a>(item: NonNull<T>) -> &'a Links<T> {
    // SAFETY: the caller's promise.
    unsafe { item.as_ref() }.links()
}

impl<T: Linked> List<T> {
    pub(crate) const fn new() -> Self {
        Self { first: None }
    }

    pub(crate) fn first(&self) -> Option<NonNull<T>> {
        self.first
    }

    #[inline]
    pub(crate) fn last(&self) -> Option<NonNull<T>> {
        self.iter_backwards().next()
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.first.is_none()
    }

    /// # Safety
    /// `item` must be in no list, and stay valid and in place until it is removed.
    #[inline]
    pub(crate) unsafe fn push_back(&mut self, item: NonNull<T>) {
        // SAFETY: `item` and its new neighbours stay in place, and `&mut self` owns their links.
        unsafe {
            let first = *self.first.get_or_insert(item);
            let last = if first == item { item } else { links(first).previous.get() };
            links(item).previous.set(last);
            links(item).next.set(first);
            links(last).next.set(item);
            links(first).previous.set(item);
        }
    }

    /// # Safety
    /// As for `push_back`.
    #[inline]
    pub(crate) unsafe fn push_front(&mut self, item: NonNull<T>) {
        // SAFETY: the caller's promise.
        unsafe { self.push_back(item) };
        self.first = Some(item);
    }

    /// # Safety
    /// `item` must be in this list.
    #[inline]
    pub(crate) unsafe fn remove(&mut self, item: NonNull<T>) {
        // SAFETY: `item` and its neighbours are still in place, and `&mut self` owns their links.
        unsafe {
            let (previous, next) = (links(item).previous.get(), links(item).next.get());
            links(previous).next.set(next);
            links(next).previous.set(previous);
            if self.first == Some(item) {
                self.first = (next != item).then_some(next);
            }
        }
    }

    pub(crate) fn pop_front(&mut self) -> Option<NonNull<T>> {
        let first = self.first?;
        // SAFETY: it is in this list.
        unsafe { self.remove(first) };
        Some(first)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = NonNull<T>> {
        // SAFETY: there is no item to vouch for.
        unsafe { self.iter_after(None) }
    }

    /// # Safety
    /// `item`, if there is one, must be in this list.
    pub(crate) unsafe fn iter_after(
        &self,
        item: Option<NonNull<T>>,
    ) -> impl Iterator<Item = NonNull<T>> + use<'_, T> {
        let next = |&item: &NonNull<T>| {
            // SAFETY: linked items stay in place, and the list cannot change while it is borrowed.
            Some(unsafe { links(item) }.next.get()).filter(|&next| Some(next) != self.first)
        };
        std::iter::successors(item.as_ref().map_or(self.first, next), next)
    }

    pub(crate) fn iter_backwards(&self) -> impl Iterator<Item = NonNull<T>> {
        // SAFETY: linked items stay in place, and the list cannot change while it is borrowed.
        let before = |item| unsafe { links(item) }.previous.get();
        std::iter::successors(self.first.map(before), move |&item| {
            (Some(item) != self.first).then(|| before(item))
        })
    }
}
