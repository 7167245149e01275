//! One subscriber's place in a log.
//!
//! It reads a run of values with one taking of the lock, and no counting of references:
//!
//! - *Read ahead*: `ahead` points at values that the reader has yet to take, in a log that keeps such values
//!   alive. It is emptied before the reader takes anything or leaves.
#![allow(unsafe_code)]

use std::collections::VecDeque;
use std::ptr::NonNull;
use std::sync::Arc;
use std::task::{Context, Poll};

use super::hub::{Ending, Hub, Run, State};
use super::log::Afterwards;
use crate::frame::current;
use crate::job::Waiting;
use crate::wait::{Key, with_waker};

/// What a reader has seen and not yet taken holds emitters up, so it sees only a little ahead.
const MOST_AHEAD: usize = 16;

pub(super) struct Reader<T, E> {
    pub(super) hub: Arc<Hub<T, E>>,
    run: Arc<Run<T, E>>,
    /// The number of the first value that it has not taken.
    next: u64,
    /// How many values from there it has been lent.
    lent: u64,
    ahead: VecDeque<NonNull<T>>,
    /// It is kept between waits.
    place: Option<Key>,
}

// SAFETY: `ahead` stands for shared references to values, which the hub has too.
unsafe impl<T: Send + Sync, E: Send + Sync> Send for Reader<T, E> {}
// SAFETY: as above.
unsafe impl<T: Send + Sync, E: Send + Sync> Sync for Reader<T, E> {}

impl<T, E> Reader<T, E> {
    pub(super) fn new(hub: Arc<Hub<T, E>>) -> Self {
        let (run, next) = hub.with(|state, after| state.subscribe(after.wakes));
        Self { hub, run, next, lent: 0, ahead: VecDeque::new(), place: None }
    }

    pub(super) fn ending(&self) -> Option<&Ending<T, E>> {
        self.run.get()
    }

    /// The next value, if an earlier `poll_take` has seen it. Call [`catch_up`](Self::catch_up) before
    /// suspending.
    #[inline]
    pub(super) fn lend(&mut self) -> Option<&T> {
        let value = self.ahead.pop_front()?;
        self.lent += 1;
        // SAFETY: the log keeps values that we have yet to take alive. Taking them needs `&mut self`, and so ends this borrow.
        Some(unsafe { value.as_ref() })
    }

    /// Takes the values that it was lent, so that emitters have their room.
    #[inline]
    pub(super) fn catch_up(&mut self) {
        self.ahead.clear();
        if self.lent > 0 {
            let Self { hub, run, next, lent, .. } = self;
            hub.with(|state, after| take_lent(state, run, next, lent, after));
        }
    }

    /// Gives `None` at the end.
    pub(super) fn poll_take(
        &mut self,
        looks_ahead: bool,
        cx: &Context<'_>,
    ) -> Poll<Option<Arc<T>>> {
        let Self { hub, run, next, lent, ahead, place } = self;
        ahead.clear();
        with_waker(cx.waker(), |waker| {
            hub.with(|state, after| {
                take_lent(state, run, next, lent, after);
                if let Some(ending) = run.get() {
                    return Ok(Poll::Ready(ending.unread.take(next)));
                }
                if let Some(value) = state.log.take(next, after) {
                    if looks_ahead {
                        ahead.extend(state.log.kept_from(*next, MOST_AHEAD).map(NonNull::from));
                    }
                    return Ok(Poll::Ready(Some(value)));
                }
                current::note(Waiting::Subscription);
                let readers = &mut state.log.readers;
                let key = *place.get_or_insert_with(|| readers.occupy(()));
                readers.wait(key, waker, None, false, after.wakes).map(|()| Poll::Pending)
            })
        })
    }
}

#[inline]
fn take_lent<T, E>(
    state: &mut State<T, E>,
    run: &Run<T, E>,
    next: &mut u64,
    lent: &mut u64,
    after: &mut Afterwards<'_, T>,
) {
    if *lent > 0 && run.get().is_none() {
        state.log.skip(*next, *lent, after);
    }
    *next += std::mem::take(lent);
}

impl<T, E> Drop for Reader<T, E> {
    fn drop(&mut self) {
        self.hub.with(|state, after| {
            if let Some(key) = self.place {
                state.log.readers.leave(key, after.wakes);
            }
            if self.run.get().is_none() {
                state.log.unsubscribe(self.next, after);
                state.announce_count(after.wakes);
            }
        });
    }
}
