//! An event that happens once, and that any number can wait for.

use std::pin::Pin;
use std::task::{Context, Poll};

use super::{Key, WaitList, Wakes, with_waker};
use crate::sys::sync::Mutex;

pub(crate) struct Latch(Mutex<State>);

struct State {
    is_open: bool,
    waiters: WaitList<()>,
}

impl Latch {
    pub(crate) fn new() -> Self {
        Self(Mutex::new(State { is_open: false, waiters: WaitList::new() }))
    }

    fn with<R>(&self, f: impl FnOnce(&mut State, &mut Wakes) -> R) -> R {
        Wakes::after(|wakes| f(&mut self.0.lock(), wakes))
    }

    pub(crate) fn open(&self) {
        self.with(|state, wakes| {
            state.is_open = true;
            while state.waiters.notify(wakes).is_some() {}
        });
    }

    /// It spends no budget and tells dumps nothing: its caller knows what the wait means.
    pub(crate) fn opened(&self) -> Opened<'_> {
        Opened { latch: self, place: None }
    }
}

pub(crate) struct Opened<'a> {
    latch: &'a Latch,
    place: Option<Key>,
}

impl Future for Opened<'_> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let Self { latch, place } = self.get_mut();
        with_waker(cx.waker(), |waker| {
            latch.with(|state, wakes| {
                if state.is_open {
                    return Ok(Poll::Ready(()));
                }
                let key = *place.get_or_insert_with(|| state.waiters.occupy(()));
                state.waiters.wait(key, waker, None, false, wakes).map(|()| Poll::Pending)
            })
        })
    }
}

impl Drop for Opened<'_> {
    fn drop(&mut self) {
        if let Some(key) = self.place {
            self.latch.with(|state, wakes| state.waiters.leave(key, wakes));
        }
    }
}
