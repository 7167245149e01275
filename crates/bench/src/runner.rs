//! Repeating a run, in this process or in fresh ones.

use std::env;
use std::num::NonZeroUsize;
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use crate::measure::{Scale, median};
use crate::record::{IN_CHILD, IN_TASK, Record, SUBJECT};
use crate::workloads::{Impl, Load, Unit, Workload};

const WARM_UPS: usize = 2;

/// Measures each implementation in a process of its own, where no other has left idle threads or
/// allocator state.
pub(crate) fn isolated(
    workload: &Workload,
    scale: Scale,
    load: Load,
    runs: NonZeroUsize,
) -> Result<Vec<Record>> {
    let processes = if workload.unit == Unit::Bytes { runs.get() } else { 1 };
    let scale = scale.divided_by(load.slowdown(workload.calls));
    let options = [format!("--scale={scale}"), format!("--runs={runs}")];
    let options = Vec::from_iter(options.into_iter().chain(load.arguments()));
    let measure = |&Impl(name, _)| {
        let args =
            [workload.name, "--impl", name].into_iter().chain(options.iter().map(|it| &**it));
        let args = Vec::from_iter(args);
        let values = (0..processes).map(|_| in_child(&args));
        let values = values.collect::<Result<_>>();
        let values = values.with_context(|| format!("{} failed on {name}", workload.name))?;
        Ok(Record::new(workload.name, name, median(values)))
    };
    let mut records = workload.impls.iter().map(measure).collect::<Result<Vec<_>>>()?;
    let both = records.iter().filter(|record| [IN_CHILD, IN_TASK].contains(&&*record.name));
    if let Some(worse) = both.map(|record| record.value).max_by(f64::total_cmp) {
        records.insert(0, Record::new(workload.name, SUBJECT, worse));
    }
    records.extend(
        load.limit(workload.calls)?.map(|limit| Record::new(workload.name, "ref:limit", limit)),
    );
    Ok(records)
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

/// The value that this program prints when it is run with `args`.
pub(crate) fn in_child(args: &[&str]) -> Result<f64> {
    Ok(output_of(Command::new(env::current_exe()?).args(args))?.trim().parse()?)
}

pub(crate) fn output_of(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output()?;
    ensure!(output.status.success(), "its process ended with {}", output.status);
    Ok(String::from_utf8(output.stdout)?)
}
