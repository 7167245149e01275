//! Times coscope beside its Rust peers, and compares the ratios with their targets.

mod hosts;
mod libraries;
mod measure;
mod report;
mod runner;
mod workloads;

use std::io::{self, Write};
use std::num::NonZeroUsize;

use anyhow::{Result, bail};
use clap::Parser;
use clap::builder::PossibleValuesParser;

use measure::Scale;
use workloads::Workload;

/// Times coscope beside its Rust peers. Lower values are better.
#[derive(Parser)]
struct Args {
    /// Print a JSON object for each value, instead of the table
    #[arg(long)]
    json: bool,

    /// Multiply the size of each workload by X
    #[arg(long, value_name = "X", default_value = "1", allow_negative_numbers = true)]
    scale: Scale,

    /// Run only this implementation of one workload, in this process, and print its value
    #[arg(long = "impl", value_name = "NAME", hide = true, conflicts_with = "json")]
    alone: Option<String>,

    /// How many runs each median is taken from
    #[arg(long, value_name = "N", default_value = "7", hide = true)]
    runs: NonZeroUsize,

    /// The workloads to run; all of them if none is given
    #[arg(value_name = "WORKLOAD", value_parser = PossibleValuesParser::new(workloads::names()))]
    workloads: Vec<String>,
}

fn main() -> Result<()> {
    let args = Args::parse();
    hosts::confine_to_worker_count()?;
    let chosen: Vec<_> = workloads::ALL
        .iter()
        .filter(|workload| {
            args.workloads.is_empty() || args.workloads.contains(&workload.name.into())
        })
        .collect();
    let out = &mut io::stdout();
    match (&args.alone, &chosen[..]) {
        (None, _) => compare(out, &chosen, &args),
        (Some(name), [workload]) => {
            let value = runner::in_process(workload, workload.find(name)?, args.scale, args.runs);
            Ok(writeln!(out, "{value}")?)
        }
        (Some(_), _) => bail!("--impl takes exactly one workload"),
    }
}

fn compare(out: &mut impl Write, workloads: &[&Workload], args: &Args) -> Result<()> {
    if cfg!(debug_assertions) {
        eprintln!("warning: this is a debug build; pass --release to cargo");
    }
    if !args.json {
        report::heading(out)?;
    }
    for workload in workloads {
        let rows = runner::isolated(workload, args.scale, args.runs)?;
        if args.json {
            report::json(out, workload, &rows)?;
        } else {
            report::table(out, workload, &rows)?;
        }
    }
    Ok(())
}
