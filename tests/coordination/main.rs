//! Select, locks, fan-out and the single-flight cache.

#[path = "../support/mod.rs"]
mod support;

mod fan_out;
mod locks;
mod select_channels;
mod select_futures;
mod single_flight;

use coscope::{delay, finally};
use support::{Log, ms};

/// Gives `value` after `millis`.
async fn after<T>(millis: u64, value: T) -> T {
    delay(ms(millis)).await;
    value
}

/// Never ends by itself. Once cancelled, it takes `millis` to record `text`.
async fn until_cancelled<T>(log: &Log, millis: u64, text: &str) -> T {
    finally(std::future::pending::<T>(), log.after(millis, text)).await
}
