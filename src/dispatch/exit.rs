//! The end of the process, for the runtimes whose own end the main thread has not waited for.
//!
//! - Coscope's own has no end but this, since a program may go on after `run_blocking`.
//! - A current-thread runtime may be ending on a thread that nobody joins, as actix-web's workers do.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, OnceLock, PoisonError, Weak};
use std::time::{Duration, Instant};
use std::{process, thread};

use super::ending::{Calls, unwind_tasks, wait_for_cleanup};
use super::standalone;
use crate::job::{Runtime, dispatched};
use crate::sys::exit::at_exit;
use crate::sys::unwind::{self, OnDrop};

/// How long a runtime that has work gets to begin its end. Its thread may only just have been told to.
const PATIENCE: Duration = Duration::from_millis(50);

static CURRENT_THREAD_RUNTIMES: Mutex<Vec<Weak<Runtime>>> = Mutex::new(Vec::new());
/// Whether the main thread has used coscope's own runtime, and is not in `run_blocking` now.
static HAS_LEFT_MAIN: AtomicBool = AtomicBool::new(false);
/// A forked process inherits the hook, but not the threads that would do the work.
static HOOKED_IN: OnceLock<u32> = OnceLock::new();

fn install_hook() {
    HOOKED_IN.get_or_init(|| (at_exit(hook), process::id()).1);
}

/// For a current-thread runtime.
pub(super) fn watch(runtime: &Arc<Runtime>) {
    install_hook();
    let mut runtimes = CURRENT_THREAD_RUNTIMES.lock().unwrap_or_else(PoisonError::into_inner);
    runtimes.retain(|runtime| runtime.strong_count() > 0);
    runtimes.push(Arc::downgrade(runtime));
}

fn is_main_thread() -> bool {
    thread::current().name() == Some("main")
}

/// For a thread that uses coscope's own runtime outside `run_blocking`, as a GUI's does.
pub(super) fn note_plain_thread() {
    if is_main_thread() {
        install_hook();
        HAS_LEFT_MAIN.store(true, Ordering::Relaxed);
    }
}

/// Calls `run`, which is a `run_blocking`. On the main thread it then waits for cleanup.
pub(crate) fn as_possible_main<T>(run: impl FnOnce() -> T) -> T {
    if !is_main_thread() {
        return run();
    }
    install_hook();
    HAS_LEFT_MAIN.store(false, Ordering::Relaxed);
    let _left = OnDrop(|| HAS_LEFT_MAIN.store(true, Ordering::Relaxed));
    let output = run();
    wait_for_cleanup(&standalone(), Instant::now(), Calls::Unlimited);
    output
}

extern "C" fn hook() {
    // A coroutine that calls `exit` would wait for itself.
    let is_in_coroutine = dispatched::with_dispatcher(|_| ()).is_some();
    if HOOKED_IN.get() == Some(&process::id()) && !is_in_coroutine {
        unwind::contain(end_runtimes);
    }
}

fn end_runtimes() {
    let began = Instant::now();
    let watched = CURRENT_THREAD_RUNTIMES.lock().unwrap_or_else(PoisonError::into_inner).clone();
    let mut runtimes: Vec<_> = watched.iter().filter_map(Weak::upgrade).collect();
    let may_yet_end = |it: &Arc<Runtime>| !it.has_ended() && !it.root.own_children().is_empty();
    while runtimes.iter().any(may_yet_end) && began.elapsed() < PATIENCE {
        thread::sleep(Duration::from_millis(1));
    }
    runtimes.retain(|it| it.has_ended() && !it.ending.is_abandoned.load(Ordering::Relaxed));
    runtimes.extend(HAS_LEFT_MAIN.load(Ordering::Relaxed).then(standalone));
    for runtime in &runtimes {
        unwind_tasks(runtime, |env| Arc::ptr_eq(&env.runtime, runtime));
    }
    runtimes.iter().for_each(|runtime| wait_for_cleanup(runtime, began, Calls::WithinGrace));
}
