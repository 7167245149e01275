//! Runs generated programs on coscope, and compares their traces with those that
//! kotlinx.coroutines gave: `coscope-conformance [--schedules N] FILE...`.

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::{Context, Result, ensure};
use coscope_conformance::check;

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
