//! Runs generated programs on coscope, and compares their traces with those that
//! kotlinx.coroutines gave: `coscope-conformance [--schedules N] FILE...`.

mod case;
mod pipeline;
mod program;
mod trace;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};

use crate::case::Case;
use crate::program::Children;
use crate::trace::Trace;

fn main() -> Result<ExitCode> {
    let mut args = std::env::args_os().skip(1).peekable();
    let schedules = match args.next_if(|arg| arg == "--schedules") {
        Some(_) => args
            .next()
            .and_then(|count| count.to_str()?.parse().ok())
            .context("--schedules needs a whole number")?,
        None => 0,
    };
    let files: Vec<_> = args.map(PathBuf::from).collect();
    ensure!(!files.is_empty(), "usage: coscope-conformance [--schedules N] FILE...");
    let (mut passed, mut failed) = (0, 0);
    for file in &files {
        let name = file.display();
        let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {name}"))?;
        let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
        let before = passed + failed;
        for (line, number) in lines.filter(|(line, _)| !line.trim().is_empty()) {
            match check(line, schedules) {
                Ok(()) => passed += 1,
                Err(error) => {
                    println!("{name}:{number}: {error:#}");
                    failed += 1;
                }
            }
        }
        ensure!(passed + failed > before, "{name} has no cases");
    }
    println!("{passed} passed, {failed} failed");
    Ok(if failed == 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

/// Runs a case under the ordinary schedule, and then under that many seeded ones. One that has steps
/// runs again with borrowed children in place of owned ones.
fn check(line: &str, schedules: u64) -> Result<()> {
    let case: Case = serde_json::from_str(line).context("not a case")?;
    let under_each_schedule = |children| {
        compare(&case, children, None)?;
        (0..schedules).try_for_each(|seed| {
            compare(&case, children, Some(seed)).with_context(|| format!("under seed {seed}"))
        })
    };
    under_each_schedule(Children::Owned)?;
    if case.steps.is_some() {
        under_each_schedule(Children::Borrowed).context("with borrowed children")?;
    }
    Ok(())
}

fn compare(case: &Case, children: Children, seed: Option<u64>) -> Result<()> {
    let Case { id, expect, .. } = case;
    let trace = match (&case.steps, &case.flow) {
        (Some(steps), None) => Trace::of(seed, |trace| program::run(case, steps, children, trace)),
        (None, Some(flow)) => {
            Trace::of(seed, |trace| pipeline::run(flow, case.collector_ms, trace))
        }
        _ => bail!("{id} needs either steps or a flow"),
    };
    let trace = trace.with_context(|| format!("{id} panicked"))?;
    ensure!(trace == *expect, "{id} differs\n  expected {expect:?}\n  got      {trace:?}");
    Ok(())
}
