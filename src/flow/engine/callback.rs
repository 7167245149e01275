//! Lets a handle with no lifetime call a closure that is further up its thread's stack.
//!
//! - *On the stack*: the list of offers holds one only while [`ScopedCallback::offer`] is running on this thread.
//! - *Same id, same types*: two handles have the same id only if one is a copy of the other, and a handle is invariant.
//!   So an offer with a handle's id has that handle's types.
//! - *Never aliased*: an offer is not found while it is being called, so its closure is never aliased.
#![allow(unsafe_code)]

use std::cell::Cell;
use std::marker::PhantomData;
use std::ptr;
use std::task::Context;

use crate::job::JobId;
use crate::sys::unwind::OnDrop;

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

/// Names a closure from `A` to `R`.
pub(crate) struct ScopedCallback<A, R> {
    id: u64,
    invariant: PhantomData<Invariant<(A, R)>>,
}

impl<A, R> ScopedCallback<A, R> {
    #[inline]
    pub(crate) fn new() -> Self {
        Self { id: JobId::next().get(), invariant: PhantomData }
    }

    /// Makes `closure` what this handle calls, on this thread, for as long as `run` lasts.
    #[inline(always)]
    pub(crate) fn offer<T>(self, closure: &mut Closure<'_, A, R>, run: impl FnOnce() -> T) -> T {
        let listed = Listed { id: Cell::new(self.id), outer: INNERMOST.get() };
        let offer = Offer { listed, closure };
        let outer = INNERMOST.with(|it| it.replace(ptr::from_ref(&offer).cast()));
        // `LocalKey::set` is not inlined.
        let _unlist = OnDrop(|| INNERMOST.with(|it| it.set(outer)));
        run()
    }

    /// `None` if nothing is on offer here.
    #[inline]
    pub(crate) fn call(self, argument: A, cx: &mut Context<'_>) -> Option<R> {
        let mut next = INNERMOST.get();
        // SAFETY: on the stack; each offer in the list outlives this call.
        while let Some(listed) = unsafe { next.as_ref() } {
            if listed.id.get() == self.id {
                listed.id.set(0);
                let _offer_again = OnDrop(|| listed.id.set(self.id));
                // SAFETY: `listed` starts an offer with our id, and so our types; nobody else can find it.
                let closure = unsafe { &mut *(*next.cast::<Offer<'_, A, R>>()).closure };
                return Some(closure(argument, cx));
            }
            next = listed.outer;
        }
        None
    }
}

impl<A, R> Clone for ScopedCallback<A, R> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<A, R> Copy for ScopedCallback<A, R> {}
