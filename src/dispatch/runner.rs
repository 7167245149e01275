//! Running coroutines as tokio tasks.
//!
//! Ready coroutines wait in a queue, which *runners* drain: tokio tasks that poll one of them in a
//! turn, or a batch if there is a backlog. A suspended coroutine costs tokio nothing. Tokio's task hooks and console see the runners.
//!
//! - *Enough runners*: a queue has one runner scheduled for each coroutine in it, up to one more than
//!   tokio has workers. Such a runner is not running, and each worker can keep only one from being
//!   stolen. So at most one waits behind a coroutine that computes while a worker is free, as one of
//!   tokio's tasks would. Where that keeps happening it gets a second runner: see `lone_wait.rs`.
//! - *Nobody behind a batch*: a tokio task that a coroutine wakes may go to its worker's LIFO slot, which
//!   no other worker can steal from. So a batch runs only in a turn that has that slot switched off.
//! - *Dropped at shutdown*: tokio drops a runner early only when it shuts down. That closes the queue,
//!   and whatever is in it or comes later goes on on the pool; see `ending.rs`.

use std::cell::Cell;
use std::collections::VecDeque;
use std::mem;
use std::pin::Pin;
use std::sync::{Arc, Weak};
use std::task::{Context, Poll, Waker};
use std::time::Instant;

use crossbeam_utils::CachePadded;

use super::ending;
use super::hosted::Presence;
use super::lone_wait::LoneWait;
use super::next_task::NextTask;
use crate::inspect::Worker;
use crate::job::budget::Turn;
use crate::job::{Execute, Executor, Runnable, Runtime, WakeReason};
use crate::sys::coop;
use crate::sys::sync::{Mutex, MutexGuard};
use crate::sys::tokio::{self, Handle, Id};

/// Idle runners kept for each queue, since waking one is cheaper than a spawn.
const SPARES: usize = 64;
/// How many polls may share one turn of tokio's.
const POLLS_PER_BATCH: u32 = 32;
/// With this many coroutines waiting, a batch saves more than it costs to prepare.
const BACKLOG: usize = 8;
/// A queue that held a burst gives the memory back when it is empty.
const KEPT_CAPACITY: usize = 1024;

thread_local! {
    /// The runtime of the runner on this thread, while it is between two polls.
    static BETWEEN_POLLS: Cell<Option<Id>> = const { Cell::new(None) };
    /// It is empty outside that window.
    static NEXT_TASK: NextTask = const { NextTask::new() };
}

/// Sends on the task that was to run next on this thread, because the thread is about to block.
pub(super) fn release_next_task() {
    BETWEEN_POLLS.set(None);
    if let Some(task) = NEXT_TASK.with(NextTask::take) {
        task.execute(WakeReason::Wake);
    }
}

struct Queue {
    tokio: Handle,
    most_scheduled: usize,
    has_lifo_slots: bool,
    presence: Weak<Presence>,
    state: CachePadded<Mutex<QueueState>>,
}

#[derive(Default)]
struct QueueState {
    waiting: VecDeque<Runnable>,
    scheduled_runners: usize,
    spares: Vec<Waker>,
    lone_wait: LoneWait,
    closed: bool,
}

impl Queue {
    /// Keeps enough runners after `state` has gained a coroutine or lost a runner, and unlocks it.
    #[inline]
    fn wake_runner(self: &Arc<Self>, state: MutexGuard<'_, QueueState>) {
        if state.scheduled_runners < state.waiting.len().min(self.most_scheduled) {
            self.add_runner(state);
        }
    }

    /// A second runner pushes the first out of the LIFO slot, to where another worker can steal it.
    #[cold]
    fn call_another_worker(self: &Arc<Self>) {
        let state = self.state.lock();
        if state.scheduled_runners == 1 {
            self.add_runner(state);
        }
    }

    fn add_runner(self: &Arc<Self>, mut state: MutexGuard<'_, QueueState>) {
        state.scheduled_runners += 1;
        let spare = state.spares.pop();
        drop(state);
        match spare {
            Some(spare) => spare.wake(),
            None => {
                self.tokio.spawn(Runner {
                    queue: Some(self.clone()),
                    next: Next::Scheduled,
                    presence: None,
                });
            }
        }
    }

    fn pop(self: &Arc<Self>, is_new_turn: bool) -> Option<Runnable> {
        let mut state = self.state.lock();
        state.scheduled_runners = state.scheduled_runners.saturating_sub(is_new_turn.into());
        let task = state.waiting.pop_front();
        state.lone_wait.end(Instant::now);
        if task.is_none() {
            state.waiting.shrink_to(KEPT_CAPACITY);
        }
        self.wake_runner(state);
        task
    }

    fn close(&self) {
        let closed = QueueState { closed: true, ..QueueState::default() };
        let stranded = mem::replace(&mut *self.state.lock(), closed);
        stranded.waiting.into_iter().for_each(ending::move_to_pool);
    }

    fn has_backlog(&self) -> bool {
        self.state.lock().waiting.len() >= BACKLOG
    }

    /// If `should` says so, puts `task` behind those that wait and gives the first of them. Else gives it back.
    #[inline]
    fn exchange(
        &self,
        task: Runnable,
        should: impl FnOnce(&VecDeque<Runnable>) -> bool,
    ) -> Result<Runnable, Runnable> {
        let waiting = &mut self.state.lock().waiting;
        let Some(first) = should(waiting).then(|| waiting.pop_front()).flatten() else {
            return Err(task);
        };
        waiting.push_back(task);
        Ok(first)
    }

    /// Runs `task`, then whichever its end woke, then those who wait. Gives one that needs a new turn, and
    /// whether this one was long.
    fn run_batch(
        self: &Arc<Self>,
        mut task: Runnable,
        worker: &Worker,
    ) -> Option<(Runnable, bool)> {
        let turn = Turn::begin();
        for polls in 0..POLLS_PER_BATCH {
            worker.will_poll(task.node());
            let family = task.family();
            let polled = task.poll_in_batch(polls > 0);
            BETWEEN_POLLS.set(Some(self.tokio.id()));
            let yielded = polled.settle();
            BETWEEN_POLLS.set(None);
            if polls + 1 == POLLS_PER_BATCH || turn.is_over() {
                // The rest is for other runners. One that this runner kept would wait for whatever runs here next.
                release_next_task();
                let yielded = yielded?;
                if turn.is_over() || !self.has_backlog() {
                    return Some((yielded, turn.is_over()));
                }
                yielded.execute(WakeReason::Yield);
                break;
            }
            task = match (yielded, NEXT_TASK.with(NextTask::take)) {
                (None, None) => self.pop(false)?,
                // A parent that ran after each of its children would mostly find the next one unfinished.
                (None, Some(woken)) => {
                    let has_sibling = |it: &VecDeque<Runnable>| {
                        it.front().is_some_and(|it| it.family() == family)
                    };
                    self.exchange(woken, has_sibling).unwrap_or_else(|woken| woken)
                }
                (Some(yielded), woken) => {
                    woken.into_iter().for_each(|woken| woken.execute(WakeReason::Wake));
                    match self.exchange(yielded, |waiting| waiting.len() >= BACKLOG) {
                        Ok(first) => first,
                        Err(yielded) => return Some((yielded, false)),
                    }
                }
            };
        }
        None
    }
}

pub(super) struct TokioExecutor {
    /// Several, so that threads rarely share a lock.
    queues: Box<[Arc<Queue>]>,
}

impl TokioExecutor {
    pub(super) fn new(tokio: &Handle, presence: &Weak<Presence>) -> Self {
        let most_scheduled = tokio.metrics().num_workers() + 1;
        let queue = |_| {
            let (has_lifo_slots, state) = (tokio::is_multi_thread(tokio), CachePadded::default());
            Arc::new(Queue {
                tokio: tokio.clone(),
                most_scheduled,
                has_lifo_slots,
                presence: presence.clone(),
                state,
            })
        };
        Self { queues: (0..crate::sys::shards()).map(queue).collect() }
    }

    pub(super) fn close(&self) {
        self.queues.iter().for_each(|queue| queue.close());
    }
}

impl Execute for TokioExecutor {
    fn execute(&self, task: Runnable, reason: WakeReason) {
        let queue = &self.queues[crate::sys::thread_number() & (self.queues.len() - 1)];
        let runs_next = reason == WakeReason::Wake && BETWEEN_POLLS.get() == Some(queue.tokio.id());
        let Some(task) =
            (if runs_next { NEXT_TASK.with(|next| next.replace(task)) } else { Some(task) })
        else {
            return;
        };
        let mut state = queue.state.lock();
        if state.closed {
            drop(state);
            return ending::move_to_pool(task);
        }
        state.waiting.push_back(task);
        let would_wait = state.waiting.len() == 1
            && queue.has_lifo_slots
            && state.lone_wait.begin(|| tokio::is_in_task().then(Instant::now));
        queue.wake_runner(state);
        if would_wait {
            queue.call_another_worker();
        }
    }

    fn name(&self) -> &str {
        "tokio"
    }

    fn queued(&self) -> usize {
        self.queues.iter().map(|queue| queue.state.lock().waiting.len()).sum()
    }

    /// The sentinel, and the runners that have had a turn.
    fn tokio_tasks(&self) -> usize {
        self.queues[0].presence.strong_count()
    }

    fn stand_in(&self, runtime: &Runtime) -> Option<Executor> {
        if runtime.tokio.as_ref().is_none_or(|tokio| tokio.id() != self.queues[0].tokio.id()) {
            Runtime::note_mixing();
        }
        None
    }

    fn may_linger(&self) -> bool {
        true
    }

    /// Where it cannot, `block_in_place` says so.
    fn replaces_blocked_threads(&self) -> bool {
        true
    }
}

struct Runner {
    /// `None` once it has retired.
    queue: Option<Arc<Queue>>,
    next: Next,
    /// From its first poll. One that tokio refuses is dropped inside a wake, and must not be the last.
    presence: Option<Arc<Presence>>,
}

/// What a runner does in its next turn.
enum Next {
    /// It is one of the queue's scheduled runners, or a spare.
    Scheduled,
    /// Goes on with a coroutine that went behind tokio's other tasks.
    Resume(Runnable),
    /// It has yielded, as `wake_without_lifo_slot` needs.
    PrepareBatch,
    Batch,
}

impl Future for Runner {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.get_mut();
        let Some(queue) = &this.queue else { return Poll::Ready(()) };
        if this.presence.is_none() {
            this.presence = queue.presence.upgrade();
        }
        let (first, may_batch) = match mem::replace(&mut this.next, Next::Scheduled) {
            Next::Scheduled => (queue.pop(true), !queue.has_lifo_slots),
            Next::Resume(task) => (Some(task), !queue.has_lifo_slots),
            Next::PrepareBatch if queue.has_backlog() => {
                this.next = Next::Batch;
                tokio::wake_without_lifo_slot(cx.waker().clone());
                return Poll::Pending;
            }
            Next::PrepareBatch => (None, false),
            Next::Batch => (queue.pop(false), true),
        };
        let run = |task: Runnable| {
            let turn = Turn::begin();
            let worker = Worker::begin_turn(&queue.tokio);
            let left = if may_batch {
                queue.run_batch(task, worker)
            } else {
                worker.will_poll(task.node());
                task.run().map(|again| (again, turn.is_over()))
            };
            worker.end_turn();
            left
        };
        if let Some((task, was_long)) = first.and_then(run) {
            this.next = Next::Resume(task);
            if was_long {
                coop::wake_after_reactor(cx.waker())
            } else {
                cx.waker().wake_by_ref()
            }
            return Poll::Pending;
        }
        let mut state = queue.state.lock();
        if !may_batch && state.waiting.len() >= BACKLOG {
            drop(state);
            this.next = Next::PrepareBatch;
            cx.waker().wake_by_ref();
            return Poll::Pending;
        }
        if state.spares.len() < SPARES {
            // The waker is tokio's own, so cloning it here runs no user code.
            state.spares.push(cx.waker().clone());
            return Poll::Pending;
        }
        drop(state);
        this.queue = None;
        Poll::Ready(())
    }
}

impl Drop for Runner {
    /// Tokio is shutting down.
    fn drop(&mut self) {
        self.queue.as_ref().inspect(|queue| queue.close());
        if let Next::Resume(task) = mem::replace(&mut self.next, Next::Scheduled) {
            ending::move_to_pool(task);
        }
    }
}
