//! Tokio's current `LocalSet`, as the home of a task that is not `Send`. `local.rs` has the rule that it keeps.

use std::cell::OnceCell;
use std::future::poll_fn;
use std::pin::pin;
use std::rc::Rc;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::{self, ThreadId};

use super::{Task, pool};
use crate::job::{
    CancelCause, Execute, Executor, Finished, Node, Runnable, WakeReason, dispatched,
};
use crate::sys::sync::{AtomicWaker, Mutex};
use crate::sys::tokio::{self, Handle};
use crate::sys::unwind;

/// The executor of one new task, and where to tell its driver which task that is.
#[track_caller]
pub(super) fn local_home() -> (Executor, Option<Rc<OnceCell<Node>>>) {
    // Tokio has no query for a `LocalSet`. Where there may be one, its own panic names the cause.
    let is_on_cpu = dispatched::with_dispatcher(|it| pool::computes(&it.executor)) == Some(true);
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
    (Executor::Shared(home), task)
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
