//! A batch job. It reads two files at once under one timeout, and reports each person's tax. Then
//! it totals the tax of a million generated people, in sequence and in parallel.
//!
//! `cargo run --release --example tax` uses the sample files beside this one. For your own, add
//! `-- BRACKETS PEOPLE [REPORT]`. `input.rs` describes their lines.

mod input;
mod rules;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{env, fs};

use anyhow::{Context, Result, bail, ensure};
use coscope::{await_all, blocking, join, scope, with_timeout};
use rust_decimal::Decimal;

use rules::{Person, Schedule};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/examples/tax");
const POPULATION: u32 = 1_000_000;
const BATCH: u32 = 10_000;

#[coscope::main]
async fn main() -> ExitCode {
    let Err(error) = run(env::args_os().skip(1).map(PathBuf::from).collect()).await else {
        return ExitCode::SUCCESS;
    };
    eprintln!("tax: {error:#}");
    ExitCode::FAILURE
}

async fn run(mut files: Vec<PathBuf>) -> Result<()> {
    if files.is_empty() {
        files.extend(["brackets.txt", "people.txt"].map(|name| Path::new(SAMPLES).join(name)));
    }
    let ([brackets, people] | [brackets, people, _]) = &files[..] else {
        bail!("usage: tax [BRACKETS PEOPLE [REPORT]]");
    };

    let (schedule, people) = load(brackets, people).await?;
    let report = report(&schedule, &people);
    match files.get(2).cloned() {
        Some(path) => {
            blocking(move || fs::write(&path, report).with_context(|| name(&path))).await?
        }
        None => print!("{report}"),
    }

    let start = Instant::now();
    let in_sequence = total(&schedule, 0..POPULATION);
    eprintln!("{POPULATION} people in sequence: {in_sequence} in {:.0?}", start.elapsed());

    let start = Instant::now();
    let in_parallel = total_in_parallel(Arc::new(schedule), POPULATION).await;
    eprintln!("{POPULATION} people in parallel: {in_parallel} in {:.0?}", start.elapsed());
    ensure!(in_sequence == in_parallel, "the totals differ");
    Ok(())
}

/// Gives the schedule, and the text of the file of people.
async fn load(brackets: &Path, people: &Path) -> Result<(Schedule, String)> {
    // With `try_join`, a second missing file would go to the failure handler, and print as well.
    let both = join((read(brackets), read(people)));
    let (schedule, people) = with_timeout(Duration::from_secs(10), both).await?;
    Ok((input::schedule(&schedule?).with_context(|| name(brackets))?, people?))
}

/// A timeout waits for a `blocking` call that has begun. For a file that may never answer, such as
/// a pipe, use `abandon_on_cancel` in its place.
async fn read(path: &Path) -> Result<String> {
    let owned = path.to_owned();
    let bytes = blocking(|| fs::read(owned)).await.with_context(|| name(path))?;
    // This drops a byte-order mark, and follows one that says UTF-16.
    let (text, ..) = encoding_rs::UTF_8.decode(&bytes);
    ensure!(!text.trim().is_empty(), "{}: the file is empty", name(path));
    Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
}

fn name(path: &Path) -> String {
    path.display().to_string()
}

/// One line for each person: the tax, or what is wrong.
fn report(schedule: &Schedule, people: &str) -> String {
    input::numbered_lines(people)
        .map(|(number, line)| match input::person(line) {
            Ok(person) => format!("line {number}: tax {}\n", schedule.tax(&person)),
            Err(error) => format!("line {number}: skipped: {error}\n"),
        })
        .collect()
}

/// Children run on `cpu` under `#[coscope::main]`. They own their data, hence the `Arc`.
async fn total_in_parallel(schedule: Arc<Schedule>, population: u32) -> Decimal {
    scope(async |s| {
        let batches = (0..population).step_by(BATCH as usize).map(|first| {
            let schedule = schedule.clone();
            s.spawn(async move { total(&schedule, first..population.min(first + BATCH)) })
        });
        await_all(batches).await.into_iter().sum()
    })
    .await
}

fn total(schedule: &Schedule, ids: Range<u32>) -> Decimal {
    ids.map(|id| schedule.tax(&generated(id))).sum()
}

fn generated(id: u32) -> Person {
    let mut random = fastrand::Rng::with_seed(id.into());
    Person {
        married: random.bool(),
        children: random.u8(..6),
        salary: random.u32(..200_000).into(),
    }
}
