//! A cancel frame around part of a flow. Its owner declares that part first, so that it drops first.

use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::{Flowed, Halt, Sink};
use crate::dispatch::base_env;
use crate::flow::Flow;
use crate::job::{Birth, Body, CancelCause, Env, Flags, Frame, Node, Site, Undelivered, current};
use crate::scope::open_hold;

/// How the inside of an enclosure ended.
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

#[derive(Default)]
pub(in crate::flow) struct Enclosure {
    frame: Option<Frame>,
    returned: Option<Flowed>,
    body_has_ended: bool,
}

impl Enclosure {
    #[inline]
    pub(in crate::flow) fn is_new(&self) -> bool {
        self.frame.is_none() && !self.body_has_ended
    }

    #[inline]
    pub(in crate::flow) fn has_exited(&self) -> bool {
        self.frame.is_none() && self.body_has_ended
    }

    /// Opens it now, with an environment of its own.
    pub(in crate::flow) fn open_in(&mut self, env: Arc<Env>) {
        let birth = Birth { env: Some(env), ..Birth::new(Flags::empty(), enclosing_site()) };
        self.frame = Some(open_hold(birth));
    }

    /// Opens it under a root, where cancelling whoever polls it does not reach it.
    pub(in crate::flow) fn open_apart(&mut self, site: Site) {
        let birth = Birth { env: current::shared_env(), ..Birth::new(Flags::HOLD, site) };
        self.frame.insert(Frame::open(Node::nobody(), birth, base_env)).stay_put(true);
    }

    /// Undoes `open_apart`: from now on, whoever polls it waits for it.
    pub(in crate::flow) fn rejoin(&mut self) {
        self.frame.iter_mut().for_each(|frame| frame.stay_put(false));
    }

    pub(in crate::flow) fn cancel(&self, cause: CancelCause) {
        self.frame.iter().for_each(|frame| frame.node().cancel(cause));
    }

    /// Polls `body` until it and all that it started have ended. Cancelled code enters no enclosure.
    #[inline]
    pub(in crate::flow) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        body: impl Body<Output = Flowed>,
    ) -> Poll<Exit> {
        self.poll_reusing(cx, body, false)
    }

    /// With `reuse`, a body that ends well leaves the frame open for another. The owner must drop
    /// such a frame once the one around it is cancelled.
    pub(in crate::flow) fn poll_reusing(
        &mut self,
        cx: &mut Context<'_>,
        mut body: impl Body<Output = Flowed>,
        reuse: bool,
    ) -> Poll<Exit> {
        let Self { frame, returned, body_has_ended } = self;
        let open = match frame {
            Some(open) => open,
            None if *body_has_ended => return Poll::Ready(Exit::Cancelled),
            None if current::is_cancelled() => {
                *body_has_ended = true;
                body.discard();
                return Poll::Ready(Exit::Cancelled);
            }
            None => frame.insert(open_hold(Birth::new(Flags::empty(), enclosing_site()))),
        };
        let closed = ready!(open.poll(cx, |frame, cx| {
            if !*body_has_ended {
                ready!(frame.poll_inside(cx, body, returned, Ok));
                let node = frame.node();
                let ended_well = matches!(returned, Some(Ok(()))) && !node.is_cancelled();
                if reuse && ended_well && !node.has_children() {
                    return Poll::Ready(None);
                }
                *body_has_ended = true;
            }
            frame.poll_close(cx, returned).map(Some)
        }));
        let Some(ended) = closed else {
            *returned = None;
            return Poll::Ready(Exit::Returned(Ok(())));
        };
        let flags = open.node().flags();
        *frame = None;
        Poll::Ready(match ended {
            Some(Err(failure)) => Exit::Failed(failure),
            Some(Ok(flowed @ Err(Halt { failure: Some(_), .. }))) => Exit::Returned(flowed),
            // Values may have been lost on the way, so its ending means nothing.
            _ if flags.contains(Flags::ORIGIN) => Exit::Stopped,
            Some(Ok(flowed)) if !flags.contains(Flags::CANCELLED) => Exit::Returned(flowed),
            _ => Exit::Cancelled,
        })
    }
}

#[track_caller]
fn enclosing_site() -> Site {
    current::with(|node| node.map(Node::site)).unwrap_or(Location::caller())
}

/// A flow and its sink, as the inside of an enclosure.
pub(in crate::flow) struct Running<'a, F, S>(pub Pin<&'a mut Option<F>>, pub &'a mut S);

impl<F: Flow, S: Sink<F::Item>> Body for Running<'_, F, S> {
    type Output = Flowed;

    #[inline]
    fn poll(&mut self, cx: &mut Context<'_>) -> Poll<Flowed> {
        let flow = self.0.as_mut().as_pin_mut().expect("a flow was polled after it had ended");
        flow.poll_flow(self.1, cx)
    }

    fn discard(&mut self) {
        /// Drops the flow even if the sink panics.
        struct Clear<'a, F>(Pin<&'a mut Option<F>>);

        impl<F> Drop for Clear<'_, F> {
            fn drop(&mut self) {
                self.0.set(None);
            }
        }

        let _flow = Clear(self.0.as_mut());
        self.1.abort();
    }
}
