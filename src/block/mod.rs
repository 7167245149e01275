//! Blocks: futures that change how cancellation, a context or a drop reaches the one inside them.

mod checkpoint;
mod context;
mod finally;
mod framed;
mod hop;
mod leftover;
mod resumable;
mod shield;
mod timeout;
mod unwind_on_drop;
mod using;

pub use checkpoint::{ensure_active, is_active, yield_now};
pub use context::with_context;
pub use finally::{CleanupOutput, finally, finally_local, finally_with_outcome};
pub(crate) use finally::{Diverges, Finally};
pub(crate) use framed::{Framed, only_borrows, raise, resume};
pub(crate) use hop::hop_atomically;
pub use hop::{blocking, in_parallel, with_dispatcher};
pub use resumable::{Resumable, resumable};
pub use shield::{defer_cancellation, non_cancellable};
pub use timeout::{TimedOut, with_timeout};
pub use unwind_on_drop::{UnwindOnDrop, unwind_on_drop};
pub use using::{Lease, using, using_pooled};
