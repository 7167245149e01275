//! Ways in and out for code that knows nothing of coroutines: callbacks, blocking calls, servers
//! that drop futures, and other crates' signals.

mod abandon;
mod continuation;
mod interrupt;
#[cfg(feature = "tower")]
mod requests;
#[cfg(all(feature = "signal", any(unix, windows)))]
mod signal;
#[cfg(feature = "tokio-util")]
mod token;
#[cfg(feature = "tower")]
mod tower;

pub use abandon::abandon_on_cancel;
pub use continuation::{Continuation, NeverResumed, suspend_cancellable};
pub use interrupt::{CancelHook, Interrupt, Interrupted, interruptible};
#[cfg(feature = "tower")]
pub use requests::{ScopeLayer, ScopeService};
#[cfg(all(feature = "signal", any(unix, windows)))]
pub use signal::shutdown_signal;
#[cfg(feature = "tokio-util")]
pub use token::{until_token, with_token};
#[cfg(feature = "tower")]
pub use tower::{UnwindOnDropLayer, UnwindOnDropService};
