//! One waiter in the same task.

use std::task::{Context, Poll, Waker};

use super::{HANDLED, Handled, Held, Sink, Source};
use crate::frame::current;
use crate::job::Waiting;

/// It keeps its waker between waits, since that is nearly always the same one.
#[derive(Default)]
pub(in crate::flow) struct Parked {
    waker: Option<Waker>,
    is_waiting: bool,
}

impl Parked {
    #[inline]
    pub(in crate::flow) fn wait<T>(&mut self, cx: &Context<'_>) -> Poll<T> {
        match &mut self.waker {
            Some(waker) => waker.clone_from(cx.waker()),
            none => *none = Some(cx.waker().clone()),
        }
        self.is_waiting = true;
        current::note(Waiting::Sibling);
        Poll::Pending
    }

    #[inline]
    pub(in crate::flow) fn wake(&mut self) {
        if std::mem::take(&mut self.is_waiting) {
            self.waker.iter().for_each(Waker::wake_by_ref);
        }
    }

    /// For a caller that is about to poll, with `cx`, whatever contains the waiter.
    #[inline]
    pub(in crate::flow) fn wake_before_polling(&mut self, cx: &Context<'_>) {
        self.is_waiting &= self.waker.as_ref().is_some_and(|waker| !waker.will_wake(cx.waker()));
        self.wake();
    }
}

/// A sink that keeps its emitter waiting until its owner has taken the value.
pub(in crate::flow) struct Holding<T> {
    pub(in crate::flow) value: Option<Held<T>>,
    pub(in crate::flow) emitter: Parked,
}

impl<T> Default for Holding<T> {
    fn default() -> Self {
        Self { value: None, emitter: Parked::default() }
    }
}

impl<T> Sink<T> for Holding<T> {
    #[inline]
    fn emit(&mut self, item: T, source: Source<'_, T>, cx: &mut Context<'_>) -> Handled {
        self.value = Some(Held::new(item, source));
        self.resume(cx)
    }

    #[inline]
    fn resume(&mut self, cx: &mut Context<'_>) -> Handled {
        if self.value.is_some() { self.emitter.wait(cx) } else { HANDLED }
    }

    fn abort(&mut self) {
        self.value = None;
    }
}
