//! The error types of flows, and how they combine.

use std::fmt::Debug;

use crate::block::Diverges;
use crate::block::TimedOut;
use crate::frame::current;
use crate::job::Undelivered;
use crate::sys::send::Send;

/// The error type of a flow that cannot fail. Its terminals give plain values, and it can be joined
/// with a flow of any error type.
///
/// It does not implement `Debug`: that is how the compiler tells it from a real error.
#[derive(Clone, Copy)]
pub enum Never {}

/// What a terminal that makes a `T` gives: `T` itself if `E` is [`Never`], and else `Result<T, E>`.
pub type FlowOutput<T, E> = <E as FlowError>::Output<T>;

pub(in crate::flow) mod sealed {
    pub trait Sealed: Sized {
        fn hold(self) -> super::Undelivered;
    }
}

#[cold]
pub(in crate::flow) fn hold<E: Debug + Send + 'static>(error: E) -> Undelivered {
    current::failure(Box::new(error))
}

impl sealed::Sealed for Never {
    fn hold(self) -> Undelivered {
        match self {}
    }
}

impl<E: Debug + Send + 'static> sealed::Sealed for E {
    fn hold(self) -> Undelivered {
        hold(self)
    }
}

/// The error type of a flow: [`Never`], or anything that is `Debug + Send + 'static`.
pub trait FlowError: sealed::Sealed + Send + 'static {
    /// See [`FlowOutput`].
    type Output<T>;

    #[doc(hidden)]
    fn output<T>(result: Result<T, Undelivered>) -> Self::Output<T>;
}

impl FlowError for Never {
    type Output<T> = T;

    #[inline]
    fn output<T>(result: Result<T, Undelivered>) -> T {
        result.unwrap_or_else(|panic| panic.resume())
    }
}

impl<E: Debug + Send + 'static> FlowError for E {
    type Output<T> = Result<T, E>;

    #[inline]
    fn output<T>(result: Result<T, Undelivered>) -> Result<T, E> {
        result.map_err(Undelivered::raise)
    }
}

/// What the block of a flow may return: `()` or `Result<(), E>`.
#[diagnostic::on_unimplemented(
    message = "this closure must return `()` or `Result<(), E>`, and not `{Self}`",
    note = "if it is an `async` closure, use the `_async` form of the method"
)]
pub trait Ending {
    /// [`Never`], or `E`.
    type Error: FlowError;

    #[doc(hidden)]
    fn into_result(self) -> Result<(), Undelivered>;
}

/// A flow with this error type can take a closure that returns `R`: `()`, or `Result<(), E>` if the
/// flow fails with `E` or not at all.
#[diagnostic::on_unimplemented(
    message = "a flow that fails with `{Self}` cannot take a closure that returns `{R}`",
    note = "the closure returns `()`, or `Result<(), E>` with the flow's own `E`; `map_err` changes that",
    note = "if it is an `async` closure, use the `_async` form of the method"
)]
pub trait Absorbs<R> {
    /// The error type of the two together.
    type Error: FlowError;
}

macro_rules! infallible_endings {
    ($($output:ty),*) => {$(
        impl Ending for $output {
            type Error = Never;

            #[inline]
            fn into_result(self) -> Result<(), Undelivered> {
                Ok(())
            }
        }

        impl<E: FlowError> Absorbs<$output> for E {
            type Error = E;
        }
    )*};
}

infallible_endings!((), Diverges);

impl<E: Debug + Send + 'static> Ending for Result<(), E> {
    type Error = E;

    #[inline]
    fn into_result(self) -> Result<(), Undelivered> {
        self.map_err(hold)
    }
}

impl<Upstream: Raises<E>, E: Debug + Send + 'static> Absorbs<Result<(), E>> for Upstream {
    type Error = E;
}

/// A flow with this error type can also fail with `E`: it is `E` itself, or [`Never`].
#[diagnostic::on_unimplemented(
    message = "a flow that fails with `{Self}` cannot also fail with `{E}`",
    note = "give them one error type with `map_err`"
)]
pub trait Raises<E> {}

impl<E: Debug + Send + 'static> Raises<E> for E {}

impl<E: Debug + Send + 'static> Raises<E> for Never {}

/// Flows with this error type and with `Other` can be put together: the two are the same, or one
/// is [`Never`].
#[diagnostic::on_unimplemented(
    message = "a flow that fails with `{Self}` cannot be joined with one that fails with `{Other}`",
    note = "give them one error type with `map_err`"
)]
pub trait Joins<Other> {
    /// The error type of the two together.
    type Error: FlowError;
}

impl<E: Debug + Send + 'static> Joins<E> for E {
    type Error = E;
}

impl<E: Debug + Send + 'static> Joins<Never> for E {
    type Error = E;
}

impl<E: FlowError> Joins<E> for Never {
    type Error = E;
}

/// A flow with this error type can [time out](crate::flow::Flow::timeout): it is [`Never`], or it
/// can be made from a [`TimedOut`].
#[diagnostic::on_unimplemented(
    message = "a flow that fails with `{Self}` has no way to say that it timed out",
    note = "implement `From<coscope::TimedOut>` for the error, or change it with `map_err`"
)]
pub trait TimesOut {
    /// [`TimedOut`] in place of `Never`, and else the same.
    type Error: From<TimedOut> + Debug + Send + 'static;
}

impl TimesOut for Never {
    type Error = TimedOut;
}

impl<E: From<TimedOut> + Debug + Send + 'static> TimesOut for E {
    type Error = E;
}
