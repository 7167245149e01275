//! Running a coroutine on whichever thread makes it ready.

use std::cell::RefCell;

use super::Task;
use crate::job::{Dispatcher, Execute, Executor, WakeReason};
use crate::job::{Node, Runnable};
use crate::sys::coop;
use crate::sys::tokio::Handle;
use crate::sys::trampoline::{Trampoline, trampoline};

trampoline!(static INLINE: (Node, Task));

thread_local! {
    /// Those that ran out of tokio's budget on this thread, so that tokio has kept their wakers for later.
    static DEFERRED: RefCell<Vec<Node>> = const { RefCell::new(Vec::new()) };
}

/// Runs `runnable` now or, inside another such run, after it, so that the stack stays flat.
pub(super) fn run_inline(runnable: Runnable) {
    bounce((runnable.node().clone(), Task::new(runnable)));
}

fn bounce(step: (Node, Task)) {
    Trampoline::bounce(&INLINE, step, |(node, task)| {
        let ran_out = coop::with_budget(|| (task.run(), !coop::has_budget_remaining()).1);
        if ran_out && coop::defers_wakes() {
            let _ = DEFERRED.try_with(|deferred| {
                let mut all = deferred.take();
                all.retain(|other| !other.is_finished() && *other != node);
                all.push(node);
                deferred.replace(all);
            });
        }
    });
}

/// It has a field so that it has an address of its own.
struct Unconfined(&'static str);

static UNCONFINED: Unconfined = Unconfined("unconfined");

impl Execute for Unconfined {
    fn execute(&self, runnable: Runnable, _: WakeReason) {
        let was_deferred =
            DEFERRED.try_with(|all| all.borrow().contains(runnable.node())) == Ok(true);
        // Tokio panics if it is given a waker to keep while it is waking those that it kept.
        match was_deferred.then(Handle::try_current) {
            Some(Ok(tokio)) => {
                let step = (runnable.node().clone(), Task::new(runnable));
                tokio.spawn(async { bounce(step) });
            }
            _ => run_inline(runnable),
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
