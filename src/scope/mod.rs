//! Scopes, children, and the blocks that change how cancellation reaches their inside.

mod await_all;
mod block;
mod borrowed;
mod branches;
mod checkpoint;
mod cleanup;
mod concurrent;
mod deferred;
mod entry;
mod fan_out;
mod owned;
pub mod policy;
mod process;
mod scopes;
mod shield;
mod spawner;
mod switch;
mod timeout;
mod unwind_on_drop;
mod using;

pub use await_all::{AwaitAll, await_all};
pub(crate) use block::{Later, open_hold, provision, unwound};
pub(crate) use branches::{Branch, Unread};
pub use branches::{JoinBranches, RaceBranches};
pub use checkpoint::{ensure_active, is_active, yield_now};
pub(crate) use cleanup::Finally;
pub use cleanup::{CleanupOutput, finally};
pub use concurrent::{join, race, race_ok, try_join};
pub(crate) use deferred::Mailbox;
pub use deferred::{Deferred, SupervisedDeferred};
pub use entry::run_blocking;
pub(crate) use entry::{on_this_thread, root_job};
pub use fan_out::{FanOut, fan_out, fan_out_stream, in_parallel};
pub use owned::{OwnedScope, draining};
pub use process::{Stragglers, Unstructured, global_scope, shutdown};
pub use scopes::{
    Scope, SupervisorScope, TryScope, scope, supervisor_scope, try_scope, try_supervisor_scope,
};
pub use shield::{defer_cancellation, non_cancellable};
pub use spawner::{Spawner, Start};
pub use switch::{blocking, with_context, with_dispatcher};
pub use timeout::{TimedOut, with_timeout};
pub use unwind_on_drop::{UnwindOnDrop, unwind_on_drop};
pub use using::{Lease, using};
