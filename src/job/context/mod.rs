//! The context: what a coroutine inherits from whoever launched it.

mod dispatcher;
mod elements;
mod limit;
mod set;
#[cfg(feature = "tracing")]
mod span;

pub use dispatcher::Dispatcher;
pub(crate) use dispatcher::{Execute, Executor, Ref, WakeReason};
pub use elements::{FailureHandler, Name, ThreadBound};
pub(crate) use limit::Limit;
pub use set::Context;
#[cfg(feature = "tracing")]
pub use span::NoSpan;
#[cfg(feature = "tracing")]
pub(crate) use span::is_in_span;

#[cfg(not(feature = "tracing"))]
pub(crate) fn is_in_span() -> bool {
    false
}
