//! Runs generated programs on coscope, and compares their traces with those that
//! kotlinx.coroutines gave: `coscope-conformance FILE...`.

mod case;
mod pipeline;
mod program;
mod trace;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, bail, ensure};

use crate::case::Case;
use crate::trace::Trace;

fn main() -> Result<ExitCode> {
    let files: Vec<_> = std::env::args_os().skip(1).map(PathBuf::from).collect();
    ensure!(!files.is_empty(), "usage: coscope-conformance FILE...");
    let (mut passed, mut failed) = (0, 0);
    for file in &files {
        let name = file.display();
        let text = std::fs::read_to_string(file).with_context(|| format!("cannot read {name}"))?;
        let lines = text.trim_start_matches('\u{feff}').lines().zip(1..);
        let before = passed + failed;
        for (line, number) in lines.filter(|(line, _)| !line.trim().is_empty()) {
            match check(line) {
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

fn check(line: &str) -> Result<()> {
    let case: Case = serde_json::from_str(line).context("not a case")?;
    let Case { id, expect, .. } = &case;
    let trace = match (&case.steps, &case.flow) {
        (Some(steps), None) => Trace::of(|trace| program::run(&case, steps, trace)),
        (None, Some(flow)) => Trace::of(|trace| pipeline::run(flow, case.collector_ms, trace)),
        _ => bail!("{id} needs either steps or a flow"),
    };
    let trace = trace.with_context(|| format!("{id} panicked"))?;
    ensure!(trace == *expect, "{id} differs\n  expected {expect:?}\n  got      {trace:?}");
    Ok(())
}
