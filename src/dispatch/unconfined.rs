//! Running a coroutine on whichever thread makes it ready.

use super::Task;
use crate::job::{Dispatcher, Execute, Executor, Runnable, WakeReason};
use crate::sys::defer;
use crate::sys::tokio::Handle;
use crate::sys::trampoline::{Trampoline, trampoline};

trampoline!(static INLINE: Task);

/// Runs `task` now or, inside another such run, after it, so that the stack stays flat.
pub(super) fn run_inline(task: Task) {
    // They could wake one another for ever, and a page has no other thread to paint on.
    #[cfg(target_family = "wasm")]
    if INLINE.with(Trampoline::is_running) && !crate::sys::browser::has_time() {
        return super::browser::queue(task, run_inline);
    }
    Trampoline::bounce(&INLINE, task, |task| defer::noting_deferrals(|| task.run()));
}

/// It has a field so that it has an address of its own.
struct Unconfined(&'static str);

static UNCONFINED: Unconfined = Unconfined("unconfined");

impl Execute for Unconfined {
    fn execute(&self, runnable: Runnable, _: WakeReason) {
        let task = Task::new(runnable);
        #[cfg(not(target_family = "wasm"))]
        if let Some(Ok(tokio)) = defer::is_waking_deferred().then(Handle::try_current) {
            return drop(tokio.spawn(async { run_inline(task) }));
        }
        run_inline(task);
    }

    fn name(&self) -> &str {
        self.0
    }
}

impl Dispatcher {
    /// Starts a coroutine inside the launch call, and resumes it inside whatever wakes it: on the
    /// timer thread after a delay, for example. One that is made ready by another unconfined
    /// coroutine runs when that one suspends.
    ///
    /// It saves a dispatch for a short reaction to an event. The coroutine holds up whoever woke
    /// it, so it must not block, and must not take a lock that its waker may hold. So it must not
    /// await a `futures::future::Shared` or an HTTP/2 stream, which wake their waiters under a lock.
    pub fn unconfined() -> Self {
        Executor::Static(&UNCONFINED).into()
    }
}
