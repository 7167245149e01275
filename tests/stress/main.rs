//! Channels, select and locks on real threads, with waits interrupted at random.
//!
//! A failure prints its seed. `COSCOPE_SEED` repeats the choices, though not the threads' timing.

#[path = "../support/mod.rs"]
mod support;

mod channels;
mod locks;

use std::panic::{catch_unwind, resume_unwind};
use std::time::Duration;

use coscope::{Dispatcher, run_blocking, scope, with_dispatcher, with_timeout, yield_now};
use fastrand::Rng;
use futures_util::future::BoxFuture;

/// Rounds are short and many, because other traffic hides a lost wake-up until a round ends.
const ROUNDS: usize = 40;

#[derive(Clone, Copy)]
enum Host {
    Pool,
    Tokio,
}

impl Host {
    fn run<F: Future<Output = ()> + Send + 'static>(self, round: fn(Rng) -> F) {
        let given = std::env::var("COSCOPE_SEED").map(|seed| seed.parse().expect("a number"));
        let seed = given.unwrap_or_else(|_| fastrand::u64(..));
        let rounds = async move {
            let mut rng = Rng::with_seed(seed);
            for _ in 0..ROUNDS {
                round(rng.fork()).await;
            }
        };
        let run = std::panic::AssertUnwindSafe(move || match self {
            Self::Pool => run_blocking(with_dispatcher(Dispatcher::cpu(), rounds)),
            Self::Tokio => {
                let mut builder = tokio::runtime::Builder::new_multi_thread();
                let runtime = builder.worker_threads(4).enable_all().build().unwrap();
                runtime.block_on(runtime.spawn(rounds)).unwrap();
            }
        });
        if let Err(panic) = catch_unwind(|| support::within_time_limit(run)) {
            eprintln!("COSCOPE_SEED={seed}");
            resume_unwind(panic);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Interruption {
    Never,
    Timeout,
    JobCancellation,
    TokioSelect,
}

impl Interruption {
    fn any(rng: &mut Rng) -> Self {
        [Self::Never, Self::Timeout, Self::JobCancellation, Self::TokioSelect][rng.usize(..4)]
    }

    async fn race(self, rng: &mut Rng, operation: BoxFuture<'static, ()>) {
        let soon = yields(rng.usize(..4));
        match self {
            Self::Never => operation.await,
            Self::Timeout => {
                _ = with_timeout(Duration::from_micros(rng.u64(..100)), operation).await;
            }
            Self::JobCancellation => {
                scope(|s| async move {
                    let job = s.launch(operation);
                    soon.await;
                    job.cancel();
                })
                .await;
            }
            // The interruption is polled first, so it also drops a wait that has been served.
            Self::TokioSelect => tokio::select! {
                biased;
                () = soon => {}
                () = operation => {}
            },
        }
    }
}

async fn yields(count: usize) {
    for _ in 0..count {
        yield_now().await;
    }
}

/// Runs each as a child, so that they spread over the host's threads.
async fn run_all(workers: Vec<BoxFuture<'static, ()>>) {
    scope(|s| async move { workers.into_iter().for_each(|worker| _ = s.launch(worker)) }).await;
}

macro_rules! on_both_hosts {
    ($($test:ident: $round:expr,)*) => {$(
        mod $test {
            use super::*;

            #[test]
            fn on_the_pool() {
                Host::Pool.run($round);
            }

            #[test]
            fn in_tokio() {
                Host::Tokio.run($round);
            }
        }
    )*};
}

on_both_hosts! {
    a_rendezvous_accounts_for_every_value: |rng| channels::round(0, rng),
    a_buffer_of_one_accounts_for_every_value: |rng| channels::round(1, rng),
    a_large_buffer_accounts_for_every_value: |rng| channels::round(64, rng),
    a_mutex_stays_exclusive_and_ends_unlocked: locks::mutex_round,
    a_writer_has_an_rw_lock_to_itself: locks::rw_lock_round,
    a_semaphore_keeps_its_limit_and_its_permits: locks::semaphore_round,
}
