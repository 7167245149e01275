//! Waiting for several things, and giving up: all, the first, each as it ends, timeouts,
//! cancellation with cleanup, and tickers.
//!
//! Run it with `cargo run --example racing`.

use std::time::{Duration, Instant};

use coscope::time::Ticker;
use coscope::{Dispatcher, await_all, blocking, delay, fan_out, finally, interruptible, is_active};
use coscope::{FailureHandler, race, race_ok, scope, with_context, with_timeout};

#[coscope::main]
async fn main() {
    wait_for_all().await;
    take_the_first().await;
    handle_each_as_it_ends().await;
    time_out().await;
    cancel_a_download().await;
    cancel_a_computation().await;
    tick("fixed delay", Ticker::fixed_delay(ms(100))).await;
    tick("fixed rate", Ticker::fixed_rate(ms(100))).await;
}

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

/// Stands for a request that takes `millis`.
async fn fetch(millis: u64) -> u64 {
    delay(ms(millis)).await;
    millis
}

/// A waiting coroutine holds no thread, so many waits take about as long as one.
async fn wait_for_all() {
    let start = Instant::now();
    let answers = scope(async |s| await_all((0..100_000).map(|_| s.spawn(fetch(200)))).await).await;
    println!("{} waits of 200 ms took {:.0?}", answers.len(), start.elapsed());
}

/// The losers have been cancelled, and have ended, when a race returns.
async fn take_the_first() {
    println!("fastest mirror: {}", race([160, 60, 120].map(fetch)).await);

    let mirror = async |millis| match fetch(millis).await {
        60 => Err("the fastest mirror is down"),
        answer => Ok(answer),
    };
    // An error that loses the race is not lost: it goes to the handler.
    let log = FailureHandler::new(|failure| println!("handler: {failure}"));
    let working = with_context(log, race_ok([160, 60, 120].map(mirror))).await;
    println!("fastest working mirror: {working:?}");
}

async fn handle_each_as_it_ends() {
    let jobs = [180, 60, 140, 20, 100].into_iter().enumerate();
    fan_out(jobs, 5, async |(index, millis)| (index, fetch(millis).await))
        .as_completed()
        .for_each(|(index, millis)| println!("job {index} ended at {millis} ms"))
        .await;
}

/// A timeout stops a wait at once. It cannot stop a blocked thread, unless the call cooperates.
async fn time_out() {
    async fn limit(what: &str, work: impl Future) {
        let start = Instant::now();
        let verdict = with_timeout(ms(100), work).await.map_or("timed out", |_| "finished");
        println!("300 ms of {what}, limited to 100: {verdict} after {:.0?}", start.elapsed());
    }

    limit("waiting", delay(ms(300))).await;
    limit("blocking", blocking(|| std::thread::sleep(ms(300)))).await;
    limit("interruptible blocking", interruptible(Dispatcher::io(), |i| i.sleep(ms(300)))).await;
}

/// The loop has no way out and checks nothing, yet it stops. Its cleanup may await.
async fn cancel_a_download() {
    let blocks = async {
        for block in 1.. {
            fetch(100).await;
            println!("got block {block}");
        }
    };
    let close = async {
        delay(ms(50)).await;
        println!("connection closed");
    };
    scope(async |s| {
        let download = s.launch(finally(blocks, close));
        delay(ms(250)).await;
        download.cancel_and_join().await;
        println!("download cancelled");
    })
    .await;
}

/// Code that never suspends has to ask whether it is still wanted.
async fn cancel_a_computation() {
    scope(async |s| {
        let search = s.launch(async {
            let tried = (0_u64..).take_while(|_| is_active()).count();
            println!("search stopped after {tried} candidates");
        });
        delay(ms(50)).await;
        search.cancel();
    })
    .await;
}

/// A fixed delay drifts by the length of the work. A fixed rate keeps its beat.
async fn tick(kind: &str, mut ticker: Ticker) {
    let start = Instant::now();
    let mut ticks = Vec::new();
    let work = async {
        loop {
            ticker.tick().await;
            ticks.push(start.elapsed());
            delay(ms(30)).await;
        }
    };
    race((work, delay(ms(450)))).await;
    println!("{kind}: {ticks:.0?}");
}
