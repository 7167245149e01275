//! The kinds of runtime that an application may have.

use tokio::runtime::{Builder, Runtime};
use tokio::task::LocalSet;

use crate::runtime;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Host {
    MultiThread,
    CurrentThread,
    Paused,
    LocalSet,
}

impl Host {
    pub(crate) const ALL: [Self; 4] =
        [Self::MultiThread, Self::CurrentThread, Self::Paused, Self::LocalSet];

    fn runtime(self) -> Runtime {
        match self {
            Self::MultiThread => runtime(2),
            Self::CurrentThread | Self::LocalSet => runtime(0),
            Self::Paused => {
                Builder::new_current_thread().enable_all().start_paused(true).build().unwrap()
            }
        }
    }

    /// Spawns `task`, and ends the runtime as soon as `main` returns.
    pub(crate) fn run_beside<T>(
        self,
        task: impl Future<Output = ()> + Send + 'static,
        main: impl Future<Output = T>,
    ) -> T {
        let (runtime, set) = (self.runtime(), LocalSet::new());
        if self != Self::LocalSet {
            runtime.spawn(task);
            return runtime.block_on(main);
        }
        set.spawn_local(task);
        runtime.block_on(async move { set.run_until(main).await })
    }

    /// Runs `task` as a task of a new runtime.
    pub(crate) fn run<T: Send + 'static>(
        self,
        task: impl Future<Output = T> + Send + 'static,
    ) -> T {
        let (sender, output) = tokio::sync::oneshot::channel();
        self.run_beside(async { _ = sender.send(task.await) }, output).expect("the task panicked")
    }
}
