//! Where a task that is not `Send` lives: this thread's loop, or else tokio's current `LocalSet`.
//!
//! *Local tasks stay home*: either home keeps a woken task in a place that only code on its own thread
//! takes from, and the task keeps that place alive. So the task is run on that thread, or leaked.
#![allow(unsafe_code)]

use std::cell::OnceCell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, ThreadId};

use super::{Task, event_loop, pool};
use crate::job::{
    CancelCause, Drive, Execute, Executor, Finished, MaybeJoiner, NewTask, Node, Output, Runnable,
    WakeReason, dispatched,
};
use crate::sys::sync::{AtomicWaker, Mutex};
use crate::sys::tokio::{self, Handle};
use crate::sys::unwind;

/// The home of one new local task. It cannot leave its thread.
pub(crate) struct LocalHome {
    executor: Executor,
    /// Tells a `LocalSet`'s driver which task it has.
    task: Option<Rc<OnceCell<Node>>>,
}

impl LocalHome {
    #[track_caller]
    pub(crate) fn here() -> Self {
        if let Some(executor) = event_loop::home() {
            return Self { executor, task: None };
        }
        // Tokio has no query for a `LocalSet`. Where there may be one, its own panic names the cause.
        let is_on_cpu =
            dispatched::with_dispatcher(|it| pool::computes(&it.executor)) == Some(true);
        assert!(
            Handle::try_current().is_ok() && !is_on_cpu,
            "`launch_local` and the other `_local` forms need a thread-bound loop: call them from the body of \
             `run_blocking`, a local child, a `LocalSet` or a `MainLoop`'s thread, or use `launch` with a \
             future that is `Send`",
        );
        let (woken, driver, has_no_driver) = Default::default();
        let home =
            Arc::new(InLocalSet { woken, driver, has_no_driver, thread: thread::current().id() });
        let driver = Driver { home: home.clone(), task: Rc::default() };
        let task = Some(driver.task.clone());
        tokio::spawn_local(driver.run());
        Self { executor: Executor::Shared(home), task }
    }

    pub(crate) fn new_task<J: MaybeJoiner, R, T: 'static>(
        self,
        task: &NewTask<'_>,
        future: impl Future<Output = R> + 'static,
        driver: impl Drive<R, Value = T> + 'static,
    ) -> (Output<T>, Option<Runnable>) {
        // SAFETY: local tasks stay home; `self` cannot leave this thread, whose home it is.
        let (output, runnable) = unsafe { task.local::<J, _, _>(future, driver, self.executor) };
        let Some(task) = self.task else { return (output, runnable) };
        let _ = task.set(output.job().0.clone());
        // A `LocalSet` that is being dropped has dropped the driver too. Dropping the runnable reports that.
        (output, runnable.filter(|_| Rc::strong_count(&task) > 1))
    }
}

struct InLocalSet {
    woken: Mutex<Option<Runnable>>,
    driver: AtomicWaker,
    /// Set during a poll of the task, so that only its own thread can have its `Runnable` from then on.
    has_no_driver: AtomicBool,
    thread: ThreadId,
}

impl Execute for InLocalSet {
    fn execute(&self, runnable: Runnable, _: WakeReason) {
        if self.has_no_driver.load(Ordering::Relaxed) && self.is_here() {
            return drop(runnable);
        }
        *self.woken.lock() = Some(runnable);
        self.driver.take().into_iter().for_each(unwind::wake);
    }

    fn name(&self) -> &str {
        "this thread"
    }

    fn is_here(&self) -> bool {
        thread::current().id() == self.thread
    }
}

/// The task of the `LocalSet` that polls one of ours.
struct Driver {
    home: Arc<InLocalSet>,
    task: Rc<OnceCell<Node>>,
}

impl Driver {
    fn take(&self) -> Option<Runnable> {
        self.home.woken.lock().take()
    }

    async fn run(self) {
        let Some(task) = self.task.get() else { return };
        let mut finished = pin!(Finished::new(task.clone()));
        poll_fn(|cx| {
            self.home.driver.register(cx.waker());
            self.take().into_iter().for_each(|woken| Task::new(woken).run());
            finished.as_mut().poll(cx)
        })
        .await
    }
}

impl Drop for Driver {
    /// Nothing can poll the task any more, so it is dropped. Its cleanup goes on, as after any foreign drop.
    fn drop(&mut self) {
        let Some(task) = self.task.get().filter(|task| !task.state().has_body_ended()) else {
            return;
        };
        // Cleanup that is lost must be reported, which a cancelled task is not.
        if !task.state().is_shielded() {
            task.cancel(CancelCause::Shutdown);
        }
        task.wake();
        // It has dropped its own `LocalSet`, and its `Runnable` is further up this stack.
        if task.doing().is_running {
            return self.home.has_no_driver.store(true, Ordering::Relaxed);
        }
        // Another thread may be in the middle of waking it.
        while !task.state().has_body_ended() && self.take().is_none() {
            thread::yield_now();
        }
    }
}
