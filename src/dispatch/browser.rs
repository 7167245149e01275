//! The page's event loop, which stands for the shared pool and for the UI thread.
//!
//! Ready coroutines wait in one queue, first in, first out. One task of wasm-bindgen's executor runs them for
//! as long as the page can spare the time. There is no other thread, so this is a home for local tasks.

use std::cell::{Cell, OnceCell, RefCell};
use std::collections::VecDeque;
use std::future::poll_fn;
use std::rc::Rc;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};

use super::{Load, Task, unconfined};
use crate::job::{Dispatcher, Env, Execute, Executor, Node, Runnable, Runtime, WakeReason};
use crate::sys::browser;

/// A queue that held a burst gives the memory back when it is empty.
const KEPT_CAPACITY: usize = 1024;

type Run = fn(Task);

thread_local! {
    static READY: RefCell<VecDeque<(Task, Run)>> = const { RefCell::new(VecDeque::new()) };
    /// The waker of the task that runs them, while it has nothing to do.
    static IDLE: Cell<Option<Waker>> = {
        browser::spawn_local(poll_fn(run_ready));
        Cell::new(None)
    };
}

pub(super) fn queue(task: Task, run: Run) {
    READY.with_borrow_mut(|ready| ready.push_back((task, run)));
    IDLE.take().into_iter().for_each(Waker::wake);
}

fn run_ready(cx: &mut Context<'_>) -> Poll<()> {
    while READY.with_borrow(|ready| !ready.is_empty()) {
        if !browser::has_time() {
            browser::wake_when_there_is_time(cx.waker());
            return Poll::Pending;
        }
        READY.with_borrow_mut(VecDeque::pop_front).into_iter().for_each(|(task, run)| run(task));
    }
    READY.with_borrow_mut(|ready| ready.shrink_to(KEPT_CAPACITY));
    IDLE.set(Some(cx.waker().clone()));
    Poll::Pending
}

struct Page {
    is_immediate: bool,
}

static QUEUED: Page = Page { is_immediate: false };
static IMMEDIATE: Page = Page { is_immediate: true };

impl Execute for Page {
    fn execute(&self, runnable: Runnable, reason: WakeReason) {
        let is_immediate = runnable.env().dispatcher == Dispatcher::main_immediate();
        let task = Task::new(runnable);
        match reason {
            _ if !is_immediate => queue(task, Task::run),
            WakeReason::Yield => queue(task, unconfined::run_inline),
            WakeReason::Launch | WakeReason::Wake => unconfined::run_inline(task),
        }
    }

    fn name(&self) -> &str {
        if self.is_immediate { "page (immediate)" } else { "page" }
    }

    fn stand_in(&self, runtime: &Runtime) -> Option<Executor> {
        runtime.stand_in.clone()
    }

    fn is_here(&self) -> bool {
        true
    }

    /// A test in virtual time needs no other coroutine to run.
    fn replaces_blocked_threads(&self) -> bool {
        true
    }
}

impl Dispatcher {
    /// The page's event loop, which is the default.
    #[doc(alias = "Default")]
    pub fn cpu() -> Self {
        Executor::Static(&QUEUED).into()
    }

    /// The page's event loop, as [`cpu`](Self::cpu) is.
    pub fn main() -> Self {
        Self::cpu()
    }

    /// Like [`main`](Self::main), but a coroutine that is launched or woken runs at once, inside that call. One
    /// that yields is still queued.
    pub fn main_immediate() -> Self {
        Executor::Static(&IMMEDIATE).into()
    }

    /// Where a coroutine unwinds once its executor has closed. Nothing may block here, so it is not public.
    pub(crate) fn io() -> Self {
        Self::cpu()
    }
}

pub(super) fn local_home() -> (Executor, Option<Rc<OnceCell<Node>>>) {
    (Executor::Static(&QUEUED), None)
}

pub(crate) fn pool_load() -> Load {
    Load { queued: READY.with_borrow(VecDeque::len), ..Load::default() }
}

// The rest is what other platforms do about tokio's runtimes, the end of the process and blocked threads. A
// page has none of those.

pub(super) fn hosted_env() -> Option<Arc<Env>> {
    None
}

pub(crate) fn queued_in_tokio() -> usize {
    0
}

pub(super) fn look_for_end(_: &Runnable) {}

pub(crate) fn keep_open(_: &Arc<Runtime>) {}

pub(crate) fn as_possible_main<T>(run: impl FnOnce() -> T) -> T {
    run()
}

pub(crate) fn prepare_to_block() {}

pub(crate) fn beside_caller(call: Runnable) {
    call.run_undispatched();
}
