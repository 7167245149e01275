//! Copies a file with a progress bar. Enter cancels the copy, and leaves no partial file. The
//! blocking read of standard input does not keep the process alive once the copy is done.
//!
//! `cargo run --example copy` copies a scratch file, slowly. Add `-- SOURCE TARGET` for your own.

use std::fs::{self, File};
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::time::Duration;
use std::{env, future};

use anyhow::{Context, Result, bail};
use coscope::{Dispatcher, Interrupt, abandon_on_cancel, interruptible, race};
use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};
use tempfile::NamedTempFile;

const BLOCK: u64 = 256 * 1024;

#[coscope::main]
async fn main() -> Result<()> {
    match &env::args_os().skip(1).map(PathBuf::from).collect::<Vec<_>>()[..] {
        [source, target] => copy_unless_cancelled(source, target, Duration::ZERO)
            .await
            .with_context(|| format!("cannot copy {source:?} to {target:?}")),
        [] => {
            let scratch = tempfile::tempdir()?;
            let [source, target] = ["source", "target"].map(|name| scratch.path().join(name));
            File::create(&source)?.set_len(40 * BLOCK)?;
            copy_unless_cancelled(&source, &target, Duration::from_millis(50)).await
        }
        _ => bail!("usage: copy [SOURCE TARGET]"),
    }
}

async fn copy_unless_cancelled(source: &Path, target: &Path, pause: Duration) -> Result<()> {
    println!("Press Enter to cancel.");
    let (from, to) = (source.to_owned(), target.to_owned());
    let copy = interruptible(Dispatcher::io(), move |stop| copy_beside(&from, &to, pause, stop));

    // `race` returns once its loser has stopped, so a cancelled copy has removed its file by then.
    match race((async { copy.await.map(Some) }, async { enter().await.map(|()| None) })).await? {
        Some(complete) => {
            complete.persist(target)?;
            println!("Copied {} bytes.", fs::metadata(target)?.len());
        }
        None => println!("Cancelled."),
    }
    Ok(())
}

/// Copies `source` to a temporary file in the folder of `target`, pausing after each block.
fn copy_beside(
    source: &Path,
    target: &Path,
    pause: Duration,
    stop: &Interrupt,
) -> Result<NamedTempFile> {
    let input = File::open(source)?;
    let metadata = input.metadata()?;
    let mut output = NamedTempFile::new_in(target.parent().context("the target is not a file")?)?;
    let bar = ProgressBar::new(metadata.len())
        .with_style(ProgressStyle::with_template("{wide_bar} {bytes}/{total_bytes}")?)
        .with_finish(ProgressFinish::Abandon);

    while let copied @ 1.. = io::copy(&mut (&input).take(BLOCK), &mut output)? {
        bar.inc(copied);
        stop.sleep(pause)?; // Fails as soon as the copy is cancelled, even with no pause.
    }
    output.as_file().set_permissions(metadata.permissions())?;
    Ok(output)
}

/// Waits for a line on standard input. Nothing can interrupt that read, so it is abandoned.
async fn enter() -> Result<()> {
    if abandon_on_cancel(|| io::stdin().read_line(&mut String::new())).await? == 0 {
        future::pending::<()>().await; // The end of the input is not a key press.
    }
    Ok(())
}
