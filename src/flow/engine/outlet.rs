//! What an operator knows of its sink.

use std::task::Poll;

use super::{Handled, Stop};

#[derive(Clone, Copy, Default)]
pub(in crate::flow) enum Outlet {
    #[default]
    Free,
    Busy,
    Stopped(Stop),
    /// A call on it has not returned.
    Panicked,
}

impl Outlet {
    /// Makes a call on the sink, and keeps note of its answer.
    #[inline(always)]
    pub(in crate::flow) fn note(&mut self, call: impl FnOnce() -> Handled) -> Handled {
        *self = Self::Panicked;
        let handled = call();
        *self = match handled {
            Poll::Pending => Self::Busy,
            Poll::Ready(Ok(())) => Self::Free,
            Poll::Ready(Err(stop)) => Self::Stopped(stop),
        };
        handled
    }

    #[inline]
    pub(in crate::flow) fn note_abort(&mut self) {
        if let Self::Busy = self {
            *self = Self::Free;
        }
    }
}
