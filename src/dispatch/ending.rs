//! The end of a runtime: an application's tokio runtime is dropped, or the `run_blocking` of `main` returns.
//!
//! Coroutines that tokio was running are cancelled. They unwind on the pool, where the side runtime takes
//! the place of theirs, so no future is dropped inside a wake. The end then waits: for blocking calls that
//! have started, however long they take, and for cleanup until the grace period is over.
//!
//! Tokio has no hook for its end, and drops its tasks in any order. So whoever leaves work behind makes
//! sure that one of the threads which `Runtime::drop` waits for is waiting for that work. Those are the
//! threads that `shutdown_timeout` and `shutdown_background` stop waiting for.

use std::cell::RefCell;
use std::sync::atomic::Ordering;
use std::sync::{Arc, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::{Task, pool};
use crate::job::{CancelCause, Dispatcher, Kind, Node, Runnable, Runtime};
use crate::sys::tokio::{self, Handle};
use crate::sys::unwind;

/// Runs the next step of a task whose tokio runtime has ended.
pub(super) fn move_to_pool(task: Runnable) {
    let runtime = task.env().runtime.clone();
    // A task of another runtime may have been given this one's dispatcher.
    if task.env().executor == runtime.clone().base_env().executor {
        runtime.end();
    }
    cancel_unless_cleanup(task.node());
    Task::new(task).run_on_pool(Dispatcher::io());
    keep_open(&runtime);
}

pub(super) fn cancel_unless_cleanup(node: &Node) {
    if !node.is_cancelled()
        && !node.lineage().any(|above| above.state().is_shielded() || above.kind() == Kind::Orphan)
    {
        node.cancel(CancelCause::Shutdown);
    }
}

/// The topmost work of `runtime` that is being cancelled, or is cleanup.
fn unwinding(runtime: &Arc<Runtime>) -> Vec<Node> {
    let mut left = Vec::new();
    Node::walk(runtime.root.children(), |node| {
        let is_ours = node.shared_env().is_some_and(|env| Arc::ptr_eq(&env.runtime, runtime));
        let is_unwinding = node.is_cancelled() || node.kind() == Kind::Orphan;
        let is_left = is_ours && is_unwinding && node.kind().is_dispatched();
        left.extend((is_left && !node.is_finished()).then(|| node.clone()));
        is_ours && !is_left
    });
    left
}

fn is_in_blocking_call(node: &Node) -> bool {
    let mut found = false;
    Node::walk(vec![node.clone()], |node| {
        let blocks = || node.shared_env().is_some_and(|env| pool::may_block(&env.executor));
        found |=
            node.kind() == Kind::Hop && node.is_cancelled() && node.doing().is_running && blocks();
        !found
    });
    found
}

/// Blocks until nothing of `runtime` is unwinding, or its grace since `ended` is over. Reports what is left.
pub(crate) fn wait_for_cleanup(runtime: &Arc<Runtime>, ended: Instant) {
    const LONGEST_PAUSE: Duration = Duration::from_millis(5);
    let (mut pause, mut left) = (Duration::from_micros(50), unwinding(runtime));
    while !left.is_empty() {
        let has_reported = runtime.ending.has_reported.load(Ordering::Relaxed);
        if (has_reported || ended.elapsed() >= pool::exit_grace())
            && !left.iter().any(is_in_blocking_call)
        {
            if !runtime.ending.has_reported.swap(true, Ordering::Relaxed) {
                left.iter().for_each(|node| node.report_unfinished("left"));
            }
            return;
        }
        thread::sleep(pause);
        pause = (pause * 2).min(LONGEST_PAUSE);
        left.retain(|node| !node.is_finished());
        if left.is_empty() {
            left = unwinding(runtime);
        }
    }
}

/// Waits when it is dropped.
struct Waiter(Arc<Runtime>);

impl Drop for Waiter {
    fn drop(&mut self) {
        // Work that is left after the last look finds nobody waiting, and starts another.
        wait_for_cleanup(&self.0, self.0.end());
        self.0.ending.is_awaited.store(false, Ordering::SeqCst);
        wait_for_cleanup(&self.0, self.0.end());
    }
}

/// For whoever has just left work behind: if its runtime is ending, has that wait for it.
pub(crate) fn keep_open(runtime: &Arc<Runtime>) {
    thread_local!(static AT_THREAD_EXIT: RefCell<Option<Waiter>> = const { RefCell::new(None) });

    let Some(tokio) = runtime.tokio.as_ref().filter(|_| runtime.has_ended()) else { return };
    // Tokio drops its tasks on threads that have entered it. Coscope's own go to the side runtime now.
    if !Handle::try_current().is_ok_and(|entered| entered.id() == tokio.id()) {
        return;
    }
    if !tokio::can_pause(tokio) {
        let _ = AT_THREAD_EXIT.try_with(|waiter| {
            waiter.borrow_mut().get_or_insert_with(|| Waiter(runtime.clone()));
        });
    } else if !runtime.ending.is_awaited.swap(true, Ordering::SeqCst) {
        // Tokio waits only for a blocking call that has started. One that it refuses is dropped.
        let (runtime, (started, start)) = (runtime.clone(), mpsc::channel::<()>());
        let wait = move || drop((started, Waiter(runtime)));
        if unwind::catch(|| tokio.spawn_blocking(wait)).is_ok() {
            let _ = start.recv();
        }
    }
}

/// For the one task that coscope keeps on a runtime, when that is dropped.
pub(super) fn await_unwinding(runtime: &Arc<Runtime>) {
    if unwinding(runtime).is_empty() {
        return;
    }
    keep_open(runtime);
    // `shutdown_timeout` can give up on a worker here, but not once its thread is exiting. A lone worker
    // has tasks left to drop, which the cleanup may be waiting for.
    if runtime.tokio.as_ref().is_some_and(|tokio| tokio.metrics().num_workers() > 1) {
        wait_for_cleanup(runtime, runtime.end());
    }
}
