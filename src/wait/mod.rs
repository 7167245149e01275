//! The one way of waiting in line that channels and locks are built on. It needs no executor.

mod claim;
mod line;
mod wakes;

use std::pin::pin;
use std::task::{Context, Poll};

pub(crate) use claim::{Claim, Ticket};
pub(crate) use line::{Key, Line};
pub(crate) use wakes::{NeedsWaker, WakerSource, Wakes, with_waker};

/// Waits for `future` on a plain thread.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    let waker = crate::platform::unparker(std::thread::current());
    let mut future = pin!(future);
    loop {
        match future.as_mut().poll(&mut Context::from_waker(&waker)) {
            Poll::Ready(output) => return output,
            Poll::Pending => std::thread::park(),
        }
    }
}
