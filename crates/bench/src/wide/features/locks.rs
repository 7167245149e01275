//! One operation is taking a permit or a lock and giving it back, taking a token, or reading a cache.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;
use std::time::Duration;

use coscope::sync::{RateLimiter, SingleFlight};
use governor::Quota;
use tokio::sync::OnceCell;

use super::{Feature, each, numbers, step};
use crate::libraries::{Coscope, Library, TokioSpawn};

const PERMITS: usize = 4;

/// `n` children, each of which holds a permit while it suspends.
macro_rules! contended {
    ($library:ty, $semaphore:ty, $acquire:ident($($count:literal)?)) => {
        |n| {
            let permits = Arc::new(<$semaphore>::new(PERMITS));
            <$library>::sum(numbers(n).map(move |number| {
                let permits = permits.clone();
                async move {
                    let _permit = permits.$acquire($($count)?).await;
                    step(number).await
                }
            }))
        }
    };
}

/// `n` children, each of which holds the lock while it suspends. One in ten writes.
macro_rules! mostly_read {
    ($library:ty, $lock:ty) => {
        |n| {
            let lock = Arc::new(<$lock>::new(1));
            <$library>::sum(numbers(n).map(move |number| {
                let lock = lock.clone();
                async move {
                    match number % 10 {
                        0 => *lock.write().await * step(number).await,
                        _ => *lock.read().await * step(number).await,
                    }
                }
            }))
        }
    };
}

macro_rules! uncontended {
    ($new:expr, $take:ident) => {
        |n| async move {
            let lock = &$new;
            each(n, |number| async move {
                let _held = lock.$take().await;
                number
            })
            .await
        }
    };
}

pub(super) const FEATURES: &[Feature] = &[
    Feature::sized(
        "semaphore",
        |run| run.time(contended!(Coscope, coscope::sync::Semaphore, acquire())),
        "Semaphore",
        |run| run.time(contended!(TokioSpawn, tokio::sync::Semaphore, acquire())),
    ),
    Feature::repeated(
        "semaphore_free",
        |run| run.time(uncontended!(coscope::sync::Semaphore::new(PERMITS), acquire)),
        "Semaphore",
        |run| run.time(uncontended!(tokio::sync::Semaphore::new(PERMITS), acquire)),
    ),
    Feature::repeated(
        "mutex_free",
        |run| run.time(uncontended!(coscope::sync::Mutex::new(()), lock)),
        "Mutex",
        |run| run.time(uncontended!(tokio::sync::Mutex::new(()), lock)),
    ),
    Feature::sized(
        "semaphore_many",
        |run| run.time(contended!(Coscope, coscope::sync::Semaphore, acquire_many(2))),
        "Semaphore",
        |run| run.time(contended!(TokioSpawn, tokio::sync::Semaphore, acquire_many(2))),
    ),
    Feature::sized(
        "rw_lock",
        |run| run.time(mostly_read!(Coscope, coscope::sync::RwLock<u64>)),
        "RwLock",
        |run| run.time(mostly_read!(TokioSpawn, tokio::sync::RwLock<u64>)),
    ),
    Feature::repeated(
        "rw_lock_free",
        |run| run.time(uncontended!(coscope::sync::RwLock::new(()), read)),
        "RwLock",
        |run| run.time(uncontended!(tokio::sync::RwLock::new(()), read)),
    ),
    // That lock is not fair to readers, and does not yield.
    Feature::repeated(
        "rw_lock_free_smol",
        |run| run.time(uncontended!(coscope::sync::RwLock::new(()), read)),
        "async-lock",
        |run| run.time(uncontended!(async_lock::RwLock::new(()), read)),
    ),
    Feature::repeated(
        "rate_limiter",
        |run| run.time(uncontended!(unreached_limit(), acquire)),
        "governor",
        |run| run.time(uncontended!(unreached_quota(), until_ready)),
    ),
    Feature::sized(
        "cache",
        |run| run.time(single_flight),
        "OnceCell map",
        |run| run.time(once_cells),
    ),
];

/// Tokens come faster than they can be taken, so the rows time the limiter and not the rate.
const PER_SECOND: NonZeroU32 = NonZeroU32::new(1_000_000_000).unwrap();

fn unreached_limit() -> RateLimiter {
    RateLimiter::new(PER_SECOND.get(), Duration::from_secs(1)).with_burst(PER_SECOND.get())
}

fn unreached_quota() -> governor::DefaultDirectRateLimiter {
    governor::RateLimiter::direct(Quota::per_second(PER_SECOND))
}

/// Each key is loaded once, and then read nine times.
const READS_PER_KEY: u64 = 10;

async fn single_flight(n: u64) -> u64 {
    let cache = &SingleFlight::new();
    each(n, |number| async move {
        let load = async || Ok::<_, ()>(step(1).await);
        number * cache.get(number / READS_PER_KEY, load).await.unwrap()
    })
    .await
}

/// Its loads run in their callers, and are cancelled with them.
async fn once_cells(n: u64) -> u64 {
    let cache = &std::sync::Mutex::new(HashMap::<u64, Arc<OnceCell<u64>>>::new());
    each(n, |number| async move {
        let cell = cache.lock().unwrap().entry(number / READS_PER_KEY).or_default().clone();
        number * cell.get_or_init(|| step(1)).await
    })
    .await
}
