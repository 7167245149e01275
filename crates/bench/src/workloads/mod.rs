//! The headline workloads, each with its implementations and its target.

mod channels;
mod compute;
mod flows;
mod http;
mod io;
mod latency;
mod launch_join;
mod mutex;
mod programs;
mod request;
mod sleepers;
mod tree;
mod yielding;

use anyhow::{Context, Result};

use crate::libraries::Library;
use crate::measure::{Scale, timed};

pub(crate) use programs::Load;

pub(crate) const ALL: &[Workload] = &[
    programs::HANDLER,
    programs::HANDLER_SCOPE,
    programs::ACTOR,
    programs::ETL,
    programs::PARALLEL_MAP,
    programs::OFFLOAD,
    programs::ECHO,
    programs::NEIGHBOUR,
    programs::PROXY,
    programs::CHAT,
    programs::JOB_QUEUE,
    programs::CRAWLER,
    programs::CONNECTION_POOL,
    programs::LOG_SHIPPER,
    programs::FORK_JOIN,
    launch_join::LAUNCH_JOIN,
    tree::TREE,
    request::REQUEST,
    sleepers::CANCEL,
    yielding::YIELD,
    sleepers::MEMORY,
    io::HOP,
    io::FILES,
    io::SLEEPY,
    channels::PING_PONG,
    channels::MPMC,
    mutex::MUTEX,
    flows::CHAIN,
    flows::BUFFER,
    flows::BROADCAST,
    compute::CPU_FANOUT,
    launch_join::HOSTED,
    request::HOSTED,
    http::HOSTED,
    http::POOL,
    latency::WAKE,
    latency::TIMER,
];

pub(crate) struct Workload {
    pub(crate) name: &'static str,
    /// What one operation is, in Markdown.
    pub(crate) operation: &'static str,
    pub(crate) unit: Unit,
    /// What the best peer's value, divided by coscope's, should reach.
    pub(crate) target: f64,
    /// How many calls in an operation compute, when a [`Load`] asks for that.
    pub(crate) calls: u8,
    /// Coscope's comes first. A name that starts with `ref:` is context, not a peer.
    pub(crate) impls: &'static [Impl],
}

/// A name, and a function that does one run, panics if its result is wrong, and gives its value.
pub(crate) struct Impl(pub(crate) &'static str, pub(crate) fn(Scale) -> f64);

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Unit {
    Nanos,
    P99Nanos,
    Bytes,
}

impl Unit {
    pub(crate) fn label(self) -> &'static str {
        match self {
            Self::Nanos => "ns/op",
            Self::P99Nanos => "ns p99",
            Self::Bytes => "bytes",
        }
    }
}

impl Workload {
    const fn timed(name: &'static str, target: f64, impls: &'static [Impl]) -> Self {
        Self { name, operation: "", unit: Unit::Nanos, target, calls: 0, impls }
    }

    const fn per(self, operation: &'static str) -> Self {
        Self { operation, ..self }
    }

    const fn with_calls(self, calls: u8) -> Self {
        Self { calls, ..self }
    }

    const fn measured_in(self, unit: Unit) -> Self {
        Self { unit, ..self }
    }

    pub(crate) fn find(&self, name: &str) -> Result<&Impl> {
        self.impls.iter().find(|found| found.0 == name).with_context(|| {
            let names: Vec<_> = self.impls.iter().map(|known| known.0).collect();
            format!("{} has no impl `{name}`; it has {}", self.name, names.join(", "))
        })
    }
}

/// Times `loops` parallel children that each await `operation` for `rounds` rounds.
async fn parallel_loops<L: Library, F: Future<Output = ()> + Send>(
    loops: u64,
    rounds: u64,
    operation: impl Fn() -> F + Copy + Send + 'static,
) -> f64 {
    let children = (0..loops).map(move |_| async move {
        for _ in 0..rounds {
            operation().await;
        }
        rounds
    });
    timed(loops * rounds, async { assert_eq!(L::sum(children).await, loops * rounds) }).await
}
