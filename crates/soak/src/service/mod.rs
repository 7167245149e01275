//! An axum service inside tokio, under a steady load from clients in the same process.

mod app;
mod client;
mod flatness;
mod ledger;

use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use coscope::{PoolBuilder, delay, shutdown, time::Ticker, try_scope, with_timeout};
use tokio::net::TcpListener;

use crate::process;
use app::App;
use client::Tally;
use flatness::Sample;

const CLIENTS: usize = 32;
const SAMPLES: u32 = 120;
/// Far below the default, so that the wait for threads to retire is short.
const KEEP_ALIVE: Duration = Duration::from_secs(2);
/// Anything that should be prompt has hung after this long.
const PATIENCE: Duration = Duration::from_secs(20);

#[derive(clap::Args)]
pub(crate) struct Options {
    /// How long the load lasts, from 0.1 to 1440. The first quarter is warm-up.
    #[arg(long, default_value_t = 10.0)]
    minutes: f64,
    /// Decides each client's requests and disconnects. The threads' timing still varies.
    #[arg(long, default_value_t = 1)]
    seed: u64,
}

pub(crate) fn run(&Options { minutes, seed }: &Options) -> Result<()> {
    ensure!((0.1..=1440.0).contains(&minutes), "--minutes must be from 0.1 to 1440");
    PoolBuilder::new().keep_alive(KEEP_ALIVE).install()?;
    println!("{CLIENTS} clients for {minutes} minutes, seed {seed}");
    let runtime = tokio::runtime::Runtime::new()?;
    let checked = runtime.block_on(soak(Duration::from_secs_f64(minutes * 60.0), seed));
    // After a hang, dropping the runtime could wait for ever.
    runtime.shutdown_background();
    checked
}

async fn soak(length: Duration, seed: u64) -> Result<()> {
    let listener = TcpListener::bind("127.0.0.1:0").await?;
    let address = listener.local_addr()?;
    let (app, tally) = (Arc::new(App::new()), Arc::new(Tally::default()));
    let server = tokio::spawn(axum::serve(listener, app.clone().router()).into_future());

    let samples = try_scope(async |s| {
        let mut seeds = fastrand::Rng::with_seed(seed);
        for _ in 0..CLIENTS {
            s.launch(client::run(address, seeds.fork(), tally.clone()));
        }
        let samples = sample(length, &tally).await;
        s.cancel_children();
        samples
    })
    .await?;
    let busy_workers = pool_workers()?;

    // The server is left running, so that stopping it cannot hide a handler that never ended.
    let unwound = with_timeout(PATIENCE, until(|| Ok(app.ledger.open() == 0))).await;
    app.check_at_rest()?;
    unwound??;
    shutdown(PATIENCE).await?;
    tally.check()?;
    flatness::check(&samples)?;

    ensure!(busy_workers > 0, "the load started no pool thread, so none could retire");
    let retired = with_timeout(PATIENCE, until(|| Ok(pool_workers()? == 0))).await;
    let left = process::thread_names()?;
    retired.with_context(|| format!("idle threads did not retire: {left:?}"))??;
    println!("all {busy_workers} pool threads retired, leaving {left:?}");
    server.abort();
    Ok(())
}

async fn sample(length: Duration, tally: &Tally) -> Result<Vec<Sample>> {
    let mut ticker = Ticker::fixed_rate(length / SAMPLES);
    let mut samples = Vec::new();
    for number in 1..=SAMPLES {
        ticker.tick().await;
        let (resident_kib, threads) = (process::resident_kib()?, process::thread_names()?.len());
        if number % 10 == 0 {
            println!(
                "{:>3}%: {resident_kib} KiB, {threads} threads, {tally}",
                100 * number / SAMPLES
            );
        }
        samples.push(Sample { resident_kib, threads });
    }
    Ok(samples)
}

fn pool_workers() -> Result<usize> {
    Ok(process::thread_names()?.iter().filter(|name| *name == "coscope-worker").count())
}

async fn until(holds: impl Fn() -> Result<bool>) -> Result<()> {
    while !holds()? {
        delay(Duration::from_millis(50)).await;
    }
    Ok(())
}
