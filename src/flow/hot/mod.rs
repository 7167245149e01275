//! Flows that exist whether or not anybody collects them.

mod hint;
mod hub;
mod loan;
mod log;
#[cfg(all(test, coscope_loom))]
mod models;
mod reader;
mod shared;
pub(super) mod sharing;
mod state;
mod subscription;

pub use shared::{MutableSharedFlow, SharedBuilder, SharedFlow};
pub use sharing::{
    Commanded, Eagerly, Lazily, ShareError, SharingCommand, SharingStarted, WhileSubscribed,
};
pub use state::{MutableStateFlow, StateFlow};
pub use subscription::Subscription;
