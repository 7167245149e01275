//! The sizes, worker counts and hosts at which features are measured.

use std::num::NonZeroUsize;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use clap::{Args, value_parser};

use super::run::{Run, within};
use super::{Feature, Host, Sizing};
use crate::hosts::{WORKERS, confine_to_cores, set_workers};
use crate::measure::{Scale, median};
use crate::record::{Record, SUBJECT};
use crate::runner::in_child;

const SIZES: &[u64] = &[10, 1000, 1_000_000];
const WORKER_COUNTS: &[u16] = &[1, 2, 8];
/// Any less, and a run would time little but its own start.
const LEAST_BUDGET_MS: u64 = 10;

#[derive(Args)]
pub(crate) struct Matrix {
    /// The sizes, where one applies [default: 10,1000,1000000]
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(u64).range(1..=1_000_000_000))]
    sizes: Vec<u64>,

    /// The worker counts [default: 1,2,8]
    #[arg(long, value_name = "N,...", value_delimiter = ',')]
    #[arg(value_parser = value_parser!(u16).range(1..=4096))]
    workers: Vec<u16>,

    /// Where coscope runs [default: all]
    #[arg(long, value_name = "HOST,...", value_delimiter = ',')]
    hosts: Vec<Host>,

    /// Milliseconds to spend on each value, after its warm-up
    #[arg(long, value_name = "MS", default_value = "120")]
    #[arg(value_parser = value_parser!(u64).range(LEAST_BUDGET_MS..=60_000))]
    budget: u64,
}

impl Matrix {
    /// Measures each value in a process of its own, since the pool's size is fixed for a process.
    pub(crate) fn measure(
        &self,
        feature: &Feature,
        scale: Scale,
        runs: NonZeroUsize,
    ) -> Result<Vec<Record>> {
        let hosts = feature.hosts.iter().filter(|&&host| allows(&self.hosts, Some(host)));
        let mut sides: Vec<_> = hosts.map(|&host| (SUBJECT, Some(host))).collect();
        if !sides.is_empty() {
            sides.push((feature.peer, None));
        }
        let processes = if feature.sizing == Sizing::OncePerProcess { runs.get() } else { 1 };
        let mut records = Vec::new();
        for workers in ascending(&self.workers, WORKER_COUNTS) {
            for size in self.sizes_of(feature, scale) {
                for &(name, host) in &sides {
                    let case = format!(
                        "--sizes={} --workers={workers} --hosts={} --budget={} --scale={scale} --runs={runs}",
                        size.unwrap_or(1),
                        host.unwrap_or(Host::Tokio),
                        self.budget,
                    );
                    let mut args = vec![feature.name, "--impl", name];
                    args.extend(case.split(' '));
                    let values = (0..processes).map(|_| in_child(&args)).collect::<Result<_>>();
                    let values = values.with_context(|| {
                        format!("{} failed on {name}, with {case}", feature.name)
                    })?;
                    let (size, workers) = (size.map(|size| scale.of(size)), Some(workers));
                    let record = Record::new(feature.name, name, median(values));
                    records.push(Record { size, workers, host, ..record });
                }
            }
        }
        Ok(records)
    }

    /// Measures one value in this process, which is also the way to profile it.
    pub(crate) fn measure_here(
        &self,
        feature: &Feature,
        name: &str,
        scale: Scale,
        runs: NonZeroUsize,
    ) -> Result<f64> {
        let side = match name {
            SUBJECT => feature.coscope,
            _ if name == feature.peer => feature.tokio,
            _ => bail!("{} has no impl `{name}`; it has {SUBJECT}, {}", feature.name, feature.peer),
        };
        let (&[size], &[workers], &[host]) = (&*self.sizes, &*self.workers, &*self.hosts) else {
            bail!("--impl takes one value for each of --sizes, --workers and --hosts");
        };
        // With one worker, a blocking thread still has a core of its own.
        confine_to_cores(WORKERS.max(workers.into()))?;
        set_workers(workers.into())?;
        let size = scale.of(size);
        let budget = Duration::from_millis(scale.of(self.budget).max(LEAST_BUDGET_MS));
        Ok(match feature.sizing {
            Sizing::Sized => within(budget, runs, |rounds| side(Run { host, size, rounds })),
            Sizing::Repeated => within(budget, runs, |n| side(Run::of_operations(host, n))),
            Sizing::OncePerProcess => side(Run::of_operations(host, 1)),
        })
    }

    /// Whether the options leave in a value that was measured earlier.
    pub(crate) fn includes(&self, record: &Record) -> bool {
        allows(&self.sizes, record.size)
            && allows(&self.workers, record.workers)
            && allows(&self.hosts, record.host)
    }

    /// Before scaling, and without those that scaling makes equal.
    fn sizes_of(&self, feature: &Feature, scale: Scale) -> Vec<Option<u64>> {
        if feature.sizing != Sizing::Sized {
            return vec![None];
        }
        let mut sizes = ascending(&self.sizes, SIZES);
        sizes.dedup_by_key(|size| scale.of(*size));
        sizes.into_iter().map(Some).collect()
    }
}

fn allows<T: PartialEq>(chosen: &[T], value: Option<T>) -> bool {
    chosen.is_empty() || value.is_none_or(|value| chosen.contains(&value))
}

fn ascending<T: Copy + Ord>(chosen: &[T], default: &[T]) -> Vec<T> {
    let mut values = if chosen.is_empty() { default } else { chosen }.to_vec();
    values.sort();
    values.dedup();
    values
}
