//! Scopes, their children, and the handles to those.

mod await_all;
mod borrowed;
mod completable;
mod deferred;
mod drain;
mod entry;
mod job;
mod owned;
pub mod policy;
mod process;
mod scopes;
mod shared;
mod spawner;

pub use await_all::{AwaitAll, await_all};
pub use completable::{CompletableDeferred, CompletableJob};
pub use deferred::{Deferred, SupervisedDeferred};
pub use drain::draining;
pub(crate) use drain::end_of_drain;
pub use entry::run_blocking;
pub(crate) use entry::{main_job, on_this_thread};
pub use owned::OwnedScope;
pub use process::{Stragglers, Unstructured, global_scope, shutdown};
pub use scopes::{
    Scope, SupervisorScope, TryScope, scope, supervisor_scope, try_scope, try_supervisor_scope,
};
pub use shared::SharedDeferred;
pub use spawner::Spawner;
