//! Shared and state flows, in virtual time unless a test needs real threads.

mod endings;
mod failing_writers;
mod reference;
mod shared;
mod sharing;
mod state;
mod threads;

use std::fmt::Display;
use std::task::{Context, Waker};

use crate::support::Log;
use coscope::flow::{Flow, MutableSharedFlow, Never, Subscription};
use futures_util::FutureExt;

/// All that can be read without waiting.
fn drain<T: Clone>(subscription: &mut Subscription<T>) -> Vec<T> {
    std::iter::from_fn(|| subscription.next().now_or_never().flatten()).collect()
}

#[track_caller]
fn fill<E>(shared: &MutableSharedFlow<u32, E>, values: impl IntoIterator<Item = u32>) {
    for value in values {
        shared.try_emit(value).unwrap();
    }
}

fn is_done(operation: &mut (impl Future + Unpin)) -> bool {
    operation.poll_unpin(&mut Context::from_waker(Waker::noop())).is_ready()
}

/// Polls `operation` once, which must leave it waiting.
#[track_caller]
fn waiting<F: Future + Unpin>(mut operation: F) -> F {
    assert!(!is_done(&mut operation));
    operation
}

fn record<F>(values: F, log: &Log) -> impl Future<Output = ()> + Send + use<F>
where
    F: Flow<Item: Display + Send, Error = Never> + Send,
{
    let log = log.clone();
    values.for_each(move |value| log.push(value.to_string()))
}
