//! A node or a box in one word. A sleeping coroutine has two of these.
//!
//! - P1: the word is null, an owned `Node` with its low bit set, or an owned `Box<T>`.

use std::marker::PhantomData;
use std::ptr::{self, NonNull};

use super::Node;

const NODE_BIT: usize = 1;

pub(crate) enum Unpacked<T> {
    Empty,
    Node(Node),
    Boxed(Box<T>),
}

pub(crate) struct Packed<T>(*mut (), PhantomData<Unpacked<T>>);

// SAFETY: P1; it owns a `Node`, which is `Send`, or a `T`.
unsafe impl<T: Send> Send for Packed<T> {}

impl<T> Packed<T> {
    #[inline]
    pub(crate) fn new(value: Unpacked<T>) -> Self {
        const { assert!(align_of::<T>() > NODE_BIT) };
        let word = match value {
            Unpacked::Empty => ptr::null_mut(),
            Unpacked::Node(node) => node.into_raw().as_ptr().map_addr(|a| a | NODE_BIT).cast(),
            Unpacked::Boxed(boxed) => Box::into_raw(boxed).cast(),
        };
        Self(word, PhantomData)
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_null()
    }

    #[inline]
    pub(crate) fn boxed(&mut self) -> Option<&mut T> {
        // SAFETY: P1; without the bit it is null or our box.
        (self.0.addr() & NODE_BIT == 0).then(|| unsafe { self.0.cast::<T>().as_mut() })?
    }

    #[inline]
    pub(crate) fn take(&mut self) -> Unpacked<T> {
        let word = std::mem::replace(&mut self.0, ptr::null_mut());
        match NonNull::new(word.map_addr(|address| address & !NODE_BIT)) {
            None => Unpacked::Empty,
            // SAFETY: P1, and the word no longer owns it.
            Some(node) if word.addr() & NODE_BIT != 0 => unsafe {
                Unpacked::Node(Node::from_raw(node.cast()))
            },
            // SAFETY: P1, and the word no longer owns it.
            Some(boxed) => Unpacked::Boxed(unsafe { Box::from_raw(boxed.cast().as_ptr()) }),
        }
    }
}

impl<T> Default for Packed<T> {
    #[inline]
    fn default() -> Self {
        Self::new(Unpacked::Empty)
    }
}

impl<T> Drop for Packed<T> {
    #[inline]
    fn drop(&mut self) {
        if !self.is_empty() {
            self.take();
        }
    }
}
