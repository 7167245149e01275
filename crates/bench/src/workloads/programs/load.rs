//! How hard the programs are driven: what each call computes, and how many loops and workers there are.

use std::hint::black_box;
use std::num::NonZeroU16;
use std::sync::OnceLock;
use std::time::Instant;

use anyhow::Result;
use clap::Args;

use crate::hosts::{WORKERS, confine_to_cores, set_workers};
use crate::measure::{median, nanos_since};
use crate::workloads::compute::compute;

#[derive(Args, Clone, Copy, Default)]
pub(crate) struct Load {
    /// Microseconds that each of a program's calls computes for; the runs get shorter to match
    #[arg(long, value_name = "MICROS", default_value = "0")]
    work: u16,

    /// How many loops, clients or pipelines a program has [default: its own number]
    #[arg(long, value_name = "N")]
    loops: Option<NonZeroU16>,

    /// The workers of tokio and of the pool, and the most cores that they get [default: 2]
    #[arg(long, value_name = "N")]
    threads: Option<NonZeroU16>,
}

static LOAD: OnceLock<Load> = OnceLock::new();

impl Load {
    /// For the process that does the measuring.
    pub(crate) fn install(self) -> Result<()> {
        LOAD.get_or_init(|| self);
        confine_to_cores(self.workers())?;
        self.threads.map_or(Ok(()), |_| set_workers(self.workers()))
    }

    fn workers(self) -> usize {
        self.threads.map_or(WORKERS, |threads| threads.get().into())
    }

    /// The arguments that give another process this load.
    pub(crate) fn arguments(self) -> impl Iterator<Item = String> {
        let loops = self.loops.map(|loops| format!("--loops={loops}"));
        let threads = self.threads.map(|threads| format!("--threads={threads}"));
        [format!("--work={}", self.work)].into_iter().chain(loops).chain(threads)
    }

    /// How many times longer an operation with so many `calls` takes, roughly.
    pub(crate) fn slowdown(self, calls: u8) -> f64 {
        (f64::from(self.work) * f64::from(calls) / 2.0).max(1.0)
    }

    /// Nanoseconds that such an operation would take if every core did nothing but its computing.
    pub(crate) fn limit(self, calls: u8) -> Result<Option<f64>> {
        let once = |_| {
            let start = Instant::now();
            black_box(compute(self.work.into()));
            nanos_since(start)
        };
        let cores = std::thread::available_parallelism()?.get().min(self.workers());
        let call = median((0..101).map(once).collect());
        Ok((self.work > 0 && calls > 0).then(|| call * f64::from(calls) / cores as f64))
    }
}

/// What a program's call computes.
#[inline]
pub(super) fn work() {
    if let Some(load) = LOAD.get().filter(|load| load.work > 0) {
        black_box(compute(load.work.into()));
    }
}

pub(super) fn loops(by_default: u64) -> u64 {
    LOAD.get().and_then(|load| load.loops).map_or(by_default, |loops| loops.get().into())
}
