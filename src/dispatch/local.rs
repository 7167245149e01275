//! Where a task that is not `Send` lives: this thread's loop, or else tokio's current `LocalSet` or the page.
//!
//! *Local tasks stay home*: each home keeps a woken task in a place that only code on its own thread
//! takes from, and the task keeps that place alive. So the task is run on that thread, or leaked.
#![allow(unsafe_code)]

use std::cell::OnceCell;
use std::rc::Rc;

use super::{event_loop, local_home};
use crate::job::{Drive, Executor, MaybeJoiner, NewTask, Node, Output, Runnable};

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
        let (executor, task) = local_home();
        Self { executor, task }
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
