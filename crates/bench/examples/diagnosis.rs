//! What dumps and traced calls cost. They have no peer, so they are not in the harness's table.

use std::hint::black_box;
use std::io;
use std::time::{Duration, Instant};

use coscope::debug::{self, Wait};
use coscope::{Name, delay, scope};

const RUNS: usize = 7;

/// In seconds, after one run to warm up.
async fn median<T>(mut run: impl AsyncFnMut() -> T) -> f64 {
    let mut times = Vec::new();
    for _ in 0..=RUNS {
        let began = Instant::now();
        black_box(run().await);
        times.push(began.elapsed());
    }
    times[1..].sort();
    times[1 + RUNS / 2].as_secs_f64()
}

#[coscope::traced]
async fn outer() {
    middle().await;
}

#[coscope::traced]
async fn middle() {
    inner().await;
}

#[coscope::traced]
async fn inner() {
    delay(Duration::from_secs(3600)).await;
}

async fn time_dumps(count: usize) {
    scope(async |s| {
        for number in 0..count {
            s.with(Name::new(format!("order-{number}"))).launch(outer());
        }
        let is_asleep = |one: &&debug::Coroutine| matches!(one.waits(), [Wait::Delay { .. }]);
        while debug::dump().coroutines().iter().filter(is_asleep).count() < count {
            delay(Duration::from_millis(10)).await;
        }
        let seconds = [
            ("alone", median(async || debug::dump()).await),
            ("as text", median(async || debug::dump().to_string()).await),
            ("as JSON", median(async || debug::dump().write_json(io::sink())).await),
            ("as HTML", median(async || debug::dump().to_html()).await),
        ];
        for (view, seconds) in seconds {
            println!("a dump of {count} coroutines, {view}: {:.1} ms", seconds * 1e3);
        }
        s.cancel_children();
    })
    .await;
}

#[coscope::traced]
async fn traced(number: u64) -> u64 {
    black_box(number)
}

async fn plain(number: u64) -> u64 {
    black_box(number)
}

const CALLS: u64 = 10_000_000;

/// It is traced too, so that the calls are not the outermost of their chain, which is the quickest.
#[coscope::traced]
async fn nanos_per_call<F: Future<Output = u64>>(call: impl Fn(u64) -> F) -> f64 {
    let calls = async || {
        for number in 0..CALLS {
            assert_eq!(call(number).await, number);
        }
    };
    median(calls).await * 1e9 / CALLS as f64
}

#[coscope::main]
async fn main() {
    println!("a plain call: {:.1} ns", nanos_per_call(plain).await);
    println!("a traced call: {:.1} ns", nanos_per_call(traced).await);
    for _ in 0..1000 {
        scope(async |s| (0..10_000).for_each(|_| drop(s.launch(async {})))).await;
    }
    let resident = memory_stats::memory_stats().map_or(0, |stats| stats.physical_mem >> 20);
    println!(
        "after ten million short jobs: {} live, {resident} MiB resident",
        debug::stats().live_coroutines
    );
    time_dumps(100_000).await;
    time_dumps(1_000_000).await;
}
