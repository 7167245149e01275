//! Running a coroutine on whichever thread makes it ready.

use super::Task;
use crate::job::Runnable;
use crate::job::{Dispatcher, Execute, Executor, WakeReason};
use crate::sys::trampoline::{Trampoline, trampoline};

trampoline!(static INLINE: Task);

/// Runs `runnable` now or, inside another such run, after it, so that the stack stays flat.
pub(super) fn run_inline(runnable: Runnable) {
    Trampoline::bounce(&INLINE, Task::new(runnable), Task::run);
}

/// It has a field so that it has an address of its own.
struct Unconfined(&'static str);

static UNCONFINED: Unconfined = Unconfined("unconfined");

impl Execute for Unconfined {
    fn execute(&self, runnable: Runnable, _: WakeReason) {
        run_inline(runnable);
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
    /// it, so it must not block, and must not take a lock that its waker may hold.
    pub fn unconfined() -> Self {
        Executor::Static(&UNCONFINED).into()
    }
}
