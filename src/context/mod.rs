//! The context: what a coroutine inherits from whoever launched it.

mod dispatcher;
mod elements;
mod set;

pub use dispatcher::Dispatcher;
pub(crate) use dispatcher::{Execute, Executor, Occasion};
pub use elements::{FailureHandler, Name, ThreadBound};
pub use set::Context;
