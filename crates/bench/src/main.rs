//! Times coscope beside its peers, and compares the ratios with their targets.

mod args;
mod hosts;
mod libraries;
mod measure;
mod peers;
mod record;
mod report;
mod runner;
mod selection;
mod wide;
mod workloads;

use std::io::{self, Write};
use std::path::Path;
use std::{fs, process};

use anyhow::{Context, Result, bail, ensure};
use clap::Parser;

use args::Args;
use measure::Scale;
use report::Report;
use selection::Selection;

fn main() -> Result<()> {
    match run(&Args::parse()) {
        Err(error) if is_broken_pipe(&error) => process::exit(0),
        ended => ended,
    }
}

fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref().is_some_and(|error: &io::Error| error.kind() == io::ErrorKind::BrokenPipe)
}

fn run(args: &Args) -> Result<()> {
    let chosen = Selection::of(&args.names);
    if let Some(name) = &args.alone {
        return Ok(writeln!(io::stdout(), "{}", measure_alone(name, &chosen, args)?)?);
    }
    let mut report = Report::new(io::stdout(), args.format());
    match &args.from {
        Some(path) => replay(path, &chosen, args, &mut report)?,
        None => measure(&chosen, args, &mut report)?,
    }
    report.finish()
}

fn measure(chosen: &Selection, args: &Args, report: &mut Report<impl Write>) -> Result<()> {
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build; pass --release to cargo");
    }
    if args.peers {
        ensure!(args.scale == Scale::FULL, "Kotlin and Go run at full size only: drop --scale");
        peers::build()?;
    }
    for workload in chosen.workloads.iter().filter(|workload| suits_build(workload.name, false)) {
        let mut records = runner::isolated(workload, args.scale, args.load, args.runs)?;
        if args.peers {
            records.extend(peers::run(workload)?);
        }
        report.add_workload(workload, records)?;
    }
    for feature in chosen.features.iter().filter(|row| suits_build(row.name, row.pauses_clock)) {
        report.add_feature(feature, args.matrix.measure(feature, args.scale, args.runs)?)?;
    }
    Ok(())
}

/// Says so if the row is left out. A clock that can pause would slow the other rows' tokio peers.
fn suits_build(name: &str, pauses_clock: bool) -> bool {
    let suits = pauses_clock == cfg!(feature = "paused-clock");
    if !suits {
        let remedy = if pauses_clock { "with" } else { "without" };
        eprintln!("skipping {name}: it is measured {remedy} `--features paused-clock`");
    }
    suits
}

fn replay(
    path: &Path,
    chosen: &Selection,
    args: &Args,
    report: &mut Report<impl Write>,
) -> Result<()> {
    let read = || record::parse(&fs::read_to_string(path)?);
    let mut records = read().with_context(|| format!("cannot read {}", path.display()))?;
    records.retain(|record| args.matrix.includes(record));
    let named = |name| records.iter().filter(|record| record.workload == name).cloned().collect();
    for workload in &chosen.workloads {
        report.add_workload(workload, named(workload.name))?;
    }
    for feature in &chosen.features {
        report.add_feature(feature, named(feature.name))?;
    }
    Ok(())
}

fn measure_alone(name: &str, chosen: &Selection, args: &Args) -> Result<f64> {
    match (&chosen.workloads[..], &chosen.features[..]) {
        ([workload], []) => {
            args.load.install()?;
            Ok(runner::in_process(workload, workload.find(name)?, args.scale, args.runs))
        }
        ([], [feature]) => args.matrix.measure_here(feature, name, args.scale, args.runs),
        _ => bail!("--impl takes exactly one workload or feature"),
    }
}
