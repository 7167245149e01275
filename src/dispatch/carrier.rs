//! Running coroutines as tokio tasks.
//!
//! Ready coroutines wait at a *stop* for a *carrier*: a tokio task that runs a few of them in each
//! turn, one at a time. A suspended coroutine costs tokio nothing.
//!
//! - A1: a stop has a carrier on its way for each waiting coroutine, up to one more than tokio has
//!   workers. Such a carrier is queued in tokio and not running, and each worker can keep only one
//!   from being stolen. So nobody waits behind a coroutine that computes, or is in `block_in_place`,
//!   while a worker is free.
//! - A2: tokio drops a carrier early only when it shuts down. That closes the stop, and whoever waits
//!   there or comes later is dropped, and so reported.

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crossbeam_utils::CachePadded;

use super::standby::Standby;
use crate::context::{Execute, Occasion};
use crate::job::{Root, Runnable};
use crate::platform::sync::{Mutex, MutexGuard};
use crate::platform::tokio_bridge::{self, Handle, Id};

/// Idle carriers kept at each stop, since waking one is cheaper than a spawn.
const SPARES: usize = 256;
/// How many polls may share one turn of tokio's.
const POLLS_PER_TURN: u32 = 16;
/// A stop that held a burst gives the memory back when it is empty.
const KEPT_CAPACITY: usize = 1024;

thread_local! {
    /// The runtime of the carrier on this thread, while it is between two passengers.
    static BOARDING: Cell<Option<Id>> = const { Cell::new(None) };
    /// It is empty outside that window.
    static BOARDED: Standby = const { Standby::new() };
}

/// Sends on the task that was to run next on this thread, because the thread is about to block.
pub(super) fn disembark() {
    BOARDING.set(None);
    if let Some(task) = BOARDED.with(Standby::take) {
        task.execute(Occasion::Wake);
    }
}

struct Stop {
    tokio: Handle,
    /// A1.
    enough: usize,
    line: CachePadded<Mutex<Line>>,
}

#[derive(Default)]
struct Line {
    waiting: VecDeque<Runnable>,
    on_their_way: usize,
    spares: Vec<Waker>,
    closed: bool,
}

impl Stop {
    /// Restores A1 after `line` has gained a coroutine or lost a carrier, and unlocks it.
    fn summon(self: &Arc<Self>, mut line: MutexGuard<'_, Line>) {
        if line.on_their_way >= line.waiting.len().min(self.enough) {
            return;
        }
        line.on_their_way += 1;
        let spare = line.spares.pop();
        drop(line);
        match spare {
            Some(spare) => spare.wake(),
            None => {
                self.tokio.spawn(Carrier { stop: Some(self.clone()), yielded: None });
            }
        }
    }

    fn pick_up(self: &Arc<Self>, arriving: bool) -> Option<Runnable> {
        let mut line = self.line.lock();
        line.on_their_way = line.on_their_way.saturating_sub(arriving.into());
        let task = line.waiting.pop_front();
        if task.is_none() {
            line.waiting.shrink_to(KEPT_CAPACITY);
        }
        self.summon(line);
        task
    }

    /// Runs `task`, then whichever its end woke, then those who wait. Gives one that needs a new turn.
    fn carry(self: &Arc<Self>, mut task: Runnable) -> Option<Runnable> {
        for _ in 0..POLLS_PER_TURN {
            let polled = task.poll();
            BOARDING.set(Some(self.tokio.id()));
            let yielded = polled.settle();
            if yielded.is_some() {
                disembark();
                return yielded;
            }
            BOARDING.set(None);
            task = BOARDED.with(Standby::take).or_else(|| self.pick_up(false))?;
            if !tokio_bridge::has_budget_remaining() {
                break;
            }
        }
        Some(task)
    }
}

pub(super) struct TokioExecutor {
    /// Several, so that threads rarely share a lock.
    stops: Box<[Arc<Stop>]>,
}

impl TokioExecutor {
    pub(super) fn new(tokio: Handle) -> Self {
        let enough = tokio.metrics().num_workers() + 1;
        let stop =
            |_| Arc::new(Stop { tokio: tokio.clone(), enough, line: CachePadded::default() });
        Self { stops: (0..crate::platform::shards()).map(stop).collect() }
    }
}

impl Execute for TokioExecutor {
    fn execute(&self, task: Runnable, occasion: Occasion) {
        let stop = &self.stops[Root::thread_number() % self.stops.len()];
        let boards = occasion == Occasion::Wake && BOARDING.get() == Some(stop.tokio.id());
        let Some(task) =
            (if boards { BOARDED.with(|next| next.replace(task)) } else { Some(task) })
        else {
            return;
        };
        let mut line = stop.line.lock();
        if line.closed {
            drop(line);
            return drop(task);
        }
        line.waiting.push_back(task);
        stop.summon(line);
    }

    fn name(&self) -> &str {
        "tokio"
    }

    fn queued(&self) -> usize {
        self.stops.iter().map(|stop| stop.line.lock().waiting.len()).sum()
    }

    fn may_linger(&self) -> bool {
        true
    }

    /// Where it cannot, `block_in_place` says so.
    fn replaces_blocked_threads(&self) -> bool {
        true
    }
}

struct Carrier {
    /// `None` once it has retired.
    stop: Option<Arc<Stop>>,
    /// It goes behind tokio's other tasks, with this carrier.
    yielded: Option<Runnable>,
}

impl Future for Carrier {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.get_mut();
        let Some(stop) = &this.stop else { return Poll::Ready(()) };
        let first = this.yielded.take().or_else(|| stop.pick_up(true));
        this.yielded = first.and_then(|task| stop.carry(task));
        if this.yielded.is_some() {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let mut line = stop.line.lock();
        if line.spares.len() < SPARES {
            // The waker is tokio's own, so cloning it here runs no user code.
            line.spares.push(cx.waker().clone());
            return Poll::Pending;
        }
        drop(line);
        this.stop = None;
        Poll::Ready(())
    }
}

impl Drop for Carrier {
    /// A2.
    fn drop(&mut self) {
        if let Some(stop) = &self.stop {
            let closed = Line { closed: true, ..Line::default() };
            let stranded = mem::replace(&mut *stop.line.lock(), closed);
            drop(stranded);
        }
    }
}
