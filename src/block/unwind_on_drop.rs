//! Turning a foreign drop into ordinary cancellation.

use std::fmt;
use std::panic::Location;
use std::pin::Pin;
use std::task::{Context, Poll};

use super::Framed;
use super::leftover::{Leftover, as_value};
use crate::frame::{Frame, Role};
use crate::job::{CancelCause, Site};
use crate::sys::send::Send;

/// Runs `body` so that dropping this future cancels it in the ordinary way, where a plain drop
/// would destroy its locals and borrowed children at once. Use it around a whole request handler:
/// hyper drops that when the client disconnects.
///
/// The drop does not block. The body goes on unwinding under the enclosing job, or else under
/// [`shutdown`](crate::shutdown): children stop, cleanup runs from the inside out, and each local
/// outlives the work inside it. An `Err` that it then returns goes to the failure handler. To run a handler to its end instead, use
/// [`non_cancellable`](crate::non_cancellable).
///
/// # Cancellation
/// The body is cancelled with its caller.
#[track_caller]
pub fn unwind_on_drop<F, T>(body: F) -> UnwindOnDrop<F, T>
where
    F: Future<Output = T> + Send + 'static,
    T: Send + 'static,
{
    let site = Location::caller();
    let framed = Framed::new(Box::pin(body), Frame::new(Role::Cancellable, site));
    UnwindOnDrop {
        framed,
        site,
        pass_on: |frame, body| Leftover::of(frame, body, as_value).spawn(),
    }
}

/// The future of [`unwind_on_drop`].
#[must_use = "futures do nothing unless awaited"]
pub struct UnwindOnDrop<F, T> {
    framed: Framed<Pin<Box<F>>, T>,
    site: Site,
    /// Made where the bounds are known; a type with those bounds is harder to prove `Send`.
    pass_on: fn(&mut Frame, Pin<Box<F>>),
}

impl<F: Future<Output = T>, T> Future for UnwindOnDrop<F, T> {
    type Output = T;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<T> {
        Pin::new(&mut self.get_mut().framed).poll(cx)
    }
}

impl<F, T> Drop for UnwindOnDrop<F, T> {
    fn drop(&mut self) {
        let Framed { body, frame, .. } = &mut self.framed;
        // With no holder inside, dropping it is cancelling it.
        if let Some(body) = body.take_if(|_| frame.is_under_way() && frame.is_held()) {
            frame.cancel(CancelCause::OwnerDropped);
            (self.pass_on)(frame, body);
        }
    }
}

impl<F, T> fmt::Debug for UnwindOnDrop<F, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("UnwindOnDrop").field(&format_args!("{}", self.site)).finish()
    }
}
