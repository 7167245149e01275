//! Lets a handle with no lifetime call a closure that is further up its thread's stack.
//!
//! - D1: the list of offers holds one only while [`Callee::offer`] is running on this thread.
//! - D2: two handles have the same id only if one is a copy of the other, and a handle is invariant.
//!   So an offer with a handle's id has that handle's types.
//! - D3: an offer is not found while it is being called, so its closure is never aliased.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr;
use std::sync::atomic::{AtomicU64, Ordering};
use std::task::Context;

type Closure<'a, A, R> = dyn FnMut(A, &mut Context<'_>) -> R + 'a;
type Invariant<T> = fn(T) -> T;

struct Listed {
    /// Zero while it is being called.
    id: Cell<u64>,
    outer: *const Listed,
}

#[repr(C)]
struct Offer<'a, A, R> {
    listed: Listed,
    closure: *mut Closure<'a, A, R>,
}

thread_local! {
    static INNERMOST: Cell<*const Listed> = const { Cell::new(ptr::null()) };
}

/// Makes an offer the innermost again, also in a panic.
struct Unlist(*const Listed);

impl Drop for Unlist {
    #[inline]
    fn drop(&mut self) {
        INNERMOST.set(self.0);
    }
}

/// Gives an offer its id back, also in a panic.
struct Restore<'a>(&'a Cell<u64>, u64);

impl Drop for Restore<'_> {
    #[inline]
    fn drop(&mut self) {
        self.0.set(self.1);
    }
}

/// Names a closure from `A` to `R`.
pub(crate) struct Callee<A, R> {
    id: u64,
    invariant: PhantomData<Invariant<(A, R)>>,
}

impl<A, R> Callee<A, R> {
    #[inline]
    pub(crate) fn new() -> Self {
        const BLOCK: u64 = 1 << 16;
        static BLOCKS: AtomicU64 = AtomicU64::new(0);
        thread_local!(static NEXT: Cell<u64> = const { Cell::new(0) });
        if NEXT.get().is_multiple_of(BLOCK) {
            NEXT.set(BLOCKS.fetch_add(1, Ordering::Relaxed) * BLOCK + 1);
        }
        Self { id: NEXT.replace(NEXT.get() + 1), invariant: PhantomData }
    }

    /// Makes `closure` what this handle calls, on this thread, for as long as `run` lasts.
    #[inline(always)]
    pub(crate) fn offer<T>(self, closure: &mut Closure<'_, A, R>, run: impl FnOnce() -> T) -> T {
        let listed = Listed { id: Cell::new(self.id), outer: INNERMOST.get() };
        let offer = Offer { listed, closure };
        let _listed = Unlist(INNERMOST.replace(ptr::from_ref(&offer).cast()));
        run()
    }

    /// `None` if nothing is on offer here.
    #[inline]
    pub(crate) fn call(self, argument: A, cx: &mut Context<'_>) -> Option<R> {
        let mut next = INNERMOST.get();
        // SAFETY: D1.
        while let Some(listed) = unsafe { next.as_ref() } {
            if listed.id.get() == self.id {
                let _called = Restore(&listed.id, listed.id.replace(0));
                // SAFETY: D1 to D3; `listed` is the first field of its offer.
                let closure = unsafe { &mut *(*next.cast::<Offer<'_, A, R>>()).closure };
                return Some(closure(argument, cx));
            }
            next = listed.outer;
        }
        None
    }
}

impl<A, R> Clone for Callee<A, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A, R> Copy for Callee<A, R> {}
