//! How late a coroutine runs after a wake or a timer, at the 99th percentile.

use std::hint::black_box;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use futures_util::future::join;
use tokio::sync::mpsc;

use super::compute::compute;
use super::{Impl, Unit, Workload};
use crate::hosts::{WORKERS, on_pool, on_tokio};
use crate::libraries::{Coscope, Library, Suspend, TokioSpawn};
use crate::measure::{Scale, nanos_since, percentile};

/// From a wake on a plain thread to the poll, with the pool idle.
pub(super) const WAKE: Workload = Workload::timed(
    "wake_latency",
    1.0,
    &[Impl("coscope", |scale| on_pool(wake(scale))), Impl("tokio", |scale| on_tokio(wake(scale)))],
)
.measured_in(Unit::P99Nanos)
.per("p99 from a plain thread's wake to the poll");

/// Delays of 1 to 50 ms, with every worker busy in polls of 10 µs.
pub(super) const TIMER: Workload = Workload::timed(
    "timer_lateness",
    2.0,
    &[
        Impl("coscope", |scale| on_pool(timer::<Coscope>(scale))),
        Impl("tokio", |scale| on_tokio(timer::<TokioSpawn>(scale))),
    ],
)
.measured_in(Unit::P99Nanos)
.per("p99 lateness of a delay, with busy workers");

async fn wake(scale: Scale) -> f64 {
    let wakes = scale.of(1000) as usize;
    let (sender, mut receiver) = mpsc::unbounded_channel();
    thread::spawn(move || {
        for _ in 0..wakes {
            // Long enough for the workers to stop spinning and park.
            thread::sleep(Duration::from_millis(1));
            sender.send(Instant::now()).expect("the receiver outlives the sender");
        }
    });
    let mut latencies = Vec::with_capacity(wakes);
    while let Some(woken) = receiver.recv().await {
        latencies.push(nanos_since(woken));
    }
    assert_eq!(latencies.len(), wakes);
    percentile(latencies, 99)
}

async fn timer<L: Library>(scale: Scale) -> f64 {
    let done = Arc::new(AtomicBool::new(false));
    let load = L::join_all((0..4 * WORKERS).map(|_| stay_busy::<L::Runtime>(done.clone())));
    let measured = async {
        let lateness = sleep_often::<L>(scale.of(20)).await;
        done.store(true, Ordering::Relaxed);
        lateness
    };
    percentile(join(load, measured).await.1, 99)
}

async fn stay_busy<R: Suspend>(done: Arc<AtomicBool>) {
    while !done.load(Ordering::Relaxed) {
        black_box(compute(10));
        R::yield_now().await;
    }
}

/// The lateness of each delay of 100 children that sleep `rounds` times.
async fn sleep_often<L: Library>(rounds: u64) -> Vec<f64> {
    const CHILDREN: u64 = 100;
    let all = Arc::new(Mutex::new(Vec::new()));
    let children = (0..CHILDREN).map(|child| {
        let all = all.clone();
        async move {
            let mut own = Vec::new();
            for round in 0..rounds {
                let delay = Duration::from_millis(1 + (child + 17 * round) % 50);
                let start = Instant::now();
                L::Runtime::sleep(delay).await;
                let late = start.elapsed().checked_sub(delay).expect("a timer is never early");
                own.push(late.as_nanos() as f64);
            }
            all.lock().unwrap().append(&mut own);
        }
    });
    L::join_all(children).await;
    let all = all.lock().unwrap().clone();
    assert_eq!(all.len() as u64, CHILDREN * rounds);
    all
}
