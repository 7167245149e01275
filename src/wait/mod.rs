//! The one way of waiting in line that channels and locks are built on. It needs no executor.

mod claim;
mod latch;
mod list;
mod wakes;

use std::pin::pin;
use std::task::{Context, Poll, Waker};

use crossbeam_utils::Backoff;

use crate::frame::Verdict;
use crate::sys::give_way::give_way;

pub(crate) use claim::{Claim, Ticket};
pub(crate) use latch::Latch;
pub(crate) use list::{Key, WaitList};
pub(crate) use wakes::{NeedsWaker, WakerSource, Wakes, with_waker};

/// Waits for `future` on a plain thread.
pub(crate) fn block_on<T>(future: impl Future<Output = T>) -> T {
    const SPINS: u32 = 7;
    const YIELDS: u32 = 4;
    let mut future = pin!(future);
    // Most operations need no waiting, and so no waker.
    if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(Waker::noop())) {
        return output;
    }
    Verdict::close_all_here();
    let waker = crate::sys::unparker(std::thread::current());
    let (backoff, mut tries) = (Backoff::new(), 0..SPINS + YIELDS);
    loop {
        if let Poll::Ready(output) = future.as_mut().poll(&mut Context::from_waker(&waker)) {
            return output;
        }
        match tries.next() {
            Some(..SPINS) => backoff.spin(),
            Some(_) if give_way() => {}
            _ => std::thread::park(),
        }
    }
}
