//! Turning recursion on one thread into a loop.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem::ManuallyDrop;

#[cfg(coscope_loom)]
use loom::thread::LocalKey;
#[cfg(not(coscope_loom))]
use std::thread::LocalKey;

/// It has no destructor, so that it still works while its thread is exiting. It is `None`, and so
/// owns nothing, between calls.
pub(crate) struct Trampoline<T>(RefCell<ManuallyDrop<Option<VecDeque<T>>>>);

impl<T> Trampoline<T> {
    pub(crate) const fn new() -> Self {
        Self(RefCell::new(ManuallyDrop::new(None)))
    }

    #[cfg(target_family = "wasm")]
    pub(crate) fn is_running(&self) -> bool {
        self.0.borrow().is_some()
    }

    /// Calls `run` on `item`: now or, if this is a nested call, when the outer one has returned.
    /// `run` must not panic.
    pub(crate) fn bounce(key: &'static LocalKey<Self>, item: T, run: fn(T)) {
        let mut next = key.with(|this| match &mut **this.0.borrow_mut() {
            Some(waiting) => {
                waiting.push_back(item);
                None
            }
            outermost => {
                *outermost = Some(VecDeque::new());
                Some(item)
            }
        });
        while let Some(item) = next {
            run(item);
            next = key.with(|this| {
                let mut waiting = this.0.borrow_mut();
                let next = waiting.as_mut().and_then(VecDeque::pop_front);
                if next.is_none() {
                    **waiting = None;
                }
                next
            });
        }
    }
}

macro_rules! trampoline {
    (static $name:ident: $item:ty) => {
        $crate::sys::sync::const_thread_local! {
            static $name: Trampoline<$item> = Trampoline::new();
        }
    };
}

pub(crate) use trampoline;
