//! Repeating a run, in this process or in fresh ones.

use std::env;
use std::num::NonZeroUsize;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::measure::{Scale, median};
use crate::report::Row;
use crate::workloads::{Impl, Unit, Workload};

const WARM_UPS: usize = 2;

/// Measures each implementation in a process of its own, where no other has left idle threads or
/// allocator state.
pub(crate) fn isolated(workload: &Workload, scale: Scale, runs: NonZeroUsize) -> Result<Vec<Row>> {
    let processes = if workload.unit == Unit::Bytes { runs.get() } else { 1 };
    let measure = |&Impl(name, _)| {
        let values = (0..processes).map(|_| in_child(workload, name, scale, runs));
        let values = values.collect::<Result<_>>();
        let values = values.with_context(|| format!("{} failed on {name}", workload.name))?;
        Ok(Row { name, value: median(values) })
    };
    workload.impls.iter().map(measure).collect()
}

pub(crate) fn in_process(
    workload: &Workload,
    &Impl(_, run): &Impl,
    scale: Scale,
    runs: NonZeroUsize,
) -> f64 {
    // A second run would reuse the pages of the first, and so seem to need none.
    if workload.unit == Unit::Bytes {
        return run(scale);
    }
    for _ in 0..WARM_UPS {
        run(scale);
    }
    median((0..runs.get()).map(|_| run(scale)).collect())
}

fn in_child(workload: &Workload, name: &str, scale: Scale, runs: NonZeroUsize) -> Result<f64> {
    let output = Command::new(env::current_exe()?)
        .args([workload.name, "--impl", name])
        .args([format!("--scale={scale}"), format!("--runs={runs}")])
        .stderr(Stdio::inherit())
        .output()?;
    ensure!(output.status.success(), "its process ended with {}", output.status);
    Ok(str::from_utf8(&output.stdout)?.trim().parse()?)
}
