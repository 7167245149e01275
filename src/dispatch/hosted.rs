//! An application's tokio runtime, as a home for coroutines.
//!
//! Each runtime gets one *sentinel* task, which drives timers under a paused clock and notices the
//! runtime's end.

use std::cell::RefCell;
use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::{Arc, LazyLock};
use std::task::{Poll, Wake};

use super::runner::TokioExecutor;
use super::runtime::new_runtime;
use super::{ending, exit, pool};
use crate::job::{Env, Runnable, Runtime};
use crate::job::{Execute, Executor, WakeReason};
use crate::sys::sync::{AtomicWaker, Mutex};
use crate::sys::tokio::{self, Handle, Id};
use crate::sys::{defer, unwind};
use crate::timer::{Clock, NEVER, TimerQueue, tokio_now};

static RUNTIMES: LazyLock<Mutex<HashMap<Id, Arc<Runtime>>>> = LazyLock::new(Mutex::default);

/// Stands in for the shared pool under a paused clock, which jumps over work on any thread but
/// those of `spawn_blocking`.
struct HoldsClock(Handle);

impl Execute for HoldsClock {
    fn execute(&self, runnable: Runnable, _: WakeReason) {
        if runnable.env().runtime.has_ended() {
            return ending::move_to_pool(runnable);
        }
        let queued = Arc::new(Mutex::new(Some(runnable)));
        let take = move || queued.lock().take();
        let take_back = take.clone();
        let run = move || take()?.run().map(|again| again.execute(WakeReason::Yield));
        // When it is refused a thread, tokio panics but keeps the call queued.
        if unwind::catch(|| self.0.spawn_blocking(run)).is_err() {
            drop(take_back());
        }
    }

    fn name(&self) -> &str {
        "tokio's blocking pool"
    }
}

pub(super) fn clock_holding_executor(tokio: Handle) -> Executor {
    Executor::Shared(Arc::new(HoldsClock(tokio)))
}

/// The base environment of the tokio runtime that this thread has entered, if it has.
pub(super) fn env() -> Option<Arc<Env>> {
    // Each thread counts references to a copy of its own.
    thread_local!(static LATEST: RefCell<Option<(Id, Arc<Env>)>> = const { RefCell::new(None) });

    let tokio = Handle::try_current().ok()?;
    let id = tokio.id();
    let cached = LATEST.try_with(|latest| {
        latest.borrow().as_ref().filter(|(latest, _)| *latest == id).map(|(_, env)| env.clone())
    });
    // Tokio may give the id of a runtime that has ended to a new one.
    let is_current = |env: &Arc<Env>| !env.runtime.has_ended() || tokio::is_closed(&tokio);
    Some(cached.ok().flatten().filter(is_current).unwrap_or_else(|| {
        let env = runtime_for(&tokio).base_env();
        let _ = LATEST.try_with(|latest| latest.replace(Some((id, env.clone()))));
        env
    }))
}

pub(super) fn runtimes() -> Vec<Arc<Runtime>> {
    RUNTIMES.lock().values().cloned().collect()
}

pub(crate) fn queued_in_tokio() -> usize {
    runtimes().into_iter().map(|runtime| runtime.base_env().executor.queued()).sum()
}

fn runtime_for(tokio: &Handle) -> Arc<Runtime> {
    let mut sentinel = None;
    let mut runtimes = RUNTIMES.lock();
    let runtime = runtimes
        .entry(tokio.id())
        .or_insert_with(|| sentinel.insert(Sentinel::new(tokio)).runtime.clone());
    let runtime = runtime.clone();
    // A runtime that is shutting down drops the sentinel at once, which takes this lock.
    drop(runtimes);
    if let Some(sentinel) = sentinel {
        if !tokio::is_multi_thread(tokio) {
            exit::watch(&runtime);
        }
        tokio.spawn(sentinel.watch());
    }
    runtime
}

#[derive(Default)]
struct Signal(AtomicWaker);

impl Wake for Signal {
    fn wake(self: Arc<Self>) {
        if let Some(sentinel) = self.0.take() {
            sentinel.wake();
        }
    }
}

/// Shared by the sentinel and the runners, which may each hold a coroutine. Tokio drops them in any order, and
/// only after the last can everything unwind.
pub(super) struct Presence {
    runtime: Arc<Runtime>,
    executor: Arc<TokioExecutor>,
}

impl Drop for Presence {
    fn drop(&mut self) {
        ending::vacate(&self.runtime);
    }
}

struct Sentinel {
    id: Id,
    runtime: Arc<Runtime>,
    presence: Arc<Presence>,
    timers_changed: Arc<Signal>,
}

impl Sentinel {
    fn new(tokio: &Handle) -> Self {
        let timers_changed = Arc::new(Signal::default());
        let clock = if tokio::can_pause(tokio) {
            Clock::Tokio(TimerQueue::new(tokio_now(), timers_changed.clone().into(), true))
        } else {
            Clock::Real
        };
        let presence = Arc::new_cyclic(|presence| {
            let executor = Arc::new(TokioExecutor::new(tokio, presence));
            let dispatcher = Executor::Shared(executor.clone()).into();
            Presence { runtime: new_runtime(clock, dispatcher, Some(tokio.clone())), executor }
        });
        Self { id: tokio.id(), runtime: presence.runtime.clone(), presence, timers_changed }
    }

    async fn watch(self) {
        let clock = &self.runtime.clock;
        let mut sleep: Option<Pin<Box<_>>> = None;
        poll_fn(|cx| {
            defer::note_task_waker(cx.waker());
            if let Clock::Tokio(queue) = clock {
                self.timers_changed.0.register(cx.waker());
                let next = queue.fire_due(clock.now()).1;
                sleep = next.map(|next| Box::pin(tokio::sleep_until(clock.instant(next))));
                if sleep.as_mut().is_some_and(|sleep| sleep.as_mut().poll(cx).is_ready()) {
                    cx.waker().wake_by_ref();
                }
            }
            Poll::Pending
        })
        .await
    }
}

impl Drop for Sentinel {
    /// Cancels the runtime's coroutines, since nothing may ever wake them.
    fn drop(&mut self) {
        let known = RUNTIMES.lock().remove(&self.id);
        drop(known);
        self.runtime.end();
        // A worker that is still running must not take what is about to be cancelled.
        self.presence.executor.close();
        let executor = Executor::Shared(self.presence.executor.clone());
        let left = ending::unwind_tasks(&self.runtime, |env| {
            let chosen = &env.dispatcher.executor;
            let holds_clock = pool::serves(chosen) && env.executor != *chosen;
            env.executor == executor || (holds_clock && Arc::ptr_eq(&env.runtime, &self.runtime))
        });
        if let Clock::Tokio(queue) = &self.runtime.clock {
            // They were set on a paused clock, which would have jumped to them.
            queue.fire_due(NEVER);
        }
        if !left.is_empty() {
            ending::ensure_waiter(&self.runtime);
        }
    }
}
