//! Running a coroutine on whichever thread makes it ready.

use std::cell::Cell;

use super::Task;
use crate::job::Runnable;
use crate::job::{Dispatcher, Execute, Executor, WakeReason};
use crate::sys::trampoline::{Trampoline, trampoline};
use crate::sys::{coop, tokio};

trampoline!(static INLINE: Task);

thread_local! {
    /// Whether a coroutine has run out of tokio's budget here, and tokio has kept its waker for later.
    static MAY_BE_DEFERRED: Cell<bool> = const { Cell::new(false) };
}

/// Runs `task` now or, inside another such run, after it, so that the stack stays flat.
pub(super) fn run_inline(task: Task) {
    Trampoline::bounce(&INLINE, task, |task| {
        let ran_out = coop::with_budget(|| (task.run(), !coop::has_budget_remaining()).1);
        if ran_out && coop::defers_wakes() {
            MAY_BE_DEFERRED.set(true);
        }
    });
}

/// It has a field so that it has an address of its own.
struct Unconfined(&'static str);

static UNCONFINED: Unconfined = Unconfined("unconfined");

impl Execute for Unconfined {
    fn execute(&self, runnable: Runnable, _: WakeReason) {
        let task = Task::new(runnable);
        // Tokio panics if it is given a waker to keep while it is waking those that it kept.
        match MAY_BE_DEFERRED.get().then(tokio::current_between_tasks).flatten() {
            Some(tokio) => drop(tokio.spawn(async { run_inline(task) })),
            None => run_inline(task),
        }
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
