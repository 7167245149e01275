//! Each runtime's own yield, sleep and timeout.

use std::time::Duration;

use async_io::Timer;
use futures_util::FutureExt;

use super::{Coscope, Smol, TokioSpawn};

/// These are not `async fn`s, which would add to the size of the futures that are measured.
pub(crate) trait Suspend {
    fn yield_now() -> impl Wait<()>;
    fn sleep(duration: Duration) -> impl Wait<()>;
    fn timeout(limit: Duration, body: impl Wait<u64>) -> impl Wait<Option<u64>>;
}

pub(crate) trait Wait<T>: Future<Output = T> + Send {}

impl<T, F: Future<Output = T> + Send> Wait<T> for F {}

impl Suspend for Coscope {
    fn yield_now() -> impl Wait<()> {
        coscope::yield_now()
    }

    fn sleep(duration: Duration) -> impl Wait<()> {
        coscope::delay(duration)
    }

    fn timeout(limit: Duration, body: impl Wait<u64>) -> impl Wait<Option<u64>> {
        coscope::with_timeout(limit, body).map(Result::ok)
    }
}

impl Suspend for TokioSpawn {
    fn yield_now() -> impl Wait<()> {
        tokio::task::yield_now()
    }

    fn sleep(duration: Duration) -> impl Wait<()> {
        tokio::time::sleep(duration)
    }

    fn timeout(limit: Duration, body: impl Wait<u64>) -> impl Wait<Option<u64>> {
        tokio::time::timeout(limit, body).map(Result::ok)
    }
}

impl Suspend for Smol {
    fn yield_now() -> impl Wait<()> {
        futures_lite::future::yield_now()
    }

    fn sleep(duration: Duration) -> impl Wait<()> {
        Timer::after(duration).map(drop)
    }

    fn timeout(limit: Duration, body: impl Wait<u64>) -> impl Wait<Option<u64>> {
        futures_lite::future::or(body.map(Some), Timer::after(limit).map(|_| None))
    }
}
