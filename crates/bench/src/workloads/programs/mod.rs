//! Code that is shaped like users' code, inside an ordinary tokio application.
//!
//! Coscope's side runs twice, in coscope's children and in bare tokio tasks, and the worse counts.

mod actor;
mod chat;
mod connection_pool;
mod crawler;
mod echo;
mod etl;
mod fork_join;
mod handler;
mod job_queue;
mod load;
mod log_shipper;
mod neighbour;
mod offload;
mod parallel_map;
mod proxy;

pub(super) use actor::ACTOR;
pub(super) use chat::CHAT;
pub(super) use connection_pool::CONNECTION_POOL;
pub(super) use crawler::CRAWLER;
pub(super) use echo::ECHO;
pub(super) use etl::ETL;
pub(super) use fork_join::FORK_JOIN;
pub(super) use handler::{HANDLER, HANDLER_SCOPE};
pub(super) use job_queue::JOB_QUEUE;
pub(crate) use load::Load;
pub(super) use log_shipper::LOG_SHIPPER;
pub(super) use neighbour::NEIGHBOUR;
pub(super) use offload::OFFLOAD;
pub(super) use parallel_map::PARALLEL_MAP;
pub(super) use proxy::PROXY;

use std::time::Duration;

/// No timeout in a program expires.
const PATIENCE: Duration = Duration::from_secs(10);

/// A program's implementations. `$run` takes the library that runs its loops, and then `$ours` or
/// `$theirs`, which is how they do their work. Any other way is context, and runs in tokio's tasks.
macro_rules! sides {
    ($run:ident, $ours:ty, $theirs:ty $(, $name:literal => $other:ty)?) => {{
        use $crate::hosts::{on_pool, on_tokio};
        use $crate::libraries::{Coscope, TokioSpawn};
        use $crate::record::{IN_CHILD, IN_TASK};
        use $crate::workloads::Impl;
        &[
            Impl(IN_CHILD, |scale| on_tokio($run::<Coscope, $ours>(scale))),
            Impl(IN_TASK, |scale| on_tokio($run::<TokioSpawn, $ours>(scale))),
            Impl("tokio", |scale| on_tokio($run::<TokioSpawn, $theirs>(scale))),
            Impl("ref:pool", |scale| on_pool($run::<Coscope, $ours>(scale))),
            $(Impl($name, |scale| on_tokio($run::<TokioSpawn, $other>(scale))),)?
        ]
    }};
}

use sides;
