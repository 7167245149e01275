//! Dispatchers on executors that coscope does not own.

use std::fmt;
use std::sync::{Arc, LazyLock};
use std::task::{Context, Poll};

use super::{default_env, look_for_end, standalone};
use crate::job::{
    self, Body, CancelCause, Dispatcher, Drive, Edge, Ended, Env, Execute, Job, Kind, NewTask,
    NodeOptions, Runnable, Running, Waiting, WakeReason,
};
use crate::sys::{coop, unwind};
use crate::timer::{Clock, HoldReason, IgnoredByClock, Pause};

/// Anything that can run a [`Task`] later, and so serve as a [`Dispatcher`]. Closures implement it.
///
/// ```
/// use coscope::{Dispatcher, Task, with_dispatcher};
///
/// let fresh_threads = Dispatcher::new("fresh", |task: Task| {
///     std::thread::spawn(|| task.run());
/// });
/// assert_eq!(coscope::run_blocking(with_dispatcher(fresh_threads, async { 7 })), 7);
/// ```
pub trait Executor: Send + Sync + 'static {
    /// Queues `task`, and returns without running it. It may be called on any thread. An executor
    /// that has closed drops the task.
    fn execute(&self, task: Task);
}

impl<F: Fn(Task) + Send + Sync + 'static> Executor for F {
    fn execute(&self, task: Task) {
        self(task);
    }
}

/// One step of a coroutine, for an [`Executor`] to run.
///
/// Dropping it cancels the coroutine, which then unwinds on [`Dispatcher::io`]. If that has never run, the
/// failure handler is told.
#[doc(alias = "Runnable")]
pub struct Task(Option<Runnable>, Option<Pause>);

impl Task {
    /// A virtual clock waits for it, until it has run and has queued whatever it woke.
    pub(super) fn new(runnable: Runnable) -> Self {
        let env = runnable.env();
        let hold = match &env.runtime.clock {
            Clock::Virtual(clock, _) if env.context.get::<IgnoredByClock>().is_none() => {
                Some(clock.hold(HoldReason::Job(Arc::new(Job::of(runnable.node().clone())))))
            }
            _ => None,
        };
        Self(Some(runnable), hold)
    }

    /// Runs it on the real pool, also from a test, where `dispatcher` would stand for the test's loop.
    pub(crate) fn run_on_pool(mut self, dispatcher: Dispatcher) {
        static BASE: LazyLock<Arc<Env>> = LazyLock::new(|| standalone().base_env());
        // Apart, so that a pool with no thread drops the runnable and does not come back here.
        let (Some(runnable), hold) = (self.0.take(), self.1.take()) else { return };
        let site = runnable.node().site();
        let step = async move { Self(Some(runnable), hold).run() };
        let (_, on_pool) = BASE.on(dispatcher, |env| {
            let options = NodeOptions::new(Kind::Orphan, Edge::ORPHAN, site, Some(env));
            NewTask { parent: None, options, fallback: default_env }
                .parallel::<(), _, _>(step, OneStep)
        });
        on_pool.into_iter().for_each(|task| task.dispatch(WakeReason::Launch));
    }

    /// Runs the coroutine to its next suspension. Its panics do not come out here.
    pub fn run(mut self) {
        let Some(runnable) = self.0.take() else { return };
        let runtime = runnable.env().runtime.clone();
        // As on the pool, the task runs even if the side runtime cannot start.
        let entered = unwind::catch(|| runtime.enter());
        let again = coop::with_budget(|| runnable.run());
        drop(entered);
        if let Some(again) = again {
            again.dispatch(WakeReason::Yield);
        }
    }
}

/// Drives a task whose one step only runs another task, and so needs no frame.
#[derive(Clone, Copy)]
struct OneStep;

impl Drive<()> for OneStep {
    type Value = ();

    fn drive(
        self,
        task: Running<'_>,
        cx: &mut Context<'_>,
        step: &mut impl Body<Output = ()>,
        deliver: impl FnOnce(Ended<()>),
    ) -> Poll<()> {
        if !task.node().is_cancelled() {
            unwind::contain(|| _ = step.poll(cx));
        }
        unwind::contain(|| step.discard());
        deliver(None);
        Poll::Ready(())
    }
}

impl Drop for Task {
    fn drop(&mut self) {
        let Some(runnable) = self.0.take() else { return };
        let node = runnable.node();
        let is_new = node.kind().is_job() && node.doing().waits[0].kind() == Waiting::NeverPolled;
        if is_new && !node.state().must_start() && node.nearest_cancelled().is_none() {
            node.report_closed_dispatcher();
        }
        if node.kind() != Kind::Orphan {
            node.cancel(CancelCause::Shutdown);
        }
        Self::new(runnable).run_on_pool(Dispatcher::io());
    }
}

impl fmt::Debug for Task {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Task").field(&self.0.as_ref().map(|task| task.node().id())).finish()
    }
}

struct Named<E> {
    name: String,
    executor: E,
}

impl<E: Executor> Execute for Named<E> {
    fn execute(&self, runnable: Runnable, _: WakeReason) {
        look_for_end(&runnable);
        // If it panics, the task is dropped as by a closed executor, and our caller is not to blame.
        unwind::contain(|| self.executor.execute(Task::new(runnable)));
    }

    fn name(&self) -> &str {
        &self.name
    }
}

impl Dispatcher {
    /// A dispatcher that hands its coroutines to `executor`.
    #[doc(alias = "asCoroutineDispatcher")]
    pub fn new(name: impl Into<String>, executor: impl Executor) -> Self {
        job::Executor::Shared(Arc::new(Named { name: name.into(), executor })).into()
    }
}
