//! Running coroutines as tokio tasks.
//!
//! A ready coroutine rides a *carrier*, a tokio task that has no other passenger. So tokio's own
//! rules of fairness, stealing, budget and `block_in_place` apply to it, and a suspended coroutine
//! costs tokio nothing. A few empty carriers are kept, since waking one is cheaper than a spawn.

use std::cell::Cell;
use std::mem::ManuallyDrop;
use std::pin::Pin;
use std::ptr;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use crossbeam_utils::CachePadded;

use crate::context::{Execute, Occasion};
use crate::job::{Root, Runnable};
use crate::platform::sync::Mutex;
use crate::platform::tokio_bridge::{self, Handle};

const SPARES_PER_SHARD: usize = 256;
/// How many coroutines that each woke the next may share one turn of tokio's.
const LONGEST_CHAIN: u32 = 8;

thread_local! {
    /// The depot of the carrier on this thread, while it is between two passengers.
    static BOARDING: Cell<*const Depot> = const { Cell::new(ptr::null()) };
    /// It is empty outside that window, so it needs no destructor.
    static BOARDED: Cell<ManuallyDrop<Option<Runnable>>> = const { Cell::new(ManuallyDrop::new(None)) };
}

fn replace_boarded(task: Option<Runnable>) -> Option<Runnable> {
    ManuallyDrop::into_inner(BOARDED.replace(ManuallyDrop::new(task)))
}

/// Sends on the task that was to run next on this thread, because the thread is about to block.
pub(super) fn disembark() {
    BOARDING.set(ptr::null());
    if let Some(task) = replace_boarded(None) {
        task.execute(Occasion::Wake);
    }
}

type Spares = Mutex<Vec<Arc<Seat>>>;

struct Depot(Box<[CachePadded<Spares>]>);

impl Depot {
    fn shard(&self) -> &Spares {
        &self.0[Root::thread_number() % self.0.len()]
    }
}

struct Seat {
    carrier: Waker,
    /// `None` once tokio has dropped the carrier.
    passenger: Mutex<Option<Option<Runnable>>>,
}

pub(super) struct TokioExecutor {
    tokio: Handle,
    depot: Arc<Depot>,
}

impl TokioExecutor {
    pub(super) fn new(tokio: Handle) -> Self {
        let shards = (0..crate::platform::shards()).map(|_| CachePadded::default());
        Self { tokio, depot: Arc::new(Depot(shards.collect())) }
    }

    /// Gives `task` back if there is no spare carrier.
    fn seat(&self, task: Runnable) -> Option<Runnable> {
        let Some(seat) = self.depot.shard().lock().pop() else { return Some(task) };
        match &mut *seat.passenger.lock() {
            Some(empty) => *empty = Some(task),
            None => return Some(task),
        }
        seat.carrier.wake_by_ref();
        None
    }
}

impl Execute for TokioExecutor {
    fn execute(&self, task: Runnable, occasion: Occasion) {
        let boards = occasion == Occasion::Wake && ptr::eq(BOARDING.get(), &*self.depot);
        let task = if boards { replace_boarded(Some(task)) } else { Some(task) };
        if let Some(task) = task.and_then(|task| self.seat(task)) {
            self.tokio.spawn(Carrier { ready: Some(task), seat: None, depot: self.depot.clone() });
        }
    }

    fn name(&self) -> &str {
        "tokio"
    }

    /// Where it cannot, `block_in_place` says so.
    fn replaces_blocked_threads(&self) -> bool {
        true
    }
}

struct Carrier {
    ready: Option<Runnable>,
    seat: Option<Arc<Seat>>,
    depot: Arc<Depot>,
}

impl Carrier {
    /// Runs `task`, and then whichever its end woke. Gives a task that needs a new turn.
    fn carry(&self, mut task: Runnable) -> Option<Runnable> {
        for _ in 0..LONGEST_CHAIN {
            let polled = task.poll();
            BOARDING.set(&*self.depot);
            let yielded = polled.settle();
            if yielded.is_some() {
                disembark();
                return yielded;
            }
            BOARDING.set(ptr::null());
            task = replace_boarded(None)?;
            if !tokio_bridge::has_budget_remaining() {
                break;
            }
        }
        Some(task)
    }
}

impl Future for Carrier {
    type Output = ();

    fn poll(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let seated = |seat: &Arc<Seat>| seat.passenger.lock().as_mut()?.take();
        let Some(task) = self.ready.take().or_else(|| seated(self.seat.as_ref()?)) else {
            return Poll::Pending;
        };
        self.ready = self.carry(task);
        if self.ready.is_some() {
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        let Self { seat, depot, .. } = &mut *self;
        let mut spares = depot.shard().lock();
        if spares.len() >= SPARES_PER_SHARD {
            return Poll::Ready(());
        }
        // The waker is tokio's own, so cloning it here runs no user code.
        let new =
            || Arc::new(Seat { carrier: cx.waker().clone(), passenger: Mutex::new(Some(None)) });
        spares.push(seat.get_or_insert_with(new).clone());
        Poll::Pending
    }
}

impl Drop for Carrier {
    fn drop(&mut self) {
        let stranded = self.seat.as_ref().map(|seat| seat.passenger.lock().take());
        drop(stranded);
    }
}
