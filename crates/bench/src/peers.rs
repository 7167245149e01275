//! The Kotlin and Go sides of the headline workloads.

use std::process::Command;
use std::thread;

use anyhow::{Context, Result};

use crate::hosts::{WORKERS, confine_to_cores};
use crate::record::{self, Record};
use crate::runner::output_of;
use crate::workloads::Workload;

const SCRIPT: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/peers/run");

/// Finds a missing tool before any time has gone on measuring.
pub(crate) fn build() -> Result<()> {
    script("--build").map(drop).context("cannot build the Kotlin and Go sides")
}

/// A language that has no such workload gives nothing.
pub(crate) fn run(workload: &Workload) -> Result<Vec<Record>> {
    let name = workload.name;
    // On a thread of its own, so that later runs may still use every core.
    let confined = thread::spawn(move || confine_to_cores(WORKERS).and_then(|()| script(name)));
    let output = confined.join().expect("starting a process does not panic");
    record::parse(&output.with_context(|| format!("{name} failed on Kotlin or Go"))?)
}

fn script(argument: &str) -> Result<String> {
    output_of(Command::new("bash").args([SCRIPT, argument]))
}
