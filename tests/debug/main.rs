//! Dumps, traced calls, timings, warnings and counts.

#[path = "../support/mod.rs"]
mod support;

mod process;
#[cfg(feature = "serde")]
mod recording;
mod stuck;
mod timings;
mod traced;
mod tree;
#[cfg(feature = "serde")]
mod views;
mod waits;
mod warnings;
#[cfg(target_os = "linux")]
mod workers;

use std::time::{Duration, Instant};

use coscope::debug::{Coroutine, CoroutineState, Wait};
use coscope::{Job, delay};

const HOUR: Duration = Duration::from_secs(3600);

async fn forever() {
    delay(Duration::MAX).await;
}

/// What a dump says of `job` itself.
fn entry(job: &Job) -> Coroutine {
    job.dump().coroutines()[0].clone()
}

/// Waits in real time, with the thread blocked.
#[track_caller]
fn eventually(condition: impl Fn() -> bool) {
    let began = Instant::now();
    while !condition() {
        assert!(began.elapsed() < Duration::from_secs(30), "it never happened");
        std::thread::sleep(support::ms(2));
    }
}

/// The waits of `job`, once it has suspended. It works under any clock.
async fn waits_of(job: &Job) -> Vec<Wait> {
    loop {
        let one = entry(job);
        if one.state() == CoroutineState::Suspended {
            return one.waits().to_vec();
        }
        delay(support::ms(1)).await;
    }
}
