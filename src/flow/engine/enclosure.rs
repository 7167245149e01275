//! A cancel frame around part of a flow. Its owner declares that part first, so that it drops first.

use std::future::Ready;
use std::panic::Location;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, ready};

use super::{Flowed, Halt, Sink};
use crate::dispatch::base_env;
use crate::flow::Flow;
use crate::job::{
    Birth, Body, CancelCause, Ended, Env, Flags, Frame, Node, Site, Undelivered, current,
    poll_frameless,
};
use crate::scope::{open_hold, provision};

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
    #[inline]
    fn new(ended: Ended<Flowed>, was_stopped: bool, was_cancelled: bool) -> Self {
        match ended {
            Some(Err(failure)) => Self::Failed(failure),
            Some(Ok(flowed @ Err(Halt { failure: Some(_), .. }))) => Self::Returned(flowed),
            // Values may have been lost on the way, so its ending means nothing.
            _ if was_stopped => Self::Stopped,
            Some(Ok(flowed)) if !was_cancelled => Self::Returned(flowed),
            _ => Self::Cancelled,
        }
    }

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
    has_begun: bool,
    body_has_ended: bool,
    /// It was cancelled while it had no frame.
    is_stopped: bool,
}

impl Enclosure {
    #[inline]
    pub(in crate::flow) fn is_new(&self) -> bool {
        self.frame.is_none() && !self.has_begun
    }

    /// Whether it is running without a frame, which neither dumps nor cancellation can reach.
    #[inline]
    pub(in crate::flow) fn is_frameless(&self) -> bool {
        self.frame.is_none() && !self.body_has_ended
    }

    #[inline]
    pub(in crate::flow) fn has_exited(&self) -> bool {
        self.frame.is_none() && self.body_has_ended
    }

    /// Opens it now, with an environment of its own.
    pub(in crate::flow) fn open_in(&mut self, env: Arc<Env>) {
        let site = current::with(|node| node.map(Node::site)).unwrap_or(Location::caller());
        let birth = Birth { env: Some(env), ..Birth::new(Flags::empty(), site) };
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

    /// The caller polls it afterwards, since with no frame nothing is woken.
    #[inline]
    pub(in crate::flow) fn cancel(&mut self, cause: CancelCause) {
        match &self.frame {
            Some(frame) => frame.node().cancel(cause),
            None => self.is_stopped = true,
        }
    }

    /// Polls `body` until it and all that it started have ended. Its frame is opened only if that is
    /// needed, so poll it whenever the frame around it may have been cancelled.
    #[inline]
    pub(in crate::flow) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut impl Body<Output = Flowed>,
    ) -> Poll<Exit> {
        if self.frame.is_some() {
            return self.poll_in_frame(cx, body);
        }
        if self.body_has_ended {
            return Poll::Ready(Exit::Cancelled);
        }
        self.has_begun = true;
        let frame = (&mut self.frame, provision(None));
        ready!(poll_frameless(frame, self.is_stopped, cx, body, &mut self.returned, Ok));
        self.body_has_ended = true;
        if let Some(frame) = &self.frame {
            if self.is_stopped {
                frame.node().cancel(CancelCause::Unwanted);
            }
            return self.poll_in_frame(cx, &mut Pin::new(&mut None::<Ready<Flowed>>));
        }
        let ended = self.returned.take().map(Ok);
        Poll::Ready(Exit::new(ended, self.is_stopped, current::is_cancelled()))
    }

    #[inline(never)]
    fn poll_in_frame(
        &mut self,
        cx: &mut Context<'_>,
        body: &mut impl Body<Output = Flowed>,
    ) -> Poll<Exit> {
        let Self { frame, returned, has_begun, body_has_ended, .. } = self;
        let open = frame.as_mut().expect("it has a frame");
        *has_begun = true;
        let ended = ready!(open.poll(cx, |frame, cx| {
            if !*body_has_ended {
                ready!(frame.poll_inside(cx, body, returned, Ok));
                *body_has_ended = true;
            }
            frame.poll_close(cx, returned)
        }));
        let flags = open.node().flags();
        *frame = None;
        Poll::Ready(Exit::new(
            ended,
            flags.contains(Flags::ORIGIN),
            flags.contains(Flags::CANCELLED),
        ))
    }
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
