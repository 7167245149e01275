//! How a flow runs.
//!
//! A flow is its own state machine. Polling it pushes values into a [`Sink`], which each operator
//! wraps on the stack, so a chain compiles to one loop. No state's type is a projection or an `async`
//! block, which is what lets the compiler prove a chain over borrowed items `Send`.
//!
//! - *Order of calls*: after a sink's `emit` or `resume` is pending, the next call on it is `resume` or `abort`.
//!   After one has said [`Stop`], there is none but `abort`.
//! - *Inside out*: an operator declares what it runs for a value before its upstream, so that a drop, like
//!   everything else, goes from the inside out.
//! - *Errors*: an error travels as an [`Undelivered`], so one that is dropped on the way is reported. It
//!   has the type of the `Error` of the flow that returns it.

mod arming;
mod callback;
mod error;
mod exit;
mod fresh;
#[cfg(all(test, coscope_loom))]
mod models;
mod origin;
mod outlet;
mod parked;
mod stock;
mod turn;

use std::task::{Context, Poll};

pub(super) use arming::{armed, may_hop, may_start};
pub(super) use callback::ScopedCallback;
pub use error::{Absorbs, Ending, FlowError, FlowOutput, Joins, Never, Raises, TimesOut};
pub(super) use error::{hold, sealed};
pub(super) use exit::{Exit, Running, Stage};
pub(super) use fresh::{Fresh, clone_recipe};
pub(super) use origin::{Held, Origin, Source};
pub(super) use outlet::Outlet;
pub(super) use parked::{Holding, Parked};
pub(super) use stock::Stock;
pub(super) use turn::{checkpoint, renew_or_yield, spend};

use crate::frame::{current, park};
use crate::job::{CancelCause, Undelivered};

/// A sink wants no more values. Upstream work is cancelled with this cause.
#[derive(Clone, Copy)]
pub struct Stop(pub(super) CancelCause);

pub(super) type Handled = Poll<Result<(), Stop>>;
pub(super) const HANDLED: Handled = Poll::Ready(Ok(()));

pub trait Sink<T> {
    /// Ready once everything downstream has dealt with `item`.
    fn emit(&mut self, item: T, source: Source<'_, T>, cx: &mut Context<'_>) -> Handled;

    /// Goes on with the latest item. Ready at once if that is done.
    #[inline]
    fn resume(&mut self, _: &mut Context<'_>) -> Handled {
        HANDLED
    }

    /// Drops the work on the latest item.
    #[inline]
    fn abort(&mut self) {}

    /// Whether it will take no further item, even if it is still busy with the latest.
    #[inline]
    fn is_closing(&self) -> bool {
        false
    }

    /// If all that it does with the next items is to keep them: where, and how many.
    #[inline]
    fn room(&mut self) -> Option<(&mut Stock<T>, usize)> {
        None
    }
}

pub(super) struct Discard;

impl<T> Sink<T> for Discard {
    #[inline]
    fn emit(&mut self, _: T, _: Source<'_, T>, _: &mut Context<'_>) -> Handled {
        HANDLED
    }
}

/// Why a flow ended before its last value. It has a stop, a failure or both.
#[derive(Default)]
pub struct Halt {
    /// What its sink said.
    pub(super) stop: Option<Stop>,
    pub(super) failure: Option<Undelivered>,
}

pub(super) type Flowed = Result<(), Halt>;

impl Halt {
    #[inline]
    pub(super) fn into_flowed(self) -> Flowed {
        if self.stop.is_none() && self.failure.is_none() { Ok(()) } else { Err(self) }
    }

    /// How an operator ends, given how its upstream did. `own` is why the operator stopped that, if
    /// it did. The first failure wins.
    #[inline]
    pub(super) fn conclude(own: Option<Self>, upstream: Flowed) -> Flowed {
        let Some(Self { stop, failure }) = own else { return upstream };
        Self { stop, failure: failure.or(upstream.err().and_then(|h| h.failure)) }.into_flowed()
    }

    /// What to tell the upstream of an operator that has halted like this.
    #[inline]
    pub(super) fn as_stop(&self) -> Stop {
        let failed = self.failure.is_some();
        self.stop.unwrap_or(Stop(if failed { CancelCause::Failure } else { CancelCause::Unwanted }))
    }
}

impl From<Stop> for Halt {
    #[inline]
    fn from(stop: Stop) -> Self {
        Self { stop: Some(stop), failure: None }
    }
}

impl From<Undelivered> for Halt {
    #[inline]
    fn from(failure: Undelivered) -> Self {
        Self { stop: None, failure: Some(failure) }
    }
}

/// For a caller in a flow that was cancelled: parks it, unless it is in a shield, which would wait
/// for ever.
#[cold]
pub(super) fn give_up(cx: &Context<'_>) -> Poll<()> {
    if current::is_being_cancelled() { park(cx) } else { Poll::Ready(()) }
}
