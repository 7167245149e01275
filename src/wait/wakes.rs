//! Keeping wakers, which are user code, out from under locks.

use std::task::Waker;

use crate::job::Node;
use crate::sys::unwind;

/// What to do with wakers once a lock is released.
#[derive(Default)]
pub(crate) struct Wakes {
    first: Option<Waker>,
    /// One has room here, since every select that has waited withdraws a clause.
    discarded: Option<Waker>,
    rest: Option<Box<Rest>>,
}

#[derive(Default)]
struct Rest {
    to_wake: Vec<Waker>,
    to_drop: Vec<Waker>,
}

impl Wakes {
    #[inline]
    pub(super) fn wake(&mut self, waker: Option<Waker>) {
        match waker {
            Some(waker) if self.first.is_some() => self.wake_later(waker),
            Some(waker) => self.first = Some(waker),
            None => {}
        }
    }

    #[inline]
    pub(crate) fn discard(&mut self, waker: Option<Waker>) {
        match waker {
            Some(waker) if self.discarded.is_some() => self.drop_later(waker),
            Some(waker) => self.discarded = Some(waker),
            None => {}
        }
    }

    #[inline(never)]
    fn wake_later(&mut self, waker: Waker) {
        self.rest.get_or_insert_default().to_wake.push(waker);
    }

    #[inline(never)]
    fn drop_later(&mut self, waker: Waker) {
        self.rest.get_or_insert_default().to_drop.push(waker);
    }

    /// Calls `locked`, which takes and releases a lock, and then deals with the wakers it set aside.
    #[inline]
    pub(crate) fn after<T>(locked: impl FnOnce(&mut Self) -> T) -> T {
        let mut wakes = Self::default();
        let result = locked(&mut wakes);
        if let Some(first) = wakes.first {
            unwind::wake(first);
        }
        if let Some(rest) = wakes.rest {
            rest.run();
        }
        result
    }
}

impl Rest {
    #[inline(never)]
    fn run(self) {
        self.to_wake.into_iter().for_each(unwind::wake);
    }
}

/// An operation has to wait, and must be tried again with a waker that was cloned outside its lock.
pub(crate) struct NeedsWaker;

pub(crate) struct WakerSource<'a> {
    waker: &'a Waker,
    cloned: Option<Waker>,
}

impl WakerSource<'_> {
    /// Safe under a lock: it clones only coscope's own wakers there.
    #[inline]
    pub(crate) fn take(&mut self) -> Result<Waker, NeedsWaker> {
        let own = || Node::is_own_waker(self.waker).then(|| self.waker.clone());
        self.cloned.take().or_else(own).ok_or(NeedsWaker)
    }

    /// Makes sure that the next `take` succeeds.
    #[inline]
    pub(crate) fn reserve(&mut self) -> Result<(), NeedsWaker> {
        self.take().map(|waker| self.cloned = Some(waker))
    }

    #[inline]
    pub(super) fn matches(&self, other: &Waker) -> bool {
        self.waker.will_wake(other)
    }
}

/// Calls `attempt`, which takes and releases a lock; again if it asks for a waker.
#[inline]
pub(crate) fn with_waker<T>(
    waker: &Waker,
    mut attempt: impl FnMut(&mut WakerSource<'_>) -> Result<T, NeedsWaker>,
) -> T {
    let mut source = WakerSource { waker, cloned: None };
    loop {
        match attempt(&mut source) {
            Ok(result) => return result,
            Err(NeedsWaker) => source.cloned = Some(waker.clone()),
        }
    }
}
