//! Part of a flow in a frame of its own, and how that ended.

use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll, ready};

use super::{Flowed, Halt, Sink};
use crate::flow::Flow;
use crate::frame::{Frame, Role};
use crate::job::{Body, Undelivered};
use crate::sys::unwind::OnDrop;

pub(in crate::flow) enum Exit {
    Returned(Flowed),
    /// By a panic, or by a failure that was given to its frame.
    Failed(Undelivered),
    /// Its cancellation began at its own frame.
    Stopped,
    /// From outside.
    Cancelled,
}

impl Exit {
    /// The failure or panic, if there was one.
    #[inline]
    pub(in crate::flow) fn failure(self) -> Option<Undelivered> {
        match self {
            Self::Returned(flowed) => flowed.err()?.failure,
            Self::Failed(failure) => Some(failure),
            Self::Stopped | Self::Cancelled => None,
        }
    }
}

/// A frame reports an `Err` that it has to drop, and a halt is no error.
struct Returned(Flowed);

/// A frame, and the place for its body's output. Its owner declares that body first, so that it drops
/// first.
pub(in crate::flow) struct Stage {
    pub(in crate::flow) frame: Frame,
    returned: Option<Returned>,
}

impl Default for Stage {
    #[inline]
    fn default() -> Self {
        Self::new(Role::Flow)
    }
}

impl Stage {
    /// Operators do not know where they were called, so it takes the site of the frame that polls it.
    #[inline]
    pub(in crate::flow) fn new(role: Role) -> Self {
        Self { frame: Frame::new(role, Location::caller()), returned: None }
    }

    /// Polls `body` until it and all that it started have ended.
    #[inline]
    pub(in crate::flow) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut impl Body<Output = Flowed>,
    ) -> Poll<Exit> {
        let frame = &mut self.frame;
        if !frame.has_begun() {
            frame.inherit_site();
        }
        Poll::Ready(match ready!(frame.poll(cx, body, &mut self.returned, |it| Ok(Returned(it)))) {
            Some(Err(failure)) => Exit::Failed(failure),
            Some(Ok(Returned(flowed @ Err(Halt { failure: Some(_), .. })))) => {
                Exit::Returned(flowed)
            }
            // Values may have been lost on the way, so its ending means nothing.
            _ if frame.was_stopped() => Exit::Stopped,
            Some(Ok(Returned(flowed))) if !frame.may_have_been_cancelled(cx) => {
                Exit::Returned(flowed)
            }
            _ => Exit::Cancelled,
        })
    }
}

/// A flow and its sink, as the body of a frame.
pub(in crate::flow) struct Running<'a, F, S>(pub Pin<&'a mut Option<F>>, pub &'a mut S);

impl<F: Flow, S: Sink<F::Item>> Body for Running<'_, F, S> {
    type Output = Flowed;

    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Flowed> {
        let flow = self.0.as_mut().as_pin_mut().expect("a flow was polled after it had ended");
        flow.poll_flow(self.1, cx)
    }

    fn discard(&mut self) {
        let _even_if_the_sink_panics = OnDrop(|| self.0.set(None));
        self.1.abort();
    }
}
