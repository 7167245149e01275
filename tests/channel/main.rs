//! Channels, in virtual time unless a test needs real threads.

#[path = "../support/heap.rs"]
mod heap;
#[path = "../support/siblings.rs"]
mod siblings;
#[path = "../support/mod.rs"]
mod support;

mod buffering;
mod callbacks;
mod cancellation;
mod closing;
mod cut_off;
mod executors;
mod failed_ends;
mod handled_failures;
mod memory;
mod oneshot;
mod owned_by_job;
mod pipelines;

use std::task::{Context, Waker};

use coscope::channel::{Builder, Closed, Overflow, Receiver, Sender};
use futures_util::FutureExt;
use support::Log;

/// A channel whose hook records each value that it is given.
fn hooked(capacity: usize, overflow: Overflow) -> (Sender<u32>, Receiver<u32>, Log) {
    let log = Log::new();
    let for_hook = log.clone();
    let builder = Builder::new(capacity).on_overflow(overflow);
    let (tx, rx) = builder.on_undelivered(move |n: u32| for_hook.push(n.to_string())).build();
    (tx, rx, log)
}

#[track_caller]
fn fill<T>(tx: &Sender<T>, values: impl IntoIterator<Item = T>) {
    for value in values {
        tx.try_send(value).unwrap();
    }
}

/// All that can be received without waiting.
fn drain<T>(rx: &Receiver<T>) -> Vec<T> {
    std::iter::from_fn(|| rx.try_recv().ok()).collect()
}

/// Polls `operation` once, which must leave it in line.
#[track_caller]
fn waiting<F: Future + Unpin>(mut operation: F) -> F {
    assert!(operation.poll_unpin(&mut Context::from_waker(Waker::noop())).is_pending());
    operation
}

/// Its message, followed by its cause's.
fn why(closed: Closed) -> String {
    closed.cause().map_or_else(|| closed.to_string(), |cause| format!("{closed}: {cause}"))
}

const CLOSED: &str = "the channel is closed";
const CANCELLED: &str = "the channel was cancelled";
