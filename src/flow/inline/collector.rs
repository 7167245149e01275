//! A collector's work on a value that was emitted inside one of the block's own timeouts or races.
//!
//! That work is not the block's to cancel. It runs in a frame that inherits from the whole block, and
//! that holds the frames between.

use std::panic::Location;
use std::task::{Context, Poll, ready};

use crate::block::resume;
use crate::flow::engine::{Handled, Held, Outlet, Sink, Stop};
use crate::frame::{Enclosing, Frame, Role};
use crate::job::{Body, CancelCause};

/// What the frames between an emit and its block do.
#[derive(Default)]
pub(super) struct Between {
    pub(super) changes_context: bool,
    pub(super) can_cancel: bool,
    pub(super) shields: bool,
}

impl Between {
    pub(super) fn add(mut self, role: Role) -> Self {
        self.changes_context |= role == Role::Context;
        self.can_cancel |= matches!(role, Role::Cancellable | Role::Group | Role::LendingGroup);
        self.shields |= matches!(role, Role::Shield | Role::Cleanup);
        self
    }
}

pub(super) struct Collector {
    pub(super) frame: Frame,
    answer: Option<Option<Stop>>,
}

impl Default for Collector {
    fn default() -> Self {
        Self { frame: Frame::new(Role::Collector, Location::caller()), answer: None }
    }
}

impl Collector {
    pub(super) fn poll<T>(
        &mut self,
        block: Enclosing<'_>,
        handling: &mut Handling<'_, T, impl Sink<T>>,
        cx: &mut Context<'_>,
    ) -> Handled {
        if handling.item.is_some() {
            self.frame.restart(Role::Collector);
            self.frame.inherit_site();
        }
        let ended = ready!(self.frame.poll_for(block, cx, handling, &mut self.answer));
        Poll::Ready(ended.map_or(Some(Stop(CancelCause::Unwanted)), resume).map_or(Ok(()), Err))
    }
}

pub(super) struct Handling<'a, T, S> {
    /// `None` once the sink has it.
    pub(super) item: Option<Held<T>>,
    pub(super) outlet: &'a mut Outlet,
    pub(super) sink: &'a mut S,
}

impl<T, S: Sink<T>> Body for Handling<'_, T, S> {
    /// Not a `Result`, since a frame reports an `Err` that it has to drop.
    type Output = Option<Stop>;

    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Option<Stop>> {
        let handled = self.outlet.note(|| match self.item.take() {
            Some(item) => item.emit(self.sink, cx),
            None => self.sink.resume(cx),
        });
        handled.map(Result::err)
    }

    fn discard(&mut self) {
        if matches!(self.outlet, Outlet::Busy) {
            self.outlet.note_abort();
            self.sink.abort();
        }
    }
}
