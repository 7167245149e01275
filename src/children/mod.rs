//! Managing a scope's children: taking their results as they finish, and running them again when they fail.

mod restart;
mod set;

pub use restart::restarting;
pub use set::{ChildHandle, ChildSet};
