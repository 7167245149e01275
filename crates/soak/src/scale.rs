//! Millions of coroutines that are all alive at once, and the cost of ten times as many.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use coscope::{delay, run_blocking, try_scope, with_timeout};

use crate::process;

/// Linear cost gives 10, and quadratic cost 100. The margin is for caches and page faults.
const MAX_RATIO: f64 = 15.0;
const ROUNDS: usize = 3;
const ROUND_LIMIT: Duration = Duration::from_secs(300);

static STARTED: AtomicU32 = AtomicU32::new(0);
static DROPPED: AtomicU32 = AtomicU32::new(0);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How many are alive at once.
    #[arg(long, default_value_t = 5_000_000, value_parser = clap::value_parser!(u32).range(100_000..))]
    coroutines: u32,
    /// The cap on the heap and the stacks, in MiB.
    #[arg(long, default_value_t = 1280)]
    cap_mib: u32,
}

pub(crate) fn run(&Options { coroutines, cap_mib }: &Options) -> Result<()> {
    process::cap_memory(cap_mib)?;
    println!("memory is capped at {cap_mib} MiB");

    // The sizes alternate and the best of each counts, so that a busy moment decides nothing.
    let (mut small, mut large) = (Duration::MAX, Duration::MAX);
    for _ in 0..ROUNDS {
        small = small.min(round(coroutines / 10)?);
        large = large.min(round(coroutines)?);
    }
    let ratio = large.div_duration_f64(small);
    println!("ten times the work took {ratio:.1} times as long");
    ensure!(ratio <= MAX_RATIO, "the ratio is above {MAX_RATIO}");
    Ok(())
}

/// Times launching `count` coroutines, waiting until all are asleep, and cancelling them.
fn round(count: u32) -> Result<Duration> {
    STARTED.store(0, SeqCst);
    DROPPED.store(0, SeqCst);
    let start = Instant::now();
    let resident_kib = run_blocking(with_timeout(
        ROUND_LIMIT,
        try_scope(async |s| {
            for _ in 0..count {
                s.launch(sleeper());
            }
            while STARTED.load(SeqCst) < count {
                delay(Duration::from_millis(1)).await;
            }
            ensure!(DROPPED.load(SeqCst) == 0, "some coroutines ended before all had started");
            let resident_kib = process::resident_kib()?;
            s.cancel_children();
            Ok(resident_kib)
        }),
    ))??;
    let elapsed = start.elapsed();

    let dropped = DROPPED.load(SeqCst);
    ensure!(dropped == count, "the scope returned with {dropped} of {count} coroutines dropped");
    println!("{count:>9} alive in {:>5} MiB, {elapsed:.2?}", resident_kib / 1024);
    Ok(elapsed)
}

async fn sleeper() -> Result<()> {
    struct Alive;

    impl Drop for Alive {
        fn drop(&mut self) {
            DROPPED.fetch_add(1, SeqCst);
        }
    }

    let _alive = Alive;
    STARTED.fetch_add(1, SeqCst);
    delay(2 * ROUND_LIMIT).await;
    Ok(())
}
