//! Delays and tickers.

#[path = "../support/mod.rs"]
mod support;

mod timers;
