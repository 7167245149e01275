//! The end of an application's tokio runtime.
//!
//! The runtime's coroutines are cancelled. Those that tokio was running unwind on the pool, where the side
//! runtime takes the place of theirs, so no future is dropped inside a wake. The end then waits: for
//! blocking calls that have started, however long they take, and for cleanup until the grace period is over.
//!
//! Tokio has no hook for its end, and drops its tasks in any order. So whoever leaves work behind makes
//! sure that one of the threads which `Runtime::drop` waits for is waiting for that work. Those are the
//! threads that `shutdown_timeout` and `shutdown_background` stop waiting for.
//!
//! Once its tasks are gone, tokio makes its timers panic when they are polled, as one beside a holder is. So
//! the first part of the wait is inside a task's drop, for as long as that cannot hold the cleanup up.

use std::cell::RefCell;
use std::sync::atomic::Ordering;
use std::sync::{Arc, PoisonError, mpsc};
use std::thread;
use std::time::{Duration, Instant};

use super::{Task, pool};
use crate::job::{CancelCause, Dispatcher, Env, Kind, Node, Runnable, Runtime};
use crate::sys::tokio::{self, Handle};
use crate::sys::unwind;

/// How long the drop of other things may be held up, since cleanup could be waiting for that.
const BRIEF: Duration = Duration::from_millis(250);

/// Runs the next step of a task whose tokio runtime has ended.
pub(super) fn move_to_pool(task: Runnable) {
    let runtime = task.env().runtime.clone();
    // A task of another runtime may have been given this one's dispatcher.
    if runtime.base.get::<Dispatcher>().is_some_and(|base| base.executor == task.env().executor) {
        runtime.end();
    }
    cancel_unless_cleanup(task.node());
    Task::new(task).run_on_pool(Dispatcher::io());
    // This may be inside a wake, and so under any lock: it must not wait itself.
    ensure_waiter(&runtime);
}

/// For an executor other than tokio's, before it queues `task`. Tokio may drop the task's owner before it
/// drops any of ours, and cleanup that begins now must already get the side runtime.
#[inline]
pub(super) fn look_for_end(task: &Runnable) {
    let runtime = &task.env().runtime;
    if runtime.tokio.is_some() && (task.node().is_cancelled() || task.node().kind() == Kind::Orphan)
    {
        end_if_dropping_tasks(runtime);
    }
}

fn end_if_dropping_tasks(runtime: &Runtime) {
    if !runtime.has_ended() && runtime.tokio.as_ref().is_some_and(tokio::is_dropping_tasks) {
        runtime.end();
    }
}

fn cancel_unless_cleanup(node: &Node) {
    if node.nearest_cancelled().is_none() && !node.is_behind_shield() {
        // Its scope first, or that would return as if the work had been done.
        let executor = |node: &Node| node.shared_env().map(|env| env.executor.clone());
        let is_its_scope = |parent: &Node| {
            parent.kind() == Kind::Block
                && node.state().is_awaited()
                && executor(parent) == executor(node)
        };
        node.parent().filter(is_its_scope).inspect(|scope| scope.cancel(CancelCause::Shutdown));
        node.cancel(CancelCause::Shutdown);
    }
}

/// Cancels the tasks whose environment `is_doomed`. Gives the topmost work of `runtime` that is being
/// cancelled, or is cleanup.
pub(super) fn unwind_tasks(runtime: &Arc<Runtime>, is_doomed: impl Fn(&Env) -> bool) -> Vec<Node> {
    let mut left = Vec::new();
    Node::walk(runtime.tops(), |node| {
        let Some(env) = node.kind().is_dispatched().then(|| node.shared_env()).flatten() else {
            return true;
        };
        if !node.state().has_body_ended() && is_doomed(&env) {
            cancel_unless_cleanup(node);
        }
        let is_left =
            node.is_unwinding() && !node.is_finished() && Arc::ptr_eq(&env.runtime, runtime);
        left.extend(is_left.then(|| node.clone()));
        !is_left
    });
    let given_up = runtime.ending.given_up.lock().unwrap_or_else(PoisonError::into_inner);
    left.retain(|node| !given_up.contains(&node.id()));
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

fn is_local_cleanup(node: &Node) -> bool {
    node.is_orphan() && node.kind() == Kind::Local
}

/// Whether it is local cleanup that is ready, and that its thread has not got to.
fn awaits_its_thread(node: &Node) -> bool {
    let state = node.state();
    let is_ready = || state.is_scheduled() && !state.has_body_ended() && !node.doing().is_running;
    is_local_cleanup(node) && is_ready()
}

/// How long blocking calls that have started are waited for.
#[derive(PartialEq)]
pub(super) enum Calls {
    Unlimited,
    WithinGrace,
}

/// Blocks until nothing of `runtime` is unwinding, or it `gives_up` on what is. Gives that.
fn wait_until(runtime: &Arc<Runtime>, gives_up: impl Fn(&[Node]) -> bool) -> Vec<Node> {
    const LONGEST_PAUSE: Duration = Duration::from_millis(5);
    let unwinding = || unwind_tasks(runtime, |_| false);
    let (mut pause, mut left) = (Duration::from_micros(50), unwinding());
    // That shows whether anybody still runs its thread's loop.
    left.iter().filter(|node| is_local_cleanup(node)).for_each(Node::wake);
    let mut could_go_on = Instant::now();
    while !left.is_empty() && !gives_up(&left) {
        if !left.iter().all(awaits_its_thread) {
            could_go_on = Instant::now();
        } else if could_go_on.elapsed() >= BRIEF {
            // That thread may be the one that waits for this.
            break;
        }
        thread::sleep(pause);
        pause = (pause * 2).min(LONGEST_PAUSE);
        left.retain(|node| !node.is_finished());
        if left.is_empty() {
            left = unwinding();
        }
    }
    left
}

/// Waits for at most the grace period since `ended`, and reports what is left.
pub(super) fn wait_for_cleanup(runtime: &Arc<Runtime>, ended: Instant, calls: Calls) {
    let mut left = wait_until(runtime, |left| {
        ended.elapsed() >= pool::exit_grace()
            && (calls == Calls::WithinGrace || !left.iter().any(is_in_blocking_call))
    });
    let mut given_up = runtime.ending.given_up.lock().unwrap_or_else(PoisonError::into_inner);
    left.retain(|node| given_up.insert(node.id()));
    drop(given_up);
    // Its `LocalSet` may yet run it, and reports it otherwise.
    left.retain(|node| !(runtime.has_ended() && awaits_its_thread(node)));
    left.iter().for_each(|node| node.report_unfinished("left"));
}

/// Waits when it is dropped.
struct Waiter(Arc<Runtime>);

impl Drop for Waiter {
    fn drop(&mut self) {
        // Work that is left after the last look finds nobody waiting, and starts another.
        wait_for_cleanup(&self.0, self.0.end(), Calls::Unlimited);
        self.0.ending.is_awaited.store(false, Ordering::SeqCst);
        wait_for_cleanup(&self.0, self.0.end(), Calls::Unlimited);
    }
}

/// The tokio runtime of `runtime`, if that is ending and this thread is dropping one of its tasks.
#[inline]
fn ending_here(runtime: &Runtime) -> Option<&Handle> {
    runtime.tokio.as_ref().filter(|tokio| runtime.has_ended() && tokio::is_in_task_of(tokio))
}

/// For whoever has just left work behind: if its runtime is ending, has that wait for it.
#[inline]
pub(crate) fn keep_open(runtime: &Arc<Runtime>) {
    end_if_dropping_tasks(runtime);
    if ending_here(runtime).is_some() {
        ensure_waiter(runtime);
        wait_with_timers(runtime, BRIEF);
    }
}

/// For the last of coscope's tasks on a runtime, when that is dropped.
pub(super) fn vacate(runtime: &Arc<Runtime>) {
    runtime.ending.vacated.get_or_init(Instant::now);
    if let Some(metrics) = ending_here(runtime).map(Handle::metrics) {
        let holds_up_others = metrics.num_workers() == 1 && metrics.num_alive_tasks() > 0;
        wait_with_timers(runtime, if holds_up_others { BRIEF } else { Duration::MAX });
    }
}

/// Waits inside a task's drop, until at most `limit` after the runtime was vacated.
fn wait_with_timers(runtime: &Arc<Runtime>, limit: Duration) {
    let Some(vacated) = runtime.ending.vacated.get() else { return };
    if vacated.elapsed() < limit && !runtime.ending.is_abandoned.load(Ordering::Relaxed) {
        wait_until(runtime, |_| {
            vacated.elapsed() >= limit || runtime.end().elapsed() >= pool::exit_grace()
        });
    }
}

/// Like [`keep_open`], without waiting itself.
pub(super) fn ensure_waiter(runtime: &Arc<Runtime>) {
    thread_local!(static AT_THREAD_EXIT: RefCell<Vec<Waiter>> = const { RefCell::new(Vec::new()) });

    let Some(tokio) = ending_here(runtime) else { return };
    if runtime.ending.is_awaited.swap(true, Ordering::SeqCst) {
        return;
    }
    if tokio::is_multi_thread(tokio) {
        let mut waiter = Some(Waiter(runtime.clone()));
        if !runtime.ending.has_had_timer.swap(true, Ordering::Relaxed) {
            waiter = waiter.and_then(tokio::drop_after_tasks);
        }
        // The last resort, since `shutdown_timeout` does not give up on a thread that is exiting.
        let _ = AT_THREAD_EXIT.try_with(|waiters| waiters.borrow_mut().extend(waiter));
    } else {
        // Tokio waits only for a blocking call that has started. One that it refuses is dropped.
        let (kept, (started, start)) = (runtime.clone(), mpsc::channel());
        let wait = move || {
            let _ = started.send(());
            drop(Waiter(kept));
        };
        let has_started =
            unwind::catch(|| tokio.spawn_blocking(wait)).is_ok() && start.recv().is_ok();
        runtime.ending.is_abandoned.store(!has_started, Ordering::Relaxed);
    }
}
